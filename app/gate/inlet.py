"""The way from lanes to an agent, which works on chunks and never waits for one of them."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import NamedTuple, Protocol

from metroline.kafka.lane import CANCEL_GRACE_SECONDS, Lane, LaneClosed
from metroline.kafka.records import Record

#: Lets a rebalance through while work is being waited for.
DRAIN_POLL_SECONDS = 0.005


class Waiting(Protocol):
    """Records of one lane that an agent has taken, and has not started yet."""

    def has_room(self) -> bool: ...
    def discard(self) -> None: ...


class Feed:
    """All that an agent has of one lane. It ends with the lane, once what has started has ended."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.running: set[asyncio.Task[None]] = set()
        #: By whatever the agent keeps apart.
        self.waiting: dict[object, Waiting] = {}
        self._error: BaseException | None = None
        self._is_in_transit = False
        self._room: asyncio.Future[None] | None = None

    def abort(self, error: BaseException) -> None:
        """The lane ends with this error, and its unfinished records are delivered again."""
        self._error = self._error or error
        self.lane.stop_intake()

    def look_for_room(self) -> None:
        if self._room and self._has_room():
            room, self._room = self._room, None
            if not room.done():
                room.set_result(None)

    def _has_room(self) -> bool:
        return not self._is_in_transit and all(one.has_room() for one in self.waiting.values())

    async def run(
        self, put: Callable[["Chunk"], None], chunks: AsyncIterable[list[Record]]
    ) -> None:
        """Each chunk waits until the last has `arrived`, and there is room."""
        try:
            async for records in chunks:
                self._room = room = asyncio.get_running_loop().create_future()
                self._is_in_transit = True
                put(Chunk(self, records))
                await self.lane.wait(room)
        except BaseException as error:
            await self._end(error)
            raise

    def arrived(self) -> None:
        self._is_in_transit = False
        self.look_for_room()

    async def _end(self, error: BaseException) -> None:
        self.lane.stop_intake()
        try:
            while self.running and not isinstance(error, asyncio.CancelledError):
                await asyncio.sleep(DRAIN_POLL_SECONDS)
        finally:
            for task in self.running:
                task.cancel()
            for waiting in self.waiting.values():
                waiting.discard()
        if self.running:  # They leave their bookmarks as they end.
            await asyncio.wait(self.running, timeout=CANCEL_GRACE_SECONDS / 4)
        if self._error and isinstance(error, LaneClosed):
            raise self._error


class Chunk(NamedTuple):
    """Records of one partition, in order."""

    feed: Feed
    records: list[Record]


Agent = Callable[[AsyncIterator[Chunk]], Awaitable[None]]


class Inlet:
    """An agent, with the name under which Faust runs it. Its docstring is its help."""

    #: Set by whoever runs the agent. It takes one chunk for each lane, so it never has to wait.
    put: Callable[[Chunk], None]

    def __init__(self, name: str, topic: str, agent: Agent) -> None:
        self.name = name
        self.topic = topic
        self.help = (agent.__doc__ or "").partition("\n")[0]
        self._agent = agent

    async def serve(self, lane: Lane, chunks: AsyncIterable[list[Record]] | None = None) -> None:
        """Give the agent the lane's records, or those that `chunks` releases, until it closes."""
        await Feed(lane).run(self.put, chunks or lane.chunks())

    async def run(self, chunks: AsyncIterator[Chunk]) -> None:
        """If the agent fails, the lane that it was working on starts again, and says why."""
        current: Chunk | None = None

        async def of_open_lanes() -> AsyncIterator[Chunk]:
            nonlocal current
            async for chunk in chunks:
                if not chunk.feed.lane.closing:
                    current = chunk
                    yield chunk
                    current = None
                    chunk.feed.arrived()

        while True:
            try:
                return await self._agent(of_open_lanes())
            except Exception as error:
                if not current:
                    raise
                current.feed.abort(error)
                current = None
