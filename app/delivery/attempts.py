"""A consumer's rule: a failed message goes to its next retry topic, and at last to the DLT."""

import logging
import math
import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from metroline.config.brokers import MOST_COPIED_BYTES
from metroline.config.retry import RetryPolicy, dead_letter_topic, held_topic, retry_topic
from metroline.core import logs
from metroline.core.errors import Failure
from metroline.core.health import Health
from metroline.core.run_context import RunContext
from metroline.delivery.failure_record import forms_of
from metroline.delivery.skip import SkipRequest
from metroline.flow.batch import Order, Remainder
from metroline.flow.batch_plan import can_pipeline
from metroline.flow.bookmarks import bookmark_of, shorter_forms
from metroline.flow.flow import Flow
from metroline.flow.outcome import Failed, Handled, TryLater
from metroline.gate.delivery_mode import Attempt, Begun
from metroline.gate.gate import Gate
from metroline.kafka import retry_headers
from metroline.kafka.admin.topic_spec import HEADROOM_BYTES
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten, RecordTooLarge, Sender
from metroline.kafka.records import Outgoing, Record
from metroline.kafka.retry_headers import Origin
from metroline.message import Headers, Message
from metroline.tables.topics import COMMAND_BYTES

log = logging.getLogger(__name__)

HOLD_SECONDS = 1.0
#: It is one record of `<topic>-held`.
MOST_HELD_PROGRESS = COMMAND_BYTES

Sleep = Callable[[float], Awaitable[None]]
#: In place of a retry topic. It is given the failure, and when the next attempt is due.
HoldKey = Callable[[Record, Failed, int], None]


