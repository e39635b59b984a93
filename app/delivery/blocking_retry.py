"""A record on which a waiting trigger keeps failing."""

import asyncio
import logging
import math
import time
from typing import NamedTuple

from metroline.agents.dead_letters import DeadLetters, letter_of, now
from metroline.core import logs
from metroline.core.errors import Failure
from metroline.core.health import REMINDER_SECONDS
from metroline.flow.flow import Flow
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin, Retry
from metroline.message import Message
from metroline.tables.dead_letters.commands import Event, Location

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.1
#: A record that has taken this long is shown as stuck.
STUCK_SECONDS = 5.0


class Current(NamedTuple):
    """The record for which a partition waits."""

    record: Record
    #: When its first attempt began, on whichever worker. In seconds since 1970.
    since: float


def pause_seconds(failures: int, longest: float) -> float:
    return min(FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 64), longest)


class BlockingRetry:
    failure: Failure

    def __init__(self, flow: Flow, lane: Lane, current: Current, longest_pause: float) -> None:
        record, self.since = current
        self.message = flow.first_delivery(lane.partition, record)
        self._flow = flow
        self._lane = lane
        self._record = record
        self._longest_pause = longest_pause
        self._logged_at = -math.inf
        self._pauses = 0
        self._nudge: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._skip: tuple[Event, asyncio.Future[bool]] | None = None

    async def pause_after(self, failure: Failure) -> None:
        self.failure = failure
        attempt = self.message.attempt
        if time.monotonic() - self._logged_at > REMINDER_SECONDS:
            self._logged_at = time.monotonic()
            text = "Blocked: attempt %d failed, and the message is tried until it succeeds: %s"
            log.warning(text, attempt, self._flow.cause(failure), extra=logs.about(self.message))
        self._pauses += 1
        await self._lane.sleep(pause_seconds(self._pauses, self._longest_pause), until=self._nudge)
        self._nudge = asyncio.get_running_loop().create_future()

    def next_message(self) -> Message:
        attempt = self.message.attempt + 1
        self.message = self._flow.first_delivery(self._lane.partition, self._record, attempt)
        return self.message

    async def skipped(self, letters: DeadLetters) -> bool:
        """If an operator has asked for it, keep the record as a dead letter."""
        if not self._skip:
            return False
        (event, answer), self._skip = self._skip, None
        try:
            await self._keep(letters, event)
        except NotWritten as refusal:
            answer.set_exception(refusal)
            return False
        log.warning(
            "Skipped by %s, and kept as a dead letter", event.by, extra=logs.about(self.message)
        )
        answer.set_result(True)
        return True

    async def set_aside(self, letters: DeadLetters, rejection: Failure) -> Failure | None:
        """Keep a rejected record as a dead letter, or return why it still blocks."""
        self.failure = rejection
        # Every release knows a trigger's letter by this action.
        event = Event(now(), "skipped", self._flow.name, "rejected: dead-letter")
        try:
            await self._keep(letters, event)
        except NotWritten as refusal:
            refusal.add_context("it is rejected, but cannot be kept as a dead letter")
            return refusal
        cause = self._flow.cause(rejection)
        log.error("Rejected, and kept as a dead letter: %s", cause, extra=logs.about(self.message))
        return None

    async def _keep(self, letters: DeadLetters, event: Event) -> None:
        flow, record, tp = self._flow, self._record, self._lane.topic_partition
        origin = Origin(*tp, record.offset, record.timestamp, record.timestamp_type)
        retry = Retry(origin, self.message.attempt + 1, None, flow.config.group_of(flow.settings))
        location = Location(flow.config.broker_of(flow.settings), *tp, record.offset)
        await letters.add(letter_of(flow.name, record, retry, self.failure, location, event))

    def close(self) -> None:
        if self._skip:
            self._skip[1].set_result(False)

    # For operators.

    @property
    def skipping(self) -> str | None:
        """Who has asked for a skip that has not taken effect yet."""
        return self._skip[0].by if self._skip else None

    def try_now(self) -> None:
        if not self._nudge.done():
            self._nudge.set_result(None)

    async def skip(self, by: str, note: str, seconds: float) -> bool:
        """An attempt that is running ends first. False if that succeeds, or the partition moves.

        If it is still running after so many seconds, the skip is withdrawn with a TimeoutError.
        """
        if self._skip:
            return False
        answer = asyncio.get_running_loop().create_future()
        self._skip = (Event(now(), "skipped", by, note), answer)
        self.try_now()
        await asyncio.wait([answer], timeout=seconds)
        if not answer.done() and self._skip and self._skip[1] is answer:
            self._skip = None
            raise TimeoutError
        if not await asyncio.shield(answer):
            return False
        while (self._lane.committed or 0) <= self._record.offset and not self._lane.closing:
            await asyncio.sleep(0.01)
        return True
