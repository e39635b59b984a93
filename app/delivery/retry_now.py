"""Wakes the timers of retries and held keys before their time."""

import asyncio
import math
from weakref import WeakSet

from metroline.core import clock

#: The wall clock can be set, and a sleep would not notice.
LONGEST_SLEEP_SECONDS = 10.0


class RetryNow:
    """An operator's wish that all which waits be due now."""

    def __init__(self) -> None:
        #: What was written by then, in milliseconds since 1970, is due.
        self.at = -math.inf
        self._sleepers: WeakSet[asyncio.Future[None]] = WeakSet()

    def now(self) -> None:
        self.at = clock.time() * 1000
        for sleeper in self._sleepers:
            if not sleeper.done():
                sleeper.set_result(None)

    def next(self) -> asyncio.Future[None]:
        self._sleepers.add(sleeper := asyncio.get_running_loop().create_future())
        return sleeper
