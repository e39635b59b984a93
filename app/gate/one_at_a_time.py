"""A fair lock for messages that have passed a gate. One that waits for it gives up its slot."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from metroline.core.run_context import RunContext

T = TypeVar("T")


class OneAtATime:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._users = 0

    async def run(self, work: Callable[[], Awaitable[T]], context: RunContext) -> T:
        has_it = False

        async def acquire() -> None:
            nonlocal has_it
            has_it = await self._lock.acquire()

        self._users += 1
        try:
            await (context.suspend(acquire()) if self._users > 1 else acquire())
            return await work()
        finally:
            self._users -= 1
            if has_it:
                self._lock.release()
