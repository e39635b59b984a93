"""A running message's slot, which it gives up while it waits for a service or a retry.

A suspended message keeps its key's place, so nothing of that key overtakes it.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from metroline.core import clock
from metroline.core.errors import Interrupted
from metroline.core.run_context import RunContext
from metroline.gate.lane_queue import LaneQueue
from metroline.kafka.lane import LaneClosed

T = TypeVar("T")
#: Work that ends so soon after its lane has closed needs no bookmark.
FINISH_SECONDS = 0.25


class Slots:
    """How many of one scheduler's messages are running, and which are suspended."""

    def __init__(self, fill: Callable[[], None]) -> None:
        self.is_open, self.is_paused = True, False
        self.running = self.suspended = 0
        #: The suspended messages that wait only for a slot, oldest first.
        self.resumable: deque[Slot] = deque()
        #: Has the scheduler give out the slots that are free.
        self.fill = fill

    def resume_next(self) -> bool:
        if not self.resumable:
            return False
        self.running += 1
        self.resumable.popleft().resume()
        return True


class Slot(RunContext):
    """Its waits raise LaneClosed if its partition is given up, or what `interrupt` was given."""

    is_scheduled = True
    _interruption: Interrupted | None = None
    _wake_up: asyncio.Future[None] | None = None
    _is_suspended = False
    _ends_at: float | None = None
    _parts: frozenset["_PartSlot"] = frozenset()
    _turn: asyncio.Lock | None = None

    def __init__(self, slots: Slots, queue: LaneQueue) -> None:
        self._slots = slots
        self.queue = queue

    @property
    def is_paused(self) -> bool:
        return self._slots.is_paused and not self.queue.mode.outlives_lane

    @property
    def backlog(self) -> int:
        return self.queue.backlog.records + self.queue.mode.held()

    @contextmanager
    def for_part(self) -> Iterator[RunContext]:
        self._turn = self._turn or asyncio.Lock()
        part = _PartSlot(self, self._turn)
        part.awaited, part._interruption = self.awaited, self._interruption
        self._parts |= {part}
        try:
            yield part
        finally:
            self._parts -= {part}

    def raise_if_ended(self) -> None:
        self._raise_if_interrupted()
        if self.queue.lane.closing and not self.queue.mode.outlives_lane:
            self._ends_at = self._ends_at or clock.monotonic() + FINISH_SECONDS
            if clock.monotonic() >= self._ends_at:
                raise LaneClosed

    async def wait(self, work: Coroutine[Any, Any, T]) -> T:
        task, ended = asyncio.create_task(work), asyncio.Future[None]()
        task.add_done_callback(lambda _: _wake(ended))
        try:
            await self._until(ended)
        except BaseException:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)  # Its result no longer matters.
            raise
        return task.result()

    async def suspend(self, work: Coroutine[Any, Any, object] | None = None) -> None:
        slots, self._is_suspended = self._slots, True
        slots.running -= 1
        slots.suspended += 1
        try:
            if work:
                slots.fill()
                await self.wait(work)
            self._wake_up = resumed = asyncio.Future[None]()
            slots.resumable.append(self)
            slots.fill()
            await self._until(resumed)
        finally:
            if self._is_suspended:  # It was cut off, and ends as a running message does.
                slots.running += 1
                self.resume()
                if self in slots.resumable:
                    slots.resumable.remove(self)

    def resume(self) -> None:
        self._is_suspended = False
        self._slots.suspended -= 1
        _wake(self._wake_up)

    async def wait_until_open(self) -> None:
        if not self._slots.is_open:
            await self.suspend()

    def interrupt(self, reason: Interrupted | None) -> None:
        self._interruption = reason
        for part in self._parts:
            part.interrupt(reason)
        if reason and self._wake_up and not self._wake_up.done():
            self._interruption = None
            self._wake_up.set_exception(reason)

    async def _until(self, wake_up: asyncio.Future[None]) -> None:
        """The one place where a message waits, so that all that can end a wait is here."""
        self._wake_up, queue = wake_up, self.queue
        try:
            if not self._interruption:
                with self.uncounted():
                    await (wake_up if queue.mode.outlives_lane else queue.lane.wait(wake_up))
        finally:
            self._wake_up = None
        self._raise_if_interrupted()

    def _raise_if_interrupted(self) -> None:
        if reason := self._interruption:
            self._interruption = None
            raise reason


class _PartSlot(Slot):
    """Parts share the slot of their message, which is suspended for as long as one of them is."""

    def __init__(self, whole: Slot, turn: asyncio.Lock) -> None:
        super().__init__(whole._slots, whole.queue)
        self._whole, self._its_turn = whole, turn

    async def suspend(self, work: Coroutine[Any, Any, object] | None = None) -> None:
        async def in_turn() -> None:
            async with self._its_turn:
                await self._whole.suspend(work)

        try:
            await self.wait(in_turn())
        finally:
            if work:
                work.close()  # It has not begun if the wait ended before its turn.


def _wake(future: asyncio.Future[None] | None) -> None:
    if future and not future.done():
        future.set_result(None)
