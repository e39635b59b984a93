"""The rule of `keep-order`, on one partition: a failed message holds its key until it has ended."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from metroline.core.run_context import RunContext
from metroline.delivery.attempts import MOST_HELD_PROGRESS, Attempts, HoldKey
from metroline.delivery.retry_now import LONGEST_SLEEP_SECONDS, RetryNow
from metroline.delivery.skip import NotSkipped, Skipped, SkipRequest
from metroline.flow.batch import Remainder
from metroline.flow.outcome import Failed
from metroline.gate.delivery_mode import Attempt
from metroline.gate.one_at_a_time import OneAtATime
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin, texts_of, users_own
from metroline.message import size_of
from metroline.tables.held_keys.queues import HeldKeys, Queue, name_of
from metroline.tables.storage.state_store import Changes

log = logging.getLogger(__name__)

#: What is read from the disk at once: of one key, and in all.
KEY_RECORDS = 64
CHUNK_RECORDS = 256
CHUNK_BYTES = 256 << 10

Commit = Callable[[Changes], Awaitable[None]]


@dataclass(slots=True)
class _Batch:
    """Messages of one key, from its head on, that are on their way through the gate."""

    left: int = 0
    is_running: bool = False
    #: Of the one that is running, through which a skip can end its wait.
    context: RunContext | None = None
    #: One has failed or is being skipped, so the others do nothing, and stay held.
    is_stopped: bool = False


class HeldLane:
    """`source` brings new records. Held ones go to the gate on `own`, which closes with it."""

    def __init__(
        self, source: Lane, own: Lane, keys: HeldKeys, attempts: Attempts, retry_now: RetryNow
    ) -> None:
        self.source, self.own, self.keys = source, own, keys
        self._attempts = attempts
        self._retry_now = retry_now
        #: With the option taken away, what is held only drains.
        self._begin = self._begin_to_hold if attempts.holds_keys else None
        self._alone = OneAtATime() if attempts.settings.ordering == "partition" else None
        self._batches: dict[bytes, _Batch] = {}
        #: The source's records that are finished once the next transaction is.
        self._unconfirmed: list[int] = []
        self._is_ending = False
        self._changed, self._confirmed = asyncio.Event(), asyncio.Event()
        self._alarm: asyncio.Future[None] | None = None

    def _now(self) -> int:
        return int(self._attempts.clock() * 1000)

    def count(self) -> int:
        """Of the messages that are held behind others."""
        return self.keys.tally.messages - self.keys.tally.keys

    # New records.

    def first(
        self, lane: Lane, record: Record, context: RunContext, rest: Remainder | None = None
    ) -> Awaitable[bool]:
        """An Attempt. A record that is held is finished later, with its transaction."""
        if record.key is None:
            return self._attempt(lane, record, context, None, rest=rest)
        if self.keys.may_hold:
            return self._first_unless_held(lane, record, context, rest)
        return self._attempt(lane, record, context, self._begin, rest=rest)

    async def first_of_all(self, lane: Lane, records: list[Record]) -> dict[int, Attempt | None]:
        """Those whose keys are free run together."""
        if not self.keys.may_hold:
            return await self._attempts.first_of_all(lane, records, self.first)
        free = [index for index, record in enumerate(records) if self._is_free(record.key)]
        left = await self._attempts.first_of_all(lane, [records[i] for i in free], self.first)
        held: dict[int, Attempt | None] = dict.fromkeys({*range(len(records))} - {*free})
        return held | {free[index]: attempt for index, attempt in left.items()}

    def _is_free(self, key: bytes | None) -> bool:
        keys, name = self.keys, name_of(key)
        return key is None or (
            keys.has_room and not (keys.queue(name) or keys.is_unconfirmed(name))
        )

    async def _first_unless_held(
        self, lane: Lane, record: Record, context: RunContext, rest: Remainder | None
    ) -> bool:
        keys, name = self.keys, name_of(record.key)
        record = record._replace(headers=record.headers and users_own(record.headers))
        if size_of(*record[:3]) > self._attempts.settings.limits.record:
            return await self._attempt(lane, record, context, None)  # No step will run for it.
        while True:
            if keys.has_room and (queue := keys.queue(name)):
                return self._hold(name, queue, record) is not None
            # Until a queue's end is confirmed, a crash would run its last messages after this one.
            if keys.has_room and not keys.is_unconfirmed(name):
                return await self._attempt(lane, record, context, self._begin, rest=rest)
            await self._await_a_transaction(lane, context)

    async def _await_a_transaction(self, lane: Lane, context: RunContext) -> None:
        await lane.unless_closed(self._confirmed.wait())
        await context.wait_until_open()

    def _attempt(
        self,
        lane: Lane,
        record: Record,
        context: RunContext,
        hold: HoldKey | None,
        attempt: int = 1,
        progress: bytes | None = None,
        rest: Remainder | None = None,
    ) -> Awaitable[bool]:
        run = partial(self._attempts.first, lane, record, context, hold, attempt, rest, progress)
        return self._alone.run(run, context) if self._alone else run()

    def _hold(self, name: bytes, queue: Queue | None, record: Record) -> Queue | None:
        if queue := self.keys.add(name, queue, record):
            self._unconfirmed.append(record.offset)
            self._changed.set()
        return queue

    def _begin_to_hold(self, record: Record, ending: Failed, due: int) -> None:
        self._hold(name_of(record.key), None, record._replace(headers=users_own(record.headers)))
        self._hold_on(record, ending, due)

    def _hold_on(self, record: Record, ending: Failed, due: int) -> None:
        queue = self._queue(name := name_of(record.key))
        self.keys.go_on(name, queue, ending.progress, ending.attempt + 1)
        self.keys.fail(name, queue, texts_of(ending.cause)[:2], self._now(), due)

    def _queue(self, name: bytes) -> Queue:
        queue = self.keys.queue(name)
        assert queue
        return queue

    # Held records.

    async def due(self) -> AsyncIterator[list[Record]]:
        """Each key's head when its time has come, and those behind it once it has ended."""
        hurried_for, hurried_to = -float("inf"), None
        while True:
            if self._retry_now.at > hurried_for:
                hurried_for, hurried_to = self._retry_now.at, 0
            names, at = self.keys.due(now := self._now(), self._batches, CHUNK_RECORDS)
            chunk: list[Record] = []
            self._take_out(names, chunk)
            if hurried_to is not None:
                hurried_to = self._take_out_early(hurried_to, hurried_for, chunk)
            if chunk:
                yield chunk
            elif hurried_to is not None:
                await self.own.sleep(0)
            else:
                self._alarm = alarm = self._retry_now.next()
                if at is None:
                    await self.own.wait(alarm)
                else:
                    seconds = (at - now) / 1000
                    await self.own.sleep(min(seconds, LONGEST_SLEEP_SECONDS + seconds / 2), alarm)

    def _take_out(self, names: list[bytes], chunk: list[Record]) -> int:
        """Returns how many of them the chunk had room for."""
        size = sum(record.size for record in chunk)
        for count, name in enumerate(names):
            if len(chunk) >= CHUNK_RECORDS or size >= CHUNK_BYTES:
                return count
            queue = self._queue(name)
            self._batches[name] = batch = _Batch()
            for record in islice(self.keys.records(name, queue), 1 if queue.error else KEY_RECORDS):
                chunk.append(record)
                batch.left += 1
                if (size := size + record.size) >= CHUNK_BYTES:
                    break
        return len(names)

    def _take_out_early(self, start: int, failed_by: float, chunk: list[Record]) -> int | None:
        """Goes through the heads by offset. Returns where to go on."""
        heads = self.keys.by_offset(start, CHUNK_RECORDS)
        for offset, name in heads:
            queue = name not in self._batches and self.keys.queue(name)
            if queue and queue.failed_at <= failed_by and not self._take_out([name], chunk):
                return offset
        return heads[-1][0] + 1 if heads else None

    async def again(self, lane: Lane, record: Record, context: RunContext) -> None:
        """An Attempt, for what `due` gives."""
        keys, name = self.keys, name_of(record.key)
        batch = self._batches[name]
        while not keys.has_room:
            await self._await_a_transaction(lane, context)
        if self.source.closing:  # `own` follows a moment later.
            raise LaneClosed
        if not batch.is_stopped:
            queue, batch.is_running, batch.context = self._queue(name), True, context
            if queue.error:
                self._attempts.flow.stats.lateness.observe(max(self._now() - queue.due, 0) / 1000)
            with suppress(Skipped):  # It stays held, until `skip` has written its letter.
                if await self._go_on(lane, record, context, name):
                    batch.is_stopped = True
                else:
                    keys.pop(name, self._queue(name), self._now())
            batch.is_running, batch.context = False, None
            self._changed.set()
        self._leave(name, batch)

    async def _go_on(self, lane: Lane, record: Record, context: RunContext, name: bytes) -> bool:
        """Its source has finished with it, so its queue keeps its place if it is cut off."""
        queue = self._queue(name)
        stored = (queue.attempt, self.keys.progress(name, queue))
        try:
            return await self._attempt(lane, record, context, self._hold_on, *stored)
        except BaseException:
            if mark := context.bookmark:
                if len(mark.progress) <= MOST_HELD_PROGRESS:
                    self.keys.go_on(name, queue := self._queue(name), mark.progress, mark.attempt)
                    self.keys.set_due(name, queue, min(queue.due, self._now()))
                    self._changed.set()
                else:
                    text = "%s: the progress of offset %d is too large to keep, so it repeats steps"
                    log.warning(text, self.source.topic_partition, record.offset)
            raise

    def _leave(self, name: bytes, batch: _Batch) -> None:
        batch.left -= 1
        if not batch.left:
            del self._batches[name]
            self._ring()

    def _ring(self) -> None:
        if self._alarm and not self._alarm.done():
            self._alarm.set_result(None)

    # An operator's actions. They raise LaneClosed if the partition moves before they are confirmed.

    def head_at(self, offset: int) -> tuple[bytes, Queue] | None:
        for _, name in self.keys.by_offset(offset, 1):
            if (queue := self.keys.queue(name)) and queue.offset == offset:
                return name, queue
        return None

    def origin(self, record: Record) -> Origin:
        return self._attempts.origin(self.own, record)

    def _id_of(self, name: bytes, queue: Queue) -> str:
        return self.origin(next(self.keys.records(name, queue))).message_id

    async def try_now(self, offset: int) -> str | None:
        if not (head := self.head_at(offset)):
            return None
        id = self._id_of(*head)
        self.keys.set_due(*head, min(head[1].due, self._now()))
        await self._until_confirmed()
        return id

    async def skip(self, offset: int, request: SkipRequest) -> str | None:
        if not (head := self.head_at(offset)):
            return None
        name, id = head[0], self._id_of(*head)
        batch = self._batches.setdefault(name, _Batch())
        batch.left, batch.is_stopped = batch.left + 1, True
        try:
            await self._end_the_attempt(batch, request.seconds)
            if not (queue := self.keys.queue(name)) or queue.offset != offset:
                raise NotSkipped("ended", id)
            batch.is_running = True
            try:
                record = next(self.keys.records(name, queue))
                progress = self.keys.progress(name, queue)
                await self._attempts.set_aside(
                    self.own, record, queue.attempt, queue.error, request, progress
                )
                if self.own.closing:  # The disk goes with it.
                    raise LaneClosed
                self.keys.pop(name, self._queue(name), self._now())
            finally:
                batch.is_running = False
        finally:
            self._leave(name, batch)
        await self._until_confirmed()
        return id

    async def _end_the_attempt(self, batch: _Batch, seconds: float) -> None:
        if context := batch.context:
            context.interrupt(Skipped())
        try:
            async with asyncio.timeout(seconds):
                while batch.is_running:
                    await self.own.sleep(0.02)
        except TimeoutError:
            if context:
                context.interrupt(None)
            raise NotSkipped("still-running") from None

    async def _until_confirmed(self) -> None:
        wanted = self.keys.taken + 1
        self._changed.set()
        while self.keys.confirmed < wanted:
            await self.own.unless_closed(self._confirmed.wait())

    # The changelog.

    async def keep(self, commit: Commit, rest_seconds: float) -> None:
        """Commit all that gathers, until `end` has been called and nothing is left."""
        keys = self.keys
        while keys.has_changes or not self._is_ending:
            self._changed.clear()
            if not keys.has_changes:
                await self._changed.wait()
                continue
            offsets, self._unconfirmed = self._unconfirmed, []
            await commit(keys.take_changes())
            keys.confirm()
            for offset in offsets:
                self.source.finish(offset)
            self._confirmed.set()
            self._confirmed = asyncio.Event()
            self._ring()
            await asyncio.sleep(rest_seconds if keys.has_room else 0)

    def end(self) -> None:
        self._is_ending = True
        self._changed.set()
