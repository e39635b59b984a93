"""What one flow has done on this worker. Plain numbers, since they change with every message."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

BOUNDS_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0)


class Histogram:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        #: For each bound, and for what is beyond the last.
        self.counts = [0] * (len(BOUNDS_SECONDS) + 1)
        self.total = 0.0

    def observe(self, seconds: float, times: int = 1) -> None:
        self.counts[bisect_left(BOUNDS_SECONDS, seconds)] += times
        self.total += seconds * times


@dataclass(slots=True)
class StepStats:
    #: With those that have failed.
    runs: int = 0
    #: By its `when`.
    skipped: int = 0
    failures: int = 0
    #: Of all runs, added up.
    seconds: float = 0.0

    def ran(self, since: float, times: int = 1, side_by_side: bool = False) -> float:
        """Gives the time now."""
        now = perf_counter()
        self.runs += times
        self.seconds += (now - since) * times if side_by_side else now - since
        return now


class LastFailure(NamedTuple):
    #: In seconds since 1970.
    at: float
    type: str
    text: str
    #: How many messages had been handled by then.
    handled: int


@dataclass(slots=True)
class Stats:
    #: Runs of the flow, by how they ended.
    outcomes: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    durations: Histogram = field(default_factory=Histogram)
    #: How long after their due time retries have started.
    lateness: Histogram = field(default_factory=Histogram)
    #: Parts of splits whose steps have ended well.
    parts: int = 0
    #: Messages and parts that a `stop` has ended.
    stops: int = 0
    last_failure: LastFailure | None = None
