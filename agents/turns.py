"""A semaphore for lanes: waiting for it holds up no rebalance and no stop."""

import asyncio
from collections import deque

from metroline.kafka.lane import Lane, LaneClosed


class Turns:
    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def take(self, lane: Lane) -> None:
        """First come, first served. Raises LaneClosed, with no turn taken."""
        if lane.closing:
            raise LaneClosed
        if self._free:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            await lane.wait(turn)
        except BaseException:
            if turn in self._waiting:
                self._waiting.remove(turn)
            else:
                self.give_back()
            raise

    def give_back(self) -> None:
        if not self._waiting:
            self._free += 1
        elif not (turn := self._waiting.popleft()).done():  # Else its lane passes the turn on.
            turn.set_result(None)
