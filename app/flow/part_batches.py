"""The batches in which the parts of one split step run, be they of one message or of several."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from metroline.flow.batch import GROUP_MESSAGES, Batch, Messages, Order, Remainder
from metroline.flow.batch_plan import plan_for_parts
from metroline.flow.stages import Stage
from metroline.gate.batching import PIPELINE_BYTES
from metroline.message import Message

#: Thousands of messages can run at once. If each made its batch, the event loop would stand still.
MOST_IN_BATCHES = 4096

#: What makes a part, and its index.
PlannedPart = tuple[Callable[[int], Message], int]


class PartBatches:
    def __init__(self, steps: Sequence[Stage]) -> None:
        self._plan = plan_for_parts(steps)
        self._taken = 0
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @property
    def are_possible(self) -> bool:
        return bool(self._plan)

    async def run(
        self, parts: Sequence[PlannedPart], order: Order
    ) -> tuple[int, dict[int, Remainder | None]]:
        """Gives how many of the first ones it has taken, and those of them that have left it."""
        batch, made, size = Batch(self._plan, True, order), 0, 0

        def group(start: int) -> Messages:
            nonlocal made, size
            messages: Messages = {}
            if size < PIPELINE_BYTES and not batch.left:
                for at, (make, index) in enumerate(parts[start : start + GROUP_MESSAGES], start):
                    made += 1
                    try:
                        messages[at] = part = make(index)
                    except Exception:  # noqa: BLE001 - It raises again alone, where it gets its place.
                        batch.leave_out(at)
                        break
                    if (size := size + len(part.raw_value or b"")) >= PIPELINE_BYTES:
                        break
            return messages

        async with self._room_for(len(parts)):
            await batch.run(map(group, range(0, len(parts), GROUP_MESSAGES)))
        return made, batch.left

    @asynccontextmanager
    async def _room_for(self, count: int) -> AsyncIterator[None]:
        async with self._queue:
            while self._taken >= MOST_IN_BATCHES:
                self._freed.clear()
                await self._freed.wait()
        self._taken += count
        try:
            yield
        finally:
            self._taken -= count
            self._freed.set()
