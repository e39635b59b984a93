"""What an operator should be told, worked out once. The CLI and the console only print it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from metroline.operations.flows.state import Fact, FlowState, FlowWarning, Notice

#: For so long after a record was given up, its flow has a warning.
DROPPED_WARNING = timedelta(hours=24)
#: A flow is failing if more than this share of its attempts fail.
FAILING_SHARE = 0.1
_NOT_ENDED = "Something that it calls may not be answering."


def assess(flow: FlowState, now: datetime) -> None:
    """Fill in the fields that follow from the flow's figures."""
    flow.warning = _warning(flow, now)
    flow.status = (flow.state == "running" and flow.warning) or flow.state
    flow.notices = [*_standstills(flow), *_failures(flow), *_stopped_runs(flow), *_delays(flow)]


def deployment_notices(
    flows: Sequence[FlowState],
    problems: list[str],
    brokers: list[str],
    workers: Mapping[str, str],
    others: Iterable[Notice] = (),
) -> list[Notice]:
    """The worst first. `brokers` and `workers` do not answer, and each worker has its cause."""
    notices = []
    if brokers:
        text = "Flows may be standing still, and lists may be out of date."
        text = f"Kafka does not answer ({', '.join(brokers)}). {text}"
        notices.append(Notice("error", "unanswered", text))
    for worker, cause in sorted(workers.items()):
        text = f"The worker at {worker} does not answer, so this is not everything: {cause}."
        notices.append(Notice("error", "unanswered", text))
    notices += [Notice("warning", "problem", problem) for problem in problems]
    notices += others
    for flow in flows:
        is_said = flow.reason in problems
        notices += [one for one in flow.notices if not (one.kind == "waiting" and is_said)]
    return sorted(notices, key=lambda one: ("error", "warning", "info").index(one.level))


def _warning(flow: FlowState, now: datetime) -> FlowWarning | None:
    if flow.stuck or (flow.stalled_since and not flow.blocked):
        return "stuck"
    if "in-doubt" in (runs := flow.runs or {}):
        return "in-doubt"
    is_holding = flow.held and flow.held.keys
    if flow.waiting_retries or flow.next_attempt or is_holding or "retrying" in runs:
        return "retrying"
    is_recent = flow.last_error and now - flow.last_error.at < DROPPED_WARNING
    return "failing" if _often_fails(flow) or (flow.dropped and is_recent) else None


def _often_fails(flow: FlowState) -> bool:
    """A few rejections are ordinary. A trigger that has gone on is past its failures."""
    has_passed = flow.kind == "trigger" and flow.last_error and flow.last_error.has_recovered
    return (
        flow.rates.failed > FAILING_SHARE * (flow.rates.failed + flow.rates.handled)
        and not has_passed
    )


def _standstills(flow: FlowState) -> Iterator[Notice]:
    name = flow.name
    for one in flow.blocked:
        facts = [Fact("Error", one.error.message or one.error.type)]
        if one.skipping:
            text = f"{one.skipping} has asked for it. It waits for the attempt that is running."
            facts.append(Fact("Skip", text))
        text = f"{name} has been blocked"
        yield Notice("error", "blocked", text, name, facts, one.since, one)
    for stuck in flow.stuck:
        facts = [Fact("Why", flow.reason or f"Its attempt has not ended. {_NOT_ENDED}")]
        text = f"{name} has been stuck on one record"
        yield Notice("error", "stuck", text, name, facts, stuck.since, stuck)
    if flow.stalled_since and not (flow.stuck or flow.blocked):
        facts = [Fact("Why", f"Its attempts have not ended. {_NOT_ENDED}"), *_last_error(flow)]
        text = f"{name} has finished nothing"
        yield Notice("error", "stalled", text, name, facts, flow.stalled_since)


def _failures(flow: FlowState) -> Iterator[Notice]:
    name, is_failing = flow.name, flow.warning == "failing" and not flow.blocked
    if flow.dropped:
        records = f"{_count(flow.dropped, 'record')}, which {'is' if flow.dropped == 1 else 'are'}"
        text = f"{name} has failed on {records} not delivered again"
        yield Notice("error" if is_failing else "info", "failing", text, name, _last_error(flow))
    elif is_failing:
        yield Notice("error", "failing", f"{name} is failing", name, _last_error(flow))


def _stopped_runs(flow: FlowState) -> Iterator[Notice]:
    name, runs = flow.name, flow.runs or {}
    if flow.runs is None:
        yield Notice("info", "unknown", f"{name} may have runs that are not known now", name)
    if count := runs.get("in-doubt"):
        facts = [Fact("Why", "A call may have arrived, and only an operator can say if it has.")]
        text = f"{name} has {_count(count, 'run')} in doubt"
        yield Notice("error", "runs-in-doubt", text, name, facts)
    if count := runs.get("failed"):
        yield Notice("warning", "runs-failed", f"{name} has {_count(count, 'failed run')}", name)
    if count := runs.get("retrying"):
        text = f"{name} has {_count(count, 'run')} waiting for another attempt"
        yield Notice("warning", "runs-retrying", text, name, _last_error(flow)[:1])


def _delays(flow: FlowState) -> Iterator[Notice]:
    name = flow.name
    if paused := flow.paused:
        facts = [Fact("By", paused.by), Fact("Since", time=paused.at)]
        facts += [Fact("Note", paused.note)] if paused.note else []
        yield Notice("warning", "paused", f"{name} is paused", name, facts)
    elif flow.reason:
        yield Notice("warning", "waiting", f"{name} is waiting", name, [Fact("Why", flow.reason)])
    if hidden := flow.lag_behind_transaction:
        text = f"{name} has records that wait for a producer to end its open transaction"
        yield Notice("info", "transaction", f"{text}: {hidden:,}", name)
    parts = []
    if flow.waiting_retries:
        parts.append(f"{_count(flow.waiting_retries, 'retry', 'retries')} waiting")
    if not (held := flow.held):
        yield Notice("info", "unknown", f"{name} may hold keys that are not known now", name)
    elif held.keys:
        parts.append(f"{_count(held.keys, 'key')} held, with {_count(held.messages, 'message')}")
    if parts or flow.next_attempt:
        facts = _last_error(flow)[:1]
        facts += [Fact("Next attempt", time=flow.next_attempt)] if flow.next_attempt else []
        text = f"{name} has {', and '.join(parts) or 'retries waiting'}"
        yield Notice("warning", "retrying", text, name, facts)


def _last_error(flow: FlowState) -> list[Fact]:
    if not (error := flow.last_error):
        return []
    return [Fact("Last error", error.message or error.type), Fact("Failed", time=error.at)]


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
