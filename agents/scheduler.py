"""Runs up to `concurrency` records of one flow at once, with its lanes taking turns."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter
from typing import Self

from metroline.agents.backlog import Backlog, KeyOf
from metroline.agents.lone_write import LoneWrite
from metroline.kafka.decoding import CHUNK_RECORDS
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.records import Record

Handle = Callable[[Record], Awaitable[None]]

#: A flow that never waits must still let heartbeats through.
RECORDS_PER_TURN = 16


class Scheduler:
    """A task for each record would cost more than many flows do, so runners take several."""

    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency
        self._turns: deque[Feed] = deque()
        self._runners: set[asyncio.Task[None]] = set()
        self._starting = False
        #: Records that are under way without a runner.
        self._writes = 0

    def feed(
        self, lane: Lane, key_of: KeyOf, handle: Handle, shortcut: LoneWrite | None = None
    ) -> "Feed":
        """A record is finished once `handle` returns. If that raises, so does the feed."""
        return Feed(self, lane, key_of, handle, shortcut)

    def offer(self, feed: "Feed") -> None:
        if not feed.has_turn:
            feed.has_turn = True
            self._turns.append(feed)
        self._add_runner()

    def write_ended(self) -> None:
        self._writes -= 1
        self._add_runner()

    def _add_runner(self) -> None:
        if (
            not self._starting
            and self._turns
            and len(self._runners) + self._writes < self.concurrency
        ):
            self._starting = True
            self._runners.add(asyncio.create_task(self._run()))

    async def _run(self) -> None:
        self._starting = False
        runner, turns, count = asyncio.current_task(), self._turns, 0
        assert runner
        try:
            while turns and len(self._runners) + self._writes <= self.concurrency:
                feed = turns[0]
                record = feed.take()
                if record is None:
                    turns.popleft().has_turn = False
                    continue
                turns.rotate(-1)
                if feed.shortcut and feed.begin_write(feed.shortcut, record):
                    self._writes += 1
                    continue
                self._add_runner()
                feed.running.add(runner)
                try:
                    await feed.handle(record)
                except Exception as error:  # noqa: BLE001 - The feed raises it.
                    feed.abort(error)
                else:
                    feed.done(record)
                finally:
                    feed.running.remove(runner)
                if (count := count + 1) % RECORDS_PER_TURN == 0:
                    await asyncio.sleep(0)
        finally:
            self._runners.remove(runner)
            self._add_runner()


class Feed:
    """One lane's share of a scheduler. Leaving its block waits for what has started."""

    def __init__(
        self,
        scheduler: Scheduler,
        lane: Lane,
        key_of: KeyOf,
        handle: Handle,
        shortcut: LoneWrite | None,
    ) -> None:
        self.handle = handle
        self.shortcut = shortcut
        self.has_turn = False
        self.running: set[asyncio.Future[None]] = set()
        self._scheduler = scheduler
        self._lane = lane
        self._backlog = Backlog(key_of, scheduler.concurrency)
        self._most_chunks = scheduler.concurrency // CHUNK_RECORDS + 1
        self._error: BaseException | None = None
        self._room: asyncio.Future[None] | None = None

    async def add(self, chunk: list[Record]) -> None:
        """Return when there is room for more."""
        self._backlog.add(chunk)
        self._scheduler.offer(self)
        if len(self._backlog.chunks) > self._most_chunks:
            self._room = asyncio.get_running_loop().create_future()
            await self._lane.wait(self._room)

    def take(self) -> Record | None:
        if self._error:
            return None
        if self._lane.closing:
            return self._backlog.take_overtaken()
        record = self._backlog.take()
        if self._room and len(self._backlog.chunks) <= self._most_chunks:
            room, self._room = self._room, None
            if not room.done():
                room.set_result(None)
        return record

    def done(self, record: Record) -> None:
        self._lane.finish(record.offset)
        self._backlog.done(record)
        if not self.has_turn:
            self._scheduler.offer(self)

    def abort(self, error: BaseException) -> None:
        self._error = self._error or error
        self._lane.stop_intake()

    def begin_write(self, shortcut: LoneWrite, record: Record) -> bool:
        began, write = perf_counter(), shortcut.begin(record)
        if write:
            self.running.add(write)
            write.add_done_callback(partial(self._write_ended, shortcut, record, began))
        return bool(write)

    def _write_ended(
        self, shortcut: LoneWrite | None, record: Record, began: float, work: asyncio.Future[None]
    ) -> None:
        """Without a shortcut, the work was that of passing on a record whose write had failed."""
        self.running.remove(work)
        error = LaneClosed() if work.cancelled() else work.exception()
        if not error:
            if shortcut:
                shortcut.confirmed(began)
            self.done(record)
        elif shortcut and isinstance(error, Exception) and not self._error:
            self.running.add(work := asyncio.create_task(shortcut.refused(record, began, error)))
            work.add_done_callback(partial(self._write_ended, None, record, began))
            return
        else:
            self.abort(error)
        self._scheduler.write_ended()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._lane.stop_intake()
        try:
            while not isinstance(error, asyncio.CancelledError) and (
                self.running or (self._backlog.has_overtaken and not self._error)
            ):
                await asyncio.sleep(0.005)
        finally:
            failure, self._error = self._error, LaneClosed()
            for runner in self.running:
                runner.cancel()
        if failure and isinstance(error, LaneClosed):
            raise failure
