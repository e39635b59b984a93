"""A lane is one partition, for as long as this worker has it.

Work that belongs to an earlier time of the partition holds only its old lane, and therefore can
neither start nor commit.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, NamedTuple, Protocol, TypeVar

from metroline.core.errors import Interrupted
from metroline.core.health import HealthCondition
from metroline.core.waiting import wait_at_most
from metroline.kafka.group.bookmarks import Bookmarks, Shelf
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.group.offsets import Offsets
from metroline.kafka.records import Record, TopicPartition

log = logging.getLogger(__name__)

CANCEL_GRACE_SECONDS = 0.5
COMMIT_RETRY_SECONDS = 0.05
CHUNK_RECORDS = 512
CHUNK_BYTES = 256 << 10

T = TypeVar("T")
Serve = Callable[["Lane"], Awaitable[None]]


class LaneClosed(Interrupted):
    """The partition is being given up. Let this propagate."""


class Fetched(NamedTuple):
    """Records of one leader epoch, or none to say that the log has none before `stop`."""

    records: list[Record]
    size: int
    #: The offset to read next.
    stop: int
    epoch: int | None = None


class LaneOwner(Protocol):
    def fetch(self, lane: "Lane", start: Position) -> None: ...
    def has_room(self, lane: "Lane") -> None: ...
    async def commit(self, lane: "Lane") -> None: ...
    def commit_soon(self) -> None: ...
    def redeliver(self, lane: "Lane", error: BaseException) -> None: ...


class Lane:
    def __init__(
        self,
        owner: LaneOwner,
        topic_partition: TopicPartition,
        start: Position,
        condition: HealthCondition,
        group: str = "",
        shelf: Shelf | None = None,
    ) -> None:
        self.topic_partition = topic_partition
        self.topic, self.partition = topic_partition
        self.start = start
        #: For what keeps this partition from being read.
        self.condition = condition
        #: True if the group had no offset on this partition.
        self.is_new = False
        #: Its agent has asked for records, so whatever it needed to begin is done.
        self.has_begun = self.closing = False
        self.offsets = Offsets(start)
        #: The last offset that the broker acknowledged, and the version of `offsets` that gave it.
        self.committed, self.committed_version = start.offset, 0
        #: Bytes that the fetcher's thread has given, and that the agent has taken.
        self.given = self.taken = 0
        #: By offset, for sensors.
        self.on_finish: dict[int, Callable[[], None]] = {}
        #: By offset, as in the note. It has at most one.
        self.stuck_since = {start.offset: start.note.stuck_since}
        self.bookmarks = Bookmarks(topic_partition, start.note.bookmarks, group, shelf)
        self._owner = owner
        self._fetched: deque[Fetched] = deque()
        self._waits: set[asyncio.Future[None]] = set()
        self._arrival: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None

    # For agents.

    async def chunks(
        self, offset: int | None = None, most: int = CHUNK_RECORDS
    ) -> AsyncIterator[list[Record]]:
        """The records in order, from the group's offset or this one, until LaneClosed."""
        start = self.start
        if offset is not None and offset != start.offset:
            start = Position(offset)
            self.offsets = Offsets(start)
            self.offsets.version = self.committed_version + 1
        self._owner.fetch(self, start)
        self.has_begun = True
        while not self.closing:
            if not self._fetched:
                self._arrival = asyncio.get_running_loop().create_future()
                await self.wait(self._arrival)
                continue
            if records := self._take(most):
                yield records
                await asyncio.sleep(0)  # Other lanes share the event loop.
        raise LaneClosed

    def _take(self, most: int) -> list[Record]:
        """Records that came a few at a time go on together, or a busy worker never catches up."""
        chunk: list[Record] = []
        fetched, limit = self._fetched, self.taken + CHUNK_BYTES * most // CHUNK_RECORDS
        while fetched and self.taken < limit:
            if chunk and len(chunk) + len(fetched[0].records) > most:
                break
            records, size, stop, epoch = fetched.popleft()
            self.taken += size
            if records:
                self.offsets.note_epoch(records[0].offset, epoch)
                chunk += self.offsets.begin(records)
            self.offsets.pass_up_to(stop)
        self._owner.has_room(self)
        return chunk

    def finish(self, offset: int) -> None:
        """Report, in any order, that a record never needs to be delivered again."""
        self.offsets.finish(offset)
        if self.on_finish and (tell := self.on_finish.pop(offset, None)):
            tell()

    def finish_all(self, records: list[Record]) -> None:
        if self.on_finish:
            for record in records:
                self.finish(record.offset)
        elif records:
            self.offsets.finish_all([record.offset for record in records])

    async def commit(self) -> None:
        """Return once the broker has acknowledged all that is finished."""
        version = self.offsets.version
        await self._owner.commit(self)
        while self.committed_version < version:
            await self.sleep(COMMIT_RETRY_SECONDS)
            await self._owner.commit(self)

    async def confirm_ownership(self) -> None:
        """Return once the group has taken a new commit, which it refuses from a former member."""
        self.offsets.version += 1
        await self.commit()

    def note_stuck(self, offset: int, since: int) -> None:
        """The next commit says so, for whoever has the partition later."""
        self.stuck_since = {offset: since}
        self.offsets.version += 1

    async def save_bookmarks(self) -> None:
        """The next commit has them."""
        if await self.bookmarks.save():
            self.offsets.version += 1

    def commit_soon(self) -> None:
        self._owner.commit_soon()

    async def sleep(self, seconds: float, until: asyncio.Future[None] | None = None) -> None:
        """Wait without holding up a rebalance or a shutdown: those raise LaneClosed at once."""
        await wait_at_most(seconds, self.wait(until or asyncio.get_running_loop().create_future()))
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

    # For the assignment.

    @property
    def needs_commit(self) -> bool:
        return self.committed_version < self.offsets.version

    def position(self, owner: str = "") -> Position:
        offset, epoch, ahead = self.offsets.position()
        since = self.stuck_since.get(offset, 0)
        note = self.start.note._replace(owner=owner, ahead=ahead, stuck_since=since)
        return Position(offset, epoch, note._replace(bookmarks=self.bookmarks.text_from(offset)))

    def accept(self, fetched: Fetched) -> None:
        if not self.closing:
            self._fetched.append(fetched)
            if self._arrival and not self._arrival.done():
                self._arrival.set_result(None)

    def open(self, serve: Serve) -> None:
        self._task = asyncio.create_task(self._serve(serve), name=f"lane {self.topic_partition}")

    async def _serve(self, serve: Serve) -> None:
        try:
            if self.start.note.bookmarks:
                await self.unless_closed(self.bookmarks.load())
            await serve(self)
        except LaneClosed:
            pass
        except Exception as error:  # noqa: BLE001 - The owner reports it.
            self.stop_intake()
            self._owner.redeliver(self, error)

    def stop_intake(self) -> None:
        self.closing = True
        self._fetched.clear()
        for event in self._waits:
            if not event.done():
                event.set_result(None)

    async def ended(self, drain_seconds: float) -> None:
        """Wait for a `close` that is under way."""
        if self._task:
            await asyncio.wait([self._task], timeout=drain_seconds + CANCEL_GRACE_SECONDS)

    async def close(self, drain_seconds: float) -> None:
        """Let the work in flight finish, then cancel what is left."""
        self.stop_intake()
        if self._task:
            await asyncio.wait([self._task], timeout=drain_seconds)
            if self._task.cancel():
                log.warning(
                    "%s: unfinished work was cut off, and will be repeated", self.topic_partition
                )
                await asyncio.wait([self._task], timeout=CANCEL_GRACE_SECONDS)