def _order_among(records: list[Record], is_strict: bool) -> Order | None:
    """None if no key has two of them."""
    keys = [record.key for record in records]
    different = set(keys)
    has_repeats = len(different) - (None in different) < len(keys) - keys.count(None)
    return Order(keys, is_strict) if has_repeats else None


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
    def holds_keys(self) -> bool:
        """A durable flow keeps the order in its table of runs."""
        return self.policy.keep_order and not self.settings.durable

    def intake(self, gate: Gate) -> Gate:
        """The gate for the records of its topics, given that of its flow."""
        return gate

    @property
    def can_batch(self) -> bool:
        return self.settings.ordering != "partition" and self.flow.can_batch

    @property
    def pipelines(self) -> bool:
        """Whether a key's next message may be written before the last one is confirmed."""
        is_possible = self.can_batch and self.settings.ordering == "key"
        return is_possible and can_pipeline(self.flow.stages, self.holds_keys)

    async def first(
        self,
        lane: Lane,
        record: Record,
        context: RunContext,
        hold: HoldKey | None = None,
        attempt: int = 1,
        rest: Remainder | None = None,
        progress: bytes | None = None,
    ) -> bool:
        """For a record as it is on the source. True if it has failed and was given to `hold`.

        Otherwise it has been handled, or is safe on another topic.
        """
        message = self.flow.first_delivery(lane.partition, record, attempt)
        if attempt > 1 and not progress:
            message = replace(message, step_keys=self.flow.positional_keys)
        outcome = await self.flow.attempt(message, context, self._most, rest, progress)
        if isinstance(outcome, Handled):
            if attempt > 1:
                log.info("Attempt %d succeeded", attempt, extra=logs.about(message))
            return False
        holder = hold and partial(hold, record)
        return await self._pass_on(
            message, self.origin(lane, record), outcome, context, lane.sleep, holder
        )

    async def first_of_all(
        self, lane: Lane, records: list[Record], go_on: Callable[..., Any] | None = None
    ) -> dict[int, Attempt | None]:
        """A BatchAttempt. Those that leave the batch are given to `go_on`, or else to `first`."""
        order = self.settings.ordering == "key" and _order_among(records, self.holds_keys)
        left = await self.flow.attempt_all(lane.partition, records, order or None)
        first = go_on or self.first

        def begun(record: Record, rest: Remainder) -> Begun:
            bookmark = partial(self.flow.bookmark_for, lane.partition, record, rest)
            return Begun(partial(first, rest=rest), bookmark)

        return {index: rest and begun(records[index], rest) for index, rest in left.items()}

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
        self,
        lane: Lane,
        record: Record,
        attempt: int,
        error: tuple[str, str] | None,
        request: SkipRequest,
        progress: bytes | None,
    ) -> None:
        """Make a dead letter of a held record, for an operator. Raises NotWritten."""
        message = self.flow.first_delivery(lane.partition, record)
        (kind, text), by = error or ("Skipped", ""), request.by
        failure = Failure(f"{text} (skipped by {by})" if text else f"skipped by {by}", type=kind)
        ours = retry_headers.write(self.origin(lane, record), attempt, self._due(0), self.group)
        if request.note:
            ours = [*ours, (retry_headers.NOTE, f"skipped by {by}: {request.note}".encode())]
        forms = self._forms(message, ours, failure, progress)
        await self._send(dead_letter_topic(self.settings.topic), forms)
        self._outcomes["dead"] += 1
        log.warning("%s has skipped it", by, extra=logs.about(message))

    async def _pass_on(
        self,
        message: Message,
        origin: Origin,
        ending: Failed,
        context: RunContext,
        sleep: Sleep,
        hold: Callable[[Failed, int], None] | None = None,
    ) -> bool:
        # Until its failure is stored, a stop repeats only this attempt's last steps.
        context.bookmark = bookmark_of(ending.progress, ending.attempt)
        is_replay = bool(origin.replays) and message.attempt == 1
        message = replace(message, attempt=ending.attempt)
        can_help = isinstance(ending, TryLater) and message.size <= self.settings.limits.record
        if can_help and (number := self.policy.retry_after(message.attempt)) is not None:
            delay = self.delay_of(self.policy, number)
            due, fate = self._due(delay), f"the next is in {round(delay, 3):g} s"
            level = logging.INFO if ending.cause.expected else logging.WARNING
            self._log(level, message, ending, f"it holds its key; {fate}" if hold else fate)
            topic = retry_topic(self.settings.topic, number)
            if hold:
                topic = held_topic(self.settings.topic)
                if is_kept := len(ending.progress or b"") <= MOST_HELD_PROGRESS:
                    hold(ending, due)
            else:
                ours = retry_headers.write(origin, message.attempt + 1, due, self.group)
                forms = self._forms(message, ours, ending.cause, ending.progress, may_lose=False)
                is_kept = await self.write(topic, forms, sleep, is_replay, bool(context.bookmark))
            if is_kept:
                self._outcomes["retried"] += 1
                return bool(hold)
            ending.cause.add_advice(
                f". It cannot be tried again: its progress does not fit {topic}"
            )
        await self.give_up(message, origin, ending, context, sleep, is_replay)
        return False

    async def give_up(
        self,
        message: Message,
        origin: Origin,
        ending: Failed,
        context: RunContext,
        sleep: Sleep,
        is_replay: bool = False,
    ) -> None:
        """Run the `on-failure` steps, and write the dead letter."""
        topic = dead_letter_topic(self.settings.topic)
        self._log(logging.ERROR, message, ending, f"it goes to {topic}")
        ended = await self.flow.give_up(message, ending, context)
        ours = retry_headers.write(origin, message.attempt + 1, self._due(0), self.group)
        ours = [*ours, (retry_headers.ON_FAILURE, ended.encode())] if ended else ours
        forms = self._forms(message, ours, ending.cause, ending.progress)
        await self.write(topic, forms, sleep, is_replay)
        self._outcomes["dead"] += 1

    def delay_of(self, policy: RetryPolicy, number: int) -> float:
        """In seconds, with its jitter."""
        return policy.delays[number].total_seconds() * (1 + policy.jitter * self._chance())

    def _due(self, delay: float) -> int:
        return math.ceil((self.clock() + delay) * 1000)

    def _log(self, level: int, message: Message, ending: Failed, fate: str) -> None:
        most = max(self._most, message.attempt)  # It may have been lowered since.
        is_open = most == math.inf or self.settings.durable  # A step can have its own policy.
        which = f"{message.attempt}" if is_open else f"{message.attempt} of {most}"
        text = f"Attempt {which} failed, and {fate}: {self.flow.cause(ending.cause)}"
        log.log(level, "%s", text, extra=logs.about(message))

    def _forms(
        self,
        message: Message,
        ours: Headers,
        failure: Failure,
        progress: bytes | None,
        may_lose: bool = True,
    ) -> list[Outgoing]:
        """The fullest first. A worker could not read back one that is larger than `max-batch`."""
        limit = self.settings.limits.record
        if not progress:
            return forms_of(message, ours, failure, limit)
        room = max(max(limit, MOST_COPIED_BYTES) - message.size, 0) + HEADROOM_BYTES
        return [
            form
            for one in shorter_forms(progress, may_lose)
            if len(one) <= room
            for form in forms_of(message, [*ours, (retry_headers.PROGRESS, one)], failure, limit)
        ]

    async def write(
        self,
        topic: str,
        forms: list[Outgoing],
        sleep: Sleep,
        is_replay: bool = False,
        may_not_fit: bool = False,
    ) -> bool:
        """Hold the record, and so its partition's offset, for as long as it cannot be written.

        With `may_not_fit`, give False instead if it is too large.
        """
        with self._health.condition() as condition:
            while forms:
                try:
                    await self._send(topic, forms)
                except NotWritten as refusal:
                    if isinstance(refusal, RecordTooLarge) and may_not_fit:
                        break
                    if isinstance(refusal, RecordTooLarge) and is_replay:
                        raise
                    condition.report(f"{self.flow.name} is holding a failed message: {refusal}.")
                    await sleep(HOLD_SECONDS)
                else:
                    condition.resolve()
                    return True
        return False

    async def _send(self, topic: str, forms: list[Outgoing]) -> None:
        """Forms that are too large are dropped from the list, but for the last."""
        while forms[1:]:
            try:
                await self.sender.send(topic, forms[0])
                return
            except RecordTooLarge:
                del forms[0]
        await self.sender.send(topic, forms[0])
