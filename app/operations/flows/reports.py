"""What one worker knows of its flows, for whichever worker is asked about all."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import msgspec
from aiohttp import web

from metroline.agents.consumer import Consumer
from metroline.agents.flow_agent import FlowAgent
from metroline.agents.trigger import Trigger
from metroline.core import clock
from metroline.delivery.blocking_retry import STUCK_SECONDS, BlockingRetry
from metroline.kafka.records import HeldUp
from metroline.kafka.retry_headers import read_dead, texts_of
from metroline.operations.decoding import add_known
from metroline.runtime import Agents
from metroline.tables.browse import Bytes, Shown, as_time, cut
from metroline.tables.dead_letters.view import Error

SAMPLE_SECONDS = 2
SAMPLES = 150
#: Each partition of each trigger can be blocked, and the console asks every two seconds.
BLOCKED_BYTES = 4 << 10
#: With attempts running and none ending for so long, a flow has stalled.
STALLED_SECONDS = 10


class Blocked(Shown):
    """If `cut`, only the start of its key and value is shown.

    `attempts` are those of its present worker. `skipping` names who has asked for a skip that
    waits for an attempt's end.
    """

    partition: int
    offset: int
    message_id: str
    key: Bytes | None
    value: Bytes | None
    error: Error
    since: datetime
    attempts: int
    cut: bool = False
    skipping: str | None = None


class Stuck(Shown):
    """A waiting trigger's record whose attempt takes long."""

    partition: int
    offset: int
    message_id: str
    since: datetime


class Held(Shown):
    """Keys that wait for a failed message, and all their messages."""

    keys: int
    messages: int


class LastError(Shown):
    type: str
    message: str
    at: datetime


class Signs(msgspec.Struct):
    """Of trouble in one flow."""

    last_error: LastError | None
    next_attempt: datetime | None
    dropped: int
    stuck: list[Stuck]
    stalled_since: datetime | None


class Report(msgspec.Struct):
    problems: list[str]
    blocked: dict[str, list[Blocked]]
    #: The number of each sample, and by flow how many runs succeeded and failed in it.
    samples: list[tuple[int, dict[str, tuple[int, int]]]]
    #: By flow, why its gate is shut.
    shut: dict[str, str] = {}
    #: By flow and partition.
    held: dict[str, dict[int, Held]] = {}
    signs: dict[str, Signs] = {}


class Reporter:
    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._samples: deque[tuple[int, dict[str, tuple[int, int]]]] = deque(maxlen=SAMPLES)
        #: By flow, since when it has had attempts running, and has ended none.
        self._silent_since: dict[str, float] = {}

    async def keep_history(self) -> None:
        """On the same beat in every worker, so that their samples can be added up."""
        before = dict.fromkeys(self._agents.flows, (0, 0))
        while True:
            await asyncio.sleep(SAMPLE_SECONDS - clock.time() % SAMPLE_SECONDS + 0.01)
            changes = {}
            for name, agent in self._agents.flows.items():
                outcomes, (handled, failed) = agent.flow.stats.outcomes, before[name]
                before[name] = (outcomes["handled"], sum(outcomes.values()) - outcomes["handled"])
                if before[name] != (handled, failed):
                    changes[name] = (before[name][0] - handled, before[name][1] - failed)
                if name in changes or not agent.gate.running or agent.gate.reason:
                    self._silent_since.pop(name, None)
                else:
                    self._silent_since.setdefault(name, clock.time())
            self._samples.append((int(clock.time() // SAMPLE_SECONDS), changes))

    async def report_here(self, _: web.Request, asked: None) -> Report:
        health, flows = self._agents.health, self._agents.flows.items()
        blocked = {
            name: [_show(trigger, one) for one in trigger.blockages.values()]
            for name, trigger in self._agents.triggers.items()
        }
        shut = {name: reason for name, agent in flows if (reason := agent.gate.reason)}
        held = {
            name: {n: Held(*tally) for n, tally in agent.keep_order.tallies.items()}
            for name, agent in self._agents.consumers.items()
        }
        signs = {name: self._signs_of(agent) for name, agent in flows}
        problems = health.reasons + health.warnings
        return Report(problems, blocked, list(self._samples), shut, held, signs)

    def _signs_of(self, agent: FlowAgent) -> Signs:
        stats, silent = agent.flow.stats, self._silent_since.get(agent.flow.name, clock.time())
        waiting = list(_first_to_be_due(agent)) if isinstance(agent, Consumer) else []
        errors = [error for _, error in waiting if error]
        if last := stats.last_failure:
            errors.append(LastError(last.type, last.text, _time(last.at)))
        return Signs(
            max(errors, key=lambda error: error.at, default=None),
            min((due for due, _ in waiting), default=None),
            stats.outcomes["failed"],
            list(_stuck_in(agent)) if isinstance(agent, Trigger) else [],
            _time(silent) if clock.time() - silent >= STALLED_SECONDS else None,
        )


def _time(seconds: float) -> datetime:
    return as_time(int(seconds * 1000))


def _first_to_be_due(agent: Consumer) -> Iterator[tuple[datetime, LastError | None]]:
    """Of each partition's retries and held keys. Their errors outlast a restart."""
    for lane, timer in agent.timers.items():
        if first := timer.first():
            (due, record), failure = first, read_dead(lane.topic_partition, first[1])[1]
            at = as_time(record.timestamp)
            yield _time(due), LastError(failure.type, failure.message, at) if failure else None
    for held in filter(None, agent.keep_order.lanes.values()):
        with suppress(HeldUp):  # Its lane reports the disk.
            for queue in filter(None, map(held.keys.queue, held.keys.due(2**47, (), 1)[0])):
                error = queue.error and LastError(*queue.error, as_time(queue.failed_at))
                yield as_time(queue.due), error


def _stuck_in(trigger: Trigger) -> Iterator[Stuck]:
    for partition, one in trigger.current.items():
        if not one.failure and clock.time() - one.since >= STUCK_SECONDS:
            yield Stuck(partition, one.record.offset, one.message.id, _time(one.since))


def _show(trigger: Trigger, blockage: BlockingRetry) -> Blocked:
    assert blockage.failure
    message, (kind, text, _) = blockage.message, texts_of(blockage.failure)
    key, value, _, is_cut = cut(message.raw_key, message.raw_value, [], BLOCKED_BYTES)
    content = (Bytes.of(key), Bytes.of(value), Error(kind, text))
    place = (message.partition, message.offset, message.id)
    since = _time(blockage.since)
    shown = Blocked(*place, *content, since, message.attempt, is_cut, blockage.skipping)
    add_known(trigger.flow.decoder, shown, message, BLOCKED_BYTES)
    return shown
