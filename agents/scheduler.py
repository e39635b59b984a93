"""Runs up to `concurrency` records of one flow at once, with its lanes taking turns."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Self

from metroline.agents.backlog import Backlog, KeyOf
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

    def feed(self, lane: Lane, key_of: KeyOf, handle: Handle) -> "Feed":
        """A record is finished once `handle` returns. If that raises, so does the feed."""
        return Feed(self, lane, key_of, handle)

    def offer(self, feed: "Feed") -> None:
        if not feed.has_turn:
            feed.has_turn = True
            self._turns.append(feed)
        self._add_runner()

    def _add_runner(self) -> None:
        if self._turns and not self._starting and len(self._runners) < self.concurrency:
            self._starting = True
            self._runners.add(asyncio.create_task(self._run()))

    async def _run(self) -> None:
        self._starting = False
        runner, turns, count = asyncio.current_task(), self._turns, 0
        assert runner
        try:
            while turns:
                feed = turns[0]
                record = feed.take()
                if record is None:
                    turns.popleft().has_turn = False
                    continue
                turns.rotate(-1)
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

    def __init__(self, scheduler: Scheduler, lane: Lane, key_of: KeyOf, handle: Handle) -> None:
        self.handle = handle
        self.has_turn = False
        self.running: set[asyncio.Task[Any]] = set()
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
