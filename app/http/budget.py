"""One bound on the bytes of all replies that are still arriving."""

import asyncio
from collections.abc import Hashable

SHARED_BYTES = 32 << 20
#: A reply of this size never waits.
SMALL_BYTES = 256 << 10
MOST_OVERDRAFTS = 4


class Budget:
    """Once it is spent, one reply of a server may go on, so that they cannot all wait for good."""

    def __init__(self) -> None:
        self.spent = 0
        self.overdrafts: set[Hashable] = set()
        self.changed = asyncio.Event()


class Body:
    """A reply's bytes so far. They count against the budget until the block is left."""

    def __init__(self, budget: Budget, server: Hashable) -> None:
        self.size = 0
        self._budget = budget
        self._server = server
        self._bytes = bytearray()
        self._overdraws = False

    def add(self, piece: bytearray) -> None:
        self._bytes += piece
        self.size += len(piece)
        self._budget.spent += len(piece)

    def whole(self) -> bytes:
        return bytes(self._bytes)

    async def await_room(self) -> None:
        budget = self._budget
        while self.size > SMALL_BYTES and budget.spent > SHARED_BYTES and not self._overdraws:
            if self._server in budget.overdrafts or len(budget.overdrafts) >= MOST_OVERDRAFTS:
                await budget.changed.wait()
            else:
                budget.overdrafts.add(self._server)
                self._overdraws = True

    def __enter__(self) -> "Body":
        return self

    def __exit__(self, *_: object) -> None:
        self._bytes.clear()  # A failure's traceback would keep them.
        self._budget.spent -= self.size
        if self._overdraws:
            self._budget.overdrafts.remove(self._server)
        self._budget.changed.set()
        self._budget.changed.clear()
