"""A lane is one partition for the length of one assignment.

A rebalance closes every lane and opens new ones. Work that belongs to an older assignment holds
only its old lane, and therefore can neither start nor commit.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from metroline.health import Concern
from metroline.kafka.decoding import Fetched
from metroline.kafka.offsets import Offsets
from metroline.kafka.records import Place, Record

log = logging.getLogger(__name__)

#: Fetching pauses at this many undecoded bytes, which one more fetch can pass.
BUFFER_BYTES = 256 << 10
#: How many records may be handed out beyond one that is unfinished.
WINDOW_RECORDS = 100_000
CANCEL_GRACE_SECONDS = 0.5
COMMIT_RETRY_SECONDS = 0.25

T = TypeVar("T")
Serve = Callable[["Lane"], Awaitable[None]]


class LaneClosed(Exception):
    """The partition is being given up. Let this propagate."""


class LaneOwner(Protocol):
    async def locate(self, lane: "Lane") -> int: ...
    async def commit(self, lane: "Lane") -> None: ...
    def commit_soon(self) -> None: ...
    def fetch_soon(self) -> None: ...
    def redeliver(self, lane: "Lane", error: BaseException) -> None: ...


class Lane:
    def __init__(self, owner: LaneOwner, place: Place, concern: Concern) -> None:
        self.place = place
        self.topic, self.partition = place
        #: For what keeps this partition from being read.
        self.concern = concern
        self.closing = False
        #: The next offset to fetch, once known.
        self.position: int | None = None
        #: The last offset that the broker acknowledged.
        self.committed: int | None = None
        #: Where the committed records ended at the last fetch.
        self.end: int | None = None
        #: Milliseconds since 1970 at which the last fetch that reached `end` was sent.
        self.fetched_all_at = 0
        #: On the monotonic clock. Set after an error.
        self.fetch_not_before = 0.0
        self.offsets = Offsets()
        #: Report, in any order, that a record never needs to be delivered again.
        self.finish = self.offsets.finish
        self._owner = owner
        self._fetched: deque[Fetched] = deque()
        self._fetched_bytes = 0
        self._waits: set[asyncio.Future[None]] = set()
        self._arrival: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None

    # For agents.

    async def chunks(self, start: int | None = None) -> AsyncIterator[list[Record]]:
        """The records in order, from the group's offset or `start`, until LaneClosed."""
        self.position = await self.group_offset() if start is None else start
        self.offsets.pass_up_to(self.position)
        while True:
            self._owner.fetch_soon()
            while not self._fetched:
                self._arrival = asyncio.get_running_loop().create_future()
                await self.wait(self._arrival)
            fetched = self._fetched[0]
            for chunk in fetched.chunks():
                while len(self.offsets) > WINDOW_RECORDS:
                    await self.sleep(0.05)
                if self.closing:
                    raise LaneClosed
                self.offsets.begin([record.offset for record in chunk])
                yield chunk
                await asyncio.sleep(0)  # Heartbeats share the event loop.
            self.offsets.pass_up_to(fetched.stop)
            self._fetched_bytes -= len(self._fetched.popleft().data)

    async def group_offset(self) -> int:
        """Where `chunks` starts by default."""
        return await self._owner.locate(self)

    async def commit(self) -> None:
        """Return once the broker has acknowledged all that is finished."""
        await self._owner.commit(self)
        while self.needs_commit:
            await self.sleep(COMMIT_RETRY_SECONDS)
            await self._owner.commit(self)

    def commit_soon(self) -> None:
        self._owner.commit_soon()

    async def sleep(self, seconds: float) -> None:
        """Wait without holding up a rebalance or a shutdown: those raise LaneClosed at once."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.wait(asyncio.get_running_loop().create_future())
        if self.closing:
            raise LaneClosed

    async def wait(self, event: asyncio.Future[None]) -> None:
        """Like `sleep`, but for a future that nobody else awaits."""
        if not self.closing:
            self._waits.add(event)
            try:
                await event
            finally:
                self._waits.remove(event)
        if self.closing:
            raise LaneClosed

    async def unless_closed(self, work: Coroutine[Any, Any, T]) -> T:
        """Like `sleep`, for work that may be cancelled at any point."""
        task = asyncio.create_task(work)
        ended = asyncio.get_running_loop().create_future()
        task.add_done_callback(lambda _: None if ended.done() else ended.set_result(None))
        try:
            await self.wait(ended)
        except BaseException:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)  # It no longer matters.
            raise
        return task.result()

    @property
    def caught_up_at(self) -> int:
        """A time, in milliseconds, by which all that had been written has been finished, or 0."""
        return 0 if self._fetched or self.offsets else self.fetched_all_at

    @property
    def lag(self) -> int | None:
        safe = self.offsets.safe
        return None if safe is None or self.end is None else max(self.end - safe, 0)

    # For the group's member.

    @property
    def needs_commit(self) -> bool:
        return self.offsets.safe not in (None, self.committed)

    @property
    def wants_records(self) -> bool:
        return (
            self.position is not None
            and not self.closing
            and self._fetched_bytes < BUFFER_BYTES
            and self.fetch_not_before <= time.monotonic()
        )

    def accept(self, fetched: Fetched) -> None:
        self.position = fetched.stop
        self._fetched.append(fetched)
        self._fetched_bytes += len(fetched.data)
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def run(self, serve: Serve) -> None:
        """Serve in a task of its own, which can fail or be cancelled without the caller."""
        if not self.closing:
            self._task = asyncio.create_task(self._serve(serve), name=f"lane {self.place}")
            await asyncio.wait([self._task])

    async def _serve(self, serve: Serve) -> None:
        try:
            await serve(self)
        except LaneClosed:
            pass
        except Exception as error:  # noqa: BLE001 - The owner reports it.
            self.stop_intake()
            self._owner.redeliver(self, error)

    def stop_intake(self) -> None:
        self.closing = True
        for event in self._waits:
            if not event.done():
                event.set_result(None)

    async def close(self, drain_seconds: float) -> None:
        """Let the work in flight finish, then cancel what is left."""
        self.stop_intake()
        if self._task:
            await asyncio.wait([self._task], timeout=drain_seconds)
            if self._task.cancel():
                log.warning("%s: unfinished work was cut off, and will be repeated", self.place)
                await asyncio.wait([self._task], timeout=CANCEL_GRACE_SECONDS)
        self._fetched.clear()
