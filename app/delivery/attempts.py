"""A consumer's rule: a failed message goes to its next retry topic, and at last to the DLT."""

import logging
import math
import random
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from metroline.config.retry import dead_letter_topic, retry_topic
from metroline.core import logs
from metroline.core.errors import Failure
from metroline.core.health import Health
from metroline.core.run_context import RunContext
from metroline.delivery.failure_record import forms_of
from metroline.flow.batch import Remainder
from metroline.flow.flow import Flow
from metroline.flow.outcome import Handled, Rejected, TryLater
from metroline.gate.delivery_mode import Attempt
from metroline.kafka import retry_headers
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten, RecordTooLarge, Sender
from metroline.kafka.records import Outgoing, Record
from metroline.kafka.retry_headers import Origin
from metroline.message import Message

log = logging.getLogger(__name__)

HOLD_SECONDS = 1.0

Sleep = Callable[[float], Awaitable[None]]
#: In place of a retry topic. It is given the failure, and when the next attempt is due.
HoldKey = Callable[[Record, Failure, int], None]


class Attempts:
    def __init__(
        self,
        flow: Flow,
        sender: Sender,
        health: Health,
        clock: Callable[[], float],
        chance: Callable[[], float] = random.random,
    ) -> None:
        self.flow = flow
        self.settings = flow.config.all_consumers[flow.name]
        self.policy = flow.config.retry_of(self.settings)
        self.group = flow.config.group_of(self.settings)
        self._outcomes = flow.stats.outcomes
        self.sender = sender
        self.clock = clock
        self._chance = chance
        self._health = health
        self._most = self.policy.most_attempts

    @property
    def can_batch(self) -> bool:
        return self.settings.ordering != "partition" and self.flow.can_batch

    async def first(
        self,
        lane: Lane,
        record: Record,
        context: RunContext,
        hold: HoldKey | None = None,
        attempt: int = 1,
        rest: Remainder | None = None,
    ) -> bool:
        """For a record as it is on the source. True if it has failed and was given to `hold`.

        Otherwise it has been handled, or is safe on another topic.
        """
        message = self.flow.first_delivery(lane.partition, record, attempt)
        outcome = await self.flow.attempt(message, context, self._most, rest)
        if isinstance(outcome, Handled):
            if attempt > 1:
                log.info("Attempt %d succeeded", attempt, extra=logs.about(message))
            return False
        holder = hold and partial(hold, record)
        return await self._pass_on(
            message, self.origin(lane, record), outcome, context, lane.sleep, holder
        )

    async def first_of_all(
        self, lane: Lane, records: list[Record], hold: HoldKey | None = None
    ) -> dict[int, Attempt]:
        """Like `first`, for records that may run at once. Gives what is left to do for some."""
        left = await self.flow.attempt_all(lane.partition, records)
        return {
            index: partial(self.first, hold=None if records[index].key is None else hold, rest=rest)
            for index, rest in left.items()
        }

    def origin(self, lane: Lane, record: Record) -> Origin:
        topic, (offset, timestamp, kind) = self.settings.topic, record[3:6]
        return Origin(topic, lane.partition, offset, timestamp, kind)

    async def again(
        self, lane: Lane, record: Record, context: RunContext, origin: Origin, attempt: int
    ) -> None:
        """Like `first`, for a retry or a replay.

        An edited replay may never fit a retry topic, so that raises RecordTooLarge.
        """
        message = self.flow.later_delivery(origin, record, attempt)
        progress = retry_headers.progress_in(record)
        if not progress and (attempt > 1 or origin.replays):
            message = replace(message, step_keys=self.flow.positional_keys)
        outcome = await self.flow.attempt(message, context, self._most, None, progress)
        if not isinstance(outcome, Handled):
            await self._pass_on(message, origin, outcome, context, lane.sleep)
        elif attempt > 1 or origin.replays:
            log.info("Attempt %d succeeded", attempt, extra=logs.about(message))

    async def set_aside(
        self, lane: Lane, record: Record, attempt: int, error: tuple[str, str] | None, by: str
    ) -> None:
        """Make a dead letter of a held record, for an operator. Raises NotWritten."""
        message = self.flow.first_delivery(lane.partition, record)
        kind, text = error or ("Skipped", "")
        failure = Failure(f"{text} (skipped by {by})" if text else f"skipped by {by}", type=kind)
        now = math.ceil(self.clock() * 1000)
        ours = retry_headers.write(self.origin(lane, record), attempt, now, self.group)
        forms = forms_of(message, ours, failure, self.settings.limits.record)
        await self._send(dead_letter_topic(self.settings.topic), forms)
        self._outcomes["dead"] += 1
        log.warning("%s has skipped it", by, extra=logs.about(message))

    async def _pass_on(
        self,
        message: Message,
        origin: Origin,
        ending: TryLater | Rejected,
        context: RunContext,
        sleep: Sleep,
        hold: Callable[[Failure, int], None] | None = None,
    ) -> bool:
        failure, limit = ending.cause, self.settings.limits.record
        is_replay = bool(origin.replays) and message.attempt == 1
        message = replace(message, attempt=ending.attempt)
        can_help = isinstance(ending, TryLater) and message.size <= limit
        number = self.policy.retry_after(message.attempt) if can_help else None
        if number is None:
            topic, delay, hold = dead_letter_topic(self.settings.topic), 0.0, None
            outcome, level, fate = "dead", logging.ERROR, f"it goes to {topic}"
        else:
            topic = retry_topic(self.settings.topic, number)
            delay = self.policy.delays[number].total_seconds()
            delay *= 1 + self.policy.jitter * self._chance()
            outcome, fate = "retried", f"the next is in {round(delay, 3):g} s"
            fate = f"it holds its key; {fate}" if hold else fate
            level = logging.INFO if failure.expected else logging.WARNING
        most = max(self._most, message.attempt)  # It may have been lowered since.
        which = f"{message.attempt}" if most == math.inf else f"{message.attempt} of {most}"
        text = f"Attempt {which} failed, and {fate}: {self.flow.cause(failure)}"
        log.log(level, "%s", text, extra=logs.about(message))
        if number is None:
            await self.flow.give_up(message, ending, context)
        due = math.ceil((self.clock() + delay) * 1000)
        if hold:
            hold(failure, due)
        else:
            ours = retry_headers.write(origin, message.attempt + 1, due, self.group)
            ours = [*ours, (retry_headers.PROGRESS, ending.progress)]
            forms = forms_of(message, ours, failure, limit)
            await self.write(topic, forms, sleep, is_replay)
        self._outcomes[outcome] += 1
        return bool(hold)

    async def write(
        self, topic: str, forms: list[Outgoing], sleep: Sleep, is_replay: bool = False
    ) -> None:
        """Hold the record, and so its partition's offset, for as long as it cannot be written."""
        with self._health.condition() as condition:
            while True:
                try:
                    await self._send(topic, forms)
                except NotWritten as refusal:
                    if isinstance(refusal, RecordTooLarge) and is_replay:
                        raise
                    condition.report(f"{self.flow.name} is holding a failed message: {refusal}.")
                    await sleep(HOLD_SECONDS)
                else:
                    condition.resolve()
                    return

    async def _send(self, topic: str, forms: list[Outgoing]) -> None:
        """Forms that are too large are dropped from the list, but for the last."""
        while forms[1:]:
            try:
                await self.sender.send(topic, forms[0])
                return
            except RecordTooLarge:
                del forms[0]
        await self.sender.send(topic, forms[0])
