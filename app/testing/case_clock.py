"""A case's time, which passes only when the case says so, and what is due in it."""

import heapq
from collections.abc import Callable
from itertools import count

Event = Callable[[], object]

#: 2030-01-01, so that ids are the same in every run.
START = 1_893_456_000_000


class CaseClock:
    def __init__(self) -> None:
        #: In milliseconds since 1970.
        self.now = START
        self._events: list[tuple[int, int, Event]] = []
        self._serials = count()

    def at(self, time: int, event: Event) -> None:
        """Events of one time keep the order in which they were planned."""
        heapq.heappush(self._events, (time, next(self._serials), event))

    def soon(self, event: Event) -> None:
        self.at(self.now, event)

    def after(self, seconds: float, event: Event) -> None:
        self.at(self.now + round(seconds * 1000), event)

    @property
    def next_due(self) -> int | None:
        return self._events[0][0] if self._events else None

    def take_due(self) -> Event | None:
        is_due = self._events and self._events[0][0] <= self.now
        return heapq.heappop(self._events)[2] if is_due else None
