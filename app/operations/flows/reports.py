"""What one worker knows of its flows. Metrics read it, and so does any worker that is asked."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

import msgspec

from metroline.agents.flow_agent import FlowAgent
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.core import clock
from metroline.core.health import Health
from metroline.delivery.blocking_retry import STUCK_SECONDS, BlockingRetry
from metroline.kafka.records import HeldUp
from metroline.kafka.retry_headers import read_dead, texts_of
from metroline.operations.decoding import add_known
from metroline.operations.flows.lookup import FlowAgents
from metroline.operations.flows.state import Blocked, Held, LastError, Stuck
from metroline.tables.browse import Bytes, as_time, cut
from metroline.tables.dead_letters.view import Error

SAMPLE_SECONDS = 2
SAMPLES = 150
#: Each partition of each trigger can be blocked, and the console asks every two seconds.
BLOCKED_BYTES = 4 << 10
#: With attempts running and none ending for so long, a flow has stalled.
STALLED_SECONDS = 10

#: A sample's number, and how many runs have succeeded and failed in it.
Sample = tuple[int, int, int]


class FlowReport(msgspec.Struct):
    #: Why its gate is shut.
    shut: str | None
    #: Those in which no run has ended are left out.
    samples: list[Sample]
    blocked: list[Blocked]
    stuck: list[Stuck]
    #: By partition.
    held: dict[int, Held]
    last_error: LastError | None
    next_attempt: datetime | None
    dropped: int
    stalled_since: datetime | None
    #: A worker of an older release tells none.
    version: str | None = None


class WorkerReport(msgspec.Struct):
    problems: list[str]
    flows: dict[str, FlowReport]


REPORT = Question[None, WorkerReport]("flows.report")


class Reporter:
    def __init__(self, flows: FlowAgents, health: Health, peers: Peers) -> None:
        self._flows = flows
        self._health = health
        self._samples: dict[str, deque[Sample]] = defaultdict(lambda: deque(maxlen=SAMPLES))
        #: By flow, since when it has had attempts running, and has ended none.
        self._silent_since: dict[str, float] = {}
        #: By flow, how many parts its splits had finished, and when that was first seen.
        self._parts: dict[str, tuple[int, float]] = {}
        peers.answer(REPORT, self._local_report)

    async def keep_history(self) -> None:
        """Every worker samples at the same moments, so that their samples can be added up."""
        before: dict[str, tuple[int, int]] = {}
        stretches: dict[str, int] = defaultdict(int)
        while True:
            await asyncio.sleep(SAMPLE_SECONDS - clock.time() % SAMPLE_SECONDS + 0.01)
            number = int(clock.time() // SAMPLE_SECONDS)
            before = {name: before.get(name, (0, 0)) for name in self._flows}  # They can change.
            for name, agent in self._flows.items():
                outcomes, (handled, failed) = agent.flow.stats.outcomes, before[name]
                ended_well = outcomes["handled"] + outcomes["cancelled"]
                now = (ended_well, sum(outcomes.values()) - ended_well)
                if has_ended := now != before[name]:
                    self._samples[name].append((number, now[0] - handled, now[1] - failed))
                    before[name] = now
                if agent.settings.is_durable:  # A run that stops to wait has no outcome yet.
                    count = sum(agent.flow.stats.durations.counts)
                    has_ended, stretches[name] = count != stretches[name], count
                has_ended |= clock.time() - self._last_part_at(agent) < SAMPLE_SECONDS
                if has_ended or not agent.gate.running or agent.gate.reason:
                    self._silent_since.pop(name, None)
                else:
                    self._silent_since.setdefault(name, clock.time())

    def _last_part_at(self, agent: FlowAgent) -> float:
        """A split that finishes parts is at work, however long its message takes."""
        name, count = agent.flow.name, agent.flow.stats.parts
        if count != self._parts.setdefault(name, (0, 0))[0]:
            self._parts[name] = count, clock.time()
        return self._parts[name][1]

    async def _local_report(self, _: Asker, asked: None) -> WorkerReport:
        return WorkerReport(self._health.reasons + self._health.warnings, self.local_flows())

    def local_flows(self) -> dict[str, FlowReport]:
        return {name: self._report_on(agent) for name, agent in self._flows.items()}

    def _report_on(self, agent: FlowAgent) -> FlowReport:
        stats, silent = agent.flow.stats, self._silent_since.get(agent.flow.name, clock.time())
        waiting = list(_first_to_be_due(agent))
        errors = [error for _, error in waiting if error]
        if last := stats.last_failure:
            has_recovered = stats.outcomes["handled"] > last.handled
            errors.append(LastError(last.type, last.text, _time(last.at), has_recovered))
        tallies = agent.keep_order.tallies if agent.keep_order else {}
        return FlowReport(
            shut=agent.gate.reason or agent.intake.reason,
            samples=list(self._samples[agent.flow.name]),
            blocked=[_blocked(agent, one) for one in agent.blockages.values()],
            stuck=list(_stuck_in(agent, self._last_part_at(agent))),
            held={number: Held(*tally) for number, tally in tallies.items()},
            last_error=max(errors, key=lambda error: error.at, default=None),
            next_attempt=min((due for due, _ in waiting), default=None),
            dropped=stats.outcomes["failed"],
            stalled_since=_time(silent) if clock.time() - silent >= STALLED_SECONDS else None,
            version=agent.flow.version,
        )


def history_of(reports: Iterable[FlowReport]) -> list[tuple[float, float]]:
    """The runs a second that have succeeded and failed, on all these workers together."""
    last = int((clock.time() - 0.25) // SAMPLE_SECONDS)  # The workers have all taken that one.
    history = dict.fromkeys(range(last - SAMPLES + 1, last + 1), (0.0, 0.0))
    for number, handled, failed in (sample for one in reports for sample in one.samples):
        if rates := history.get(number):
            history[number] = (
                rates[0] + handled / SAMPLE_SECONDS,
                rates[1] + failed / SAMPLE_SECONDS,
            )
    return list(history.values())


def _time(seconds: float) -> datetime:
    return as_time(int(seconds * 1000))


def _first_to_be_due(agent: FlowAgent) -> Iterator[tuple[datetime, LastError | None]]:
    """The next retry and the next held key of each partition. Their errors outlast a restart."""
    for lane, timer in agent.timers.items():
        if first := timer.first():
            (due, record), failure = first, read_dead(lane.topic_partition, first[1])[1]
            at = as_time(record.timestamp)
            yield _time(due), LastError(failure.type, failure.message, at) if failure else None
    for held in filter(None, agent.held_lanes.values()):
        with suppress(HeldUp):  # The lane itself reports a store that fails.
            for queue in filter(None, map(held.keys.queue, held.keys.due(2**47, (), 1)[0])):
                error = queue.error and LastError(*queue.error, as_time(queue.failed_at))
                yield as_time(queue.due), error


def _stuck_in(agent: FlowAgent, last_part_at: float) -> Iterator[Stuck]:
    for partition, one in agent.current.items():
        if not one.failure and clock.time() - max(one.since, last_part_at) >= STUCK_SECONDS:
            yield Stuck(partition, one.record.offset, one.message.id, _time(one.since))


def _blocked(agent: FlowAgent, blockage: BlockingRetry) -> Blocked:
    assert blockage.failure
    message, (kind, text, _) = blockage.message, texts_of(blockage.failure)
    key, value, _, is_cut = cut(message.raw_key, message.raw_value, [], BLOCKED_BYTES)
    record = (message.partition, message.offset, message.id, _time(blockage.since))
    content = (Bytes.of(key), Bytes.of(value), Error(kind, text))
    shown = Blocked(*record, *content, message.attempt, is_cut, blockage.skipping)
    add_known(agent.flow.decoder, shown, message, BLOCKED_BYTES)
    return shown
