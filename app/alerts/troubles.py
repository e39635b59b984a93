"""What needs a person now, from the same figures that the console shows."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote

from metroline.config.alerts import Alert, TroubleKind
from metroline.core.name_patterns import matches
from metroline.formats.masks.quotes import without_quotes
from metroline.operations.flows.reports import SAMPLE_SECONDS
from metroline.operations.flows.state import Flows, FlowState, SourceState
from metroline.operations.letters import OpenCause
from metroline.operations.services import ServiceState

#: A refused file has no end of its own, so its trouble is over after so long.
REFUSED_SECONDS = 86_400


class Trouble(NamedTuple):
    kind: TroubleKind
    #: The name of a flow, or of a service.
    subject: str
    #: It has a count.
    text: str
    #: With nothing that it quotes from a message.
    cause: str
    #: The place in the console.
    page: str
    #: It is told again when this grows.
    mark: float = 0

    @property
    def name(self) -> str:
        return f"{self.kind} {self.subject}"


class Situation(NamedTuple):
    flows: Flows
    causes: Sequence[OpenCause]
    services: Sequence[ServiceState]
    #: True if every worker, partition and broker has answered. Only then can a trouble be over.
    is_whole: bool


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _page_of(flow: str) -> str:
    return f"flows/{quote(flow, safe='')}"


class TroubleFinder:
    """For one item of `alerts`."""

    def __init__(self, alert: Alert) -> None:
        self._alert = alert
        #: By flow, since when it has had too much lag.
        self._behind_since: dict[str, float] = {}

    def find(self, situation: Situation, was_told: Callable[[str], bool]) -> list[Trouble]:
        patterns, now = self._alert.flows, situation.flows.now.timestamp()
        found = list(_dead_letters([c for c in situation.causes if matches(patterns, c.consumer)]))
        for flow in situation.flows.items:
            if matches(patterns, flow.name):
                found += _standstills(flow)
                found += self._falling_behind(flow, now, was_told(f"falling-behind {flow.name}"))
        for one in situation.services:
            users = [name for name in one.flows if matches(patterns, name)]
            if one.state in ("down", "unknown") and (users or patterns is None):
                text = f"{one.name} is down, for {_count(len(users), 'flow')}"
                found.append(Trouble("service-down", one.name, text, one.reason or "", "services"))
        for source in situation.flows.sources:
            if matches(patterns, source.name):
                found += _of_source(source, now)
        return [one for one in found if one.kind in self._alert.on]

    def _falling_behind(self, flow: FlowState, now: float, was_told: bool) -> Iterator[Trouble]:
        """A busy flow always has some lag, so that is measured against what it gets through."""
        seconds = self._alert.behind_for.total_seconds()
        recent = flow.history[-max(int(seconds / SAMPLE_SECONDS), 1) :]
        rate = sum(map(sum, recent)) / max(len(recent), 1)
        if flow.lag is None:
            return
        if flow.lag <= rate * seconds:
            self._behind_since.pop(flow.name, None)
        elif was_told or now - self._behind_since.setdefault(flow.name, now) >= seconds:
            text = f"{flow.name} is {_count(flow.lag, 'record')} behind"
            pace = f"it gets through {rate:,.1f} a second"
            cause = pace if flow.state == "running" else f"it is {flow.state}"
            yield Trouble("falling-behind", flow.name, text, cause, _page_of(flow.name))


def _dead_letters(causes: Sequence[OpenCause]) -> Iterator[Trouble]:
    for flow in dict.fromkeys(one.consumer for one in causes):
        own = [one for one in causes if one.consumer == flow]
        latest, count = max(own, key=lambda one: one.last_failed_at), sum(c.count for c in own)
        yield Trouble(
            "dead-letter",
            flow or "no flow",
            f"{flow or 'No flow'} has {_count(count, 'open dead letter')}",
            without_quotes(latest.cause, latest.type),
            f"letters?consumer={quote(flow, safe='')}" if flow else "letters?no-flow=true",
            latest.last_failed_at.timestamp(),
        )


def _standstills(flow: FlowState) -> Iterator[Trouble]:
    name = flow.name
    if flow.blocked:
        latest = max(flow.blocked, key=lambda one: one.since)
        text = f"{name} is blocked on {_count(len(flow.blocked), 'record')}"
        cause = without_quotes(latest.error.message, latest.error.type)
        yield Trouble("blocked", name, text, cause, _page_of(name), latest.since.timestamp())
    if count := (flow.runs or {}).get("in-doubt"):
        text = f"{name} has {_count(count, 'run')} in doubt"
        cause = "a call may have arrived, and only an operator can say if it has"
        page = f"runs?flow={quote(name, safe='')}&state=in-doubt"
        yield Trouble("in-doubt", name, text, cause, page, count)


def _of_source(source: SourceState, now: float) -> Iterator[Trouble]:
    """A webhook's sender is told of a refusal at once, and so can act on it."""
    error, name = source.last_error, source.name
    if source.state == "failing":
        yield Trouble("source", name, f"The source {name} is failing", source.reason or "", "")
    elif (
        error
        and source.kind == "files"
        and source.refused
        and now - error.at.timestamp() < REFUSED_SECONDS
    ):
        text = f"The source {name} has refused {source.refused:,} files or rows"
        yield Trouble("source", name, text, error.message, "", error.at.timestamp())
