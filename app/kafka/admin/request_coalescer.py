"""Makes one question of those that are asked while an earlier one is under way.

A broker answers a connection's requests one by one, and under a quota only one a second. So the
number of questions must not grow with the number of partitions.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class RequestCoalescer(Generic[K, V]):
    def __init__(self, ask: Callable[[set[K]], Awaitable[Mapping[K, V]]]) -> None:
        self._ask = ask
        self._turn = asyncio.Lock()
        #: The question that has not been sent yet. No answer is older than its question.
        self._next: tuple[set[K], asyncio.Task[Mapping[K, V]]] | None = None

    async def ask(self, subjects: Collection[K]) -> dict[K, V]:
        if not subjects:
            return {}
        if not self._next:
            wanted: set[K] = set()
            self._next = (wanted, asyncio.create_task(self._send(wanted)))
            # All who wait for it get its error, but they may have given up.
            self._next[1].add_done_callback(lambda done: done.cancelled() or done.exception())
        self._next[0].update(subjects)
        found = await asyncio.shield(self._next[1])
        return {subject: found[subject] for subject in subjects if subject in found}

    async def _send(self, wanted: set[K]) -> Mapping[K, V]:
        async with self._turn:
            self._next = None
            return await self._ask(wanted)
