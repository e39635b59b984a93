"""Spaces calls evenly. Its rate can change while they wait, which no limiter library allows."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from metroline.core import clock
from metroline.core.waiting import wait_at_most

#: What may be made up for after a late wake-up.
SLACK_SECONDS = 0.05


class RateLimiter:
    """A call costs a token. Tokens grow only at the rate that is granted, while it is."""

    def __init__(self, rate: float = 0.0) -> None:
        self.taken = self.waiting = 0
        #: The last call that waited has left without its turn, as when its partition moved.
        self.is_deserted = False
        self.wanted = asyncio.Event()
        self._rate = rate
        self._until = math.inf
        self._tokens, self._counted_at = 1.0, clock.monotonic()
        self._queue = asyncio.Lock()
        self._granted = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return self._count() >= 1 and not self.waiting

    def grant(self, rate: float, until: float) -> None:
        self._count()
        self._rate, self._until = rate, until
        self._granted.set()

    def take_at_once(self) -> bool:
        """Also past calls that wait, if enough is left for them. Or a queue would never end."""
        return self._take(spare=self.waiting)

    async def take(
        self,
        prepare: Callable[[], Awaitable[object]] | None = None,
        is_off: Callable[[], bool] = lambda: False,
    ) -> bool:
        """False, at no cost, if the call `is_off` by then.

        Calls that waited for `prepare` after their turns would leave together.
        """
        self.waiting += 1
        self.is_deserted = has_one = False
        self.wanted.set()
        try:
            async with self._queue:
                while self._count() < 1 and not is_off():
                    self._granted.clear()
                    is_growing = self._rate and clock.monotonic() < self._until
                    seconds = max((1 - self._tokens) / self._rate, 0.001) if is_growing else None
                    await wait_at_most(seconds, self._granted.wait())
                if is_off():
                    return False
                if prepare:
                    await prepare()
                has_one = self._take()
                return True
        finally:
            self.waiting -= 1
            self.is_deserted = not (has_one or self.waiting)

    def _take(self, spare: int = 0) -> bool:
        if has_one := self._count() >= 1 + spare:
            self._tokens -= 1
            self.taken += 1
            self.is_deserted = False
            self.wanted.set()
        return has_one

    def _count(self) -> float:
        now = clock.monotonic()
        grown = max(min(now, self._until) - self._counted_at, 0) * self._rate
        self._tokens = min(self._tokens + grown, 1 + self._rate * SLACK_SECONDS)
        self._counted_at = now
        return self._tokens
