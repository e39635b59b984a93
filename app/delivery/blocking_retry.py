"""A waiting trigger's rule: a record is tried in place until it succeeds, or is set aside."""

import asyncio
import logging
import math

from metroline.core import clock, logs
from metroline.core.errors import Failure
from metroline.core.health import REMINDER_SECONDS
from metroline.core.run_context import RunContext
from metroline.delivery.failure_record import AddLetter, letter_of, now
from metroline.delivery.skip import NotSkipped, Skipped, SkipRequest
from metroline.flow.bookmarks import bookmark_of
from metroline.flow.flow import Flow
from metroline.flow.outcome import Failed, Handled
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.producer import NotWritten
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin, Retry
from metroline.tables.dead_letters.commands import Event, Location

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.1
#: A record that has taken this long is shown as stuck.
STUCK_SECONDS = 5.0


def pause_seconds(failures: int, longest: float) -> float:
    return min(FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 64), longest)


class BlockingRetry:
    """The record for which one partition waits."""

    #: Why it blocks. None until an attempt has failed.
    failure: Failure | None = None
    _attempts = _pauses = 0
    _logged_at = -math.inf
    #: The flow has rejected it, so only the write of its dead letter is tried again.
    _is_rejected = False
    #: Of the last attempt, and how its `on-failure` steps have ended.
    _progress: bytes | None = None
    _on_failure = ""
    _retry_now: asyncio.Future[None] | None = None
    _skip: tuple[SkipRequest, asyncio.Future[None]] | None = None

    def __init__(
        self, flow: Flow, lane: Lane, record: Record, context: RunContext, add_letter: AddLetter
    ) -> None:
        self.record = record
        self.message = flow.first_delivery(lane.partition, record)
        #: When its first attempt began, on whichever worker. In seconds since 1970.
        self.since = lane.stuck_since.get(record.offset, 0) / 1000 or clock.time()
        self._flow, self._lane, self._context = flow, lane, context
        self._settings = flow.config.triggers[flow.name]
        self._add_letter = add_letter
        if context.bookmark:
            self._attempts = context.bookmark.attempt - 1

    async def run(self, must_wait: bool = False) -> None:
        """Return once the record may be committed. With `must_wait`, its gate is still shut."""
        alarm = asyncio.get_running_loop().call_later(STUCK_SECONDS, self._note_stuck)
        if must_wait:
            text = "it held up its partition before it came to this worker, and is not tried yet"
            self.failure = Failure(text, type="NotTriedYet")
        try:
            while True:
                try:
                    if must_wait:
                        await self._context.suspend(self._back_off())
                    if await (self._keep_rejected() if self._is_rejected else self._attempt()):
                        return
                except Skipped:
                    if await self._keep_skipped():
                        return
                must_wait = True
        finally:
            alarm.cancel()
            if self._skip:
                is_moving = self._lane.closing
                ending = LaneClosed() if is_moving else NotSkipped("ended", self.message.id)
                self._skip[1].set_exception(ending)

    def _note_stuck(self) -> None:
        self._lane.note_stuck(self.record.offset, int(self.since * 1000))

    async def _attempt(self) -> bool:
        flow, self._attempts = self._flow, self._attempts + 1
        if self._attempts > 1:
            self.message = flow.first_delivery(self._lane.partition, self.record, self._attempts)
        outcome = await flow.attempt(self.message, self._context, progress=self._progress)
        if isinstance(outcome, Handled):
            if self._attempts > 1:
                log.info("Attempt %d succeeded", self._attempts, extra=logs.about(self.message))
            return True
        self._note_stuck()
        await self._keep_place(outcome)
        if not outcome.cause.retryable and self._settings.rejected == "dead-letter":
            self._rejection, self._is_rejected = outcome.cause, True
            self._on_failure = await flow.give_up(self.message, outcome, self._context)
            return await self._keep_rejected()
        flow.stats.outcomes["retried"] += 1
        self._block(outcome.cause)
        return False

    async def _keep_place(self, ending: Failed) -> None:
        """A new place is committed at once, since it may be blocked for days, and then crash."""
        is_new = ending.progress != self._progress
        self._progress, self._attempts = ending.progress, ending.attempt
        self._context.bookmark = mark = bookmark_of(ending.progress, ending.attempt + 1)
        if mark and is_new:
            self._lane.bookmarks.put(self.record, mark)
            await self._lane.save_bookmarks()
            self._lane.commit_soon()

    def _block(self, failure: Failure) -> None:
        self.failure, self._pauses = failure, self._pauses + 1
        self._retry_now = asyncio.Future()
        if clock.monotonic() - self._logged_at > REMINDER_SECONDS:
            self._logged_at, cause = clock.monotonic(), self._flow.cause(failure)
            then = (
                "waits for an operator" if failure.must_not_repeat else "is tried until it succeeds"
            )
            text = "Blocked: attempt %d failed, and the message %s: %s"
            log.warning(text, self._attempts, then, cause, extra=logs.about(self.message))

    async def _back_off(self) -> None:
        if not (self.failure and self._retry_now):
            return
        if self._retry_now.cancelled():  # By a skip whose letter could not be written.
            self._retry_now = asyncio.Future()
        if self.failure.must_not_repeat:
            await self._lane.wait(self._retry_now)
        else:
            longest = self._settings.max_backoff.total_seconds()
            await self._lane.sleep(pause_seconds(self._pauses, longest), until=self._retry_now)

    async def _keep_rejected(self) -> bool:
        try:  # Every release knows a trigger's letter by the action `skipped`.
            notes = ("rejected: dead-letter", self._on_failure)
            await self._keep(self._flow.name, "; ".join(filter(None, notes)))
        except NotWritten as refusal:
            refusal.add_context("it is rejected, but cannot be kept as a dead letter")
            self._block(refusal)
            return False
        cause = self._flow.cause(self._rejection)
        log.error("Rejected, and kept as a dead letter: %s", cause, extra=logs.about(self.message))
        return True

    async def _keep_skipped(self) -> bool:
        if not self._skip:  # It was withdrawn at the last moment.
            return False
        (request, answer), self._skip = self._skip, None
        try:
            await self._keep(request.by, request.note)
        except NotWritten as refusal:
            answer.set_exception(refusal)
            return False
        except BaseException:
            answer.set_exception(LaneClosed())
            raise
        text = "Skipped by %s, and kept as a dead letter"
        log.warning(text, request.by, extra=logs.about(self.message))
        answer.set_result(None)
        return True

    async def _keep(self, by: str, note: str) -> None:
        flow, record, tp = self._flow, self.record, self._lane.topic_partition
        failure = self._rejection if self._is_rejected else self.failure
        failure = failure or Failure("it was waiting for a service", type="Skipped")
        origin = Origin(*tp, record.offset, record.timestamp, record.timestamp_type)
        retry = Retry(origin, self.message.attempt + 1, None, flow.config.group_of(flow.settings))
        location = Location(flow.config.broker_of(flow.settings), *tp, record.offset)
        event = Event(now(), "skipped", by, note)
        progress = mark.progress if (mark := self._context.bookmark) else self._progress
        letter = letter_of(flow.name, record, retry, failure, location, event, progress)
        await self._add_letter(letter)
        flow.stats.outcomes["dead"] += 1

    # For operators.

    @property
    def skipping(self) -> str | None:
        """Who has asked for a skip that has not taken effect yet."""
        return self._skip[0].by if self._skip else None

    def try_now(self) -> None:
        if self._retry_now and not self._retry_now.done():
            self._retry_now.set_result(None)

    async def skip(self, request: SkipRequest) -> None:
        """Return once the letter and the offset are confirmed. Raises as `FlowAgent.skip` does."""
        if self._skip:
            raise NotSkipped("under-way", self._skip[0].by)
        answer = asyncio.Future[None]()
        self._skip = (request, answer)
        self._context.interrupt(Skipped())
        await asyncio.wait([answer], timeout=request.seconds)
        if not answer.done() and self._skip and self._skip[1] is answer:
            self._skip = None
            self._context.interrupt(None)
            raise NotSkipped("still-running")
        await asyncio.shield(answer)
        while self._lane.committed <= self.record.offset and not self._lane.closing:
            await asyncio.sleep(0.01)
