"""Scanning a store on the event loop, with pauses that leave most of its time to the flows."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from metroline.core import clock
from metroline.tables.storage.state_store import Item, StateStore, end_of

TURN_SECONDS = 0.004
#: The share of a core that a scan may use in a busy worker. A search scans two tables at once.
SHARE = 0.08


class OutOfTime(Exception):
    pass


class CpuBudget:
    def __init__(self, seconds: float) -> None:
        self._deadline = clock.monotonic() + seconds
        self._turn_began = time.thread_time()

    async def rest_if_due(self) -> None:
        """Raises OutOfTime."""
        if (used := time.thread_time() - self._turn_began) >= TURN_SECONDS:
            await self._rest(used)

    async def _rest(self, used: float) -> None:
        before = time.process_time()
        await asyncio.sleep(TURN_SECONDS / 4)
        if time.process_time() - before > TURN_SECONDS / 8:  # The worker has other work.
            await asyncio.sleep(min(used, 2 * TURN_SECONDS) * (1 / SHARE - 1))
        if clock.monotonic() > self._deadline:
            raise OutOfTime
        self._turn_began = time.thread_time()

    async def scan(
        self, store: Callable[[], StateStore], prefix: bytes, holding: bytes = b""
    ) -> AsyncIterator[Item]:
        """The items whose values contain `holding`. The store may be closed during a pause."""
        start, end, is_done = prefix, end_of(prefix), False
        while not is_done:
            found, until = list[Item](), clock.monotonic() + TURN_SECONDS / 2
            for key, value in store().items(start, end):
                if holding in value:
                    found.append((key, value))
                if clock.monotonic() > until:
                    start = key + b"\0"
                    break
            else:
                is_done = True
            for item in found:
                yield item
                await self.rest_if_due()
            await self.rest_if_due()
