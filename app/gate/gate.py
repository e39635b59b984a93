"""One flow's gate: how many of its messages run at once, in which order, and when none may."""

from collections.abc import Sequence

from metroline.core.run_context import Hold
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.inlet import Chunk
from metroline.gate.scheduler import LaneQueue, Runners


class Gate:
    def __init__(
        self, concurrency: int, most_bytes: int, burst: int = 0, services: Sequence[Hold] = ()
    ) -> None:
        self.pause = Hold()
        self._holds = [self.pause, *services]
        self._live = Runners(concurrency, max(burst, concurrency), most_bytes)
        self._replays = Runners(concurrency, concurrency, most_bytes)
        self._probing = [self._live, self._replays]
        for hold in self._holds:
            hold.watchers.append(self._open_or_shut)

    @property
    def reason(self) -> str | None:
        """Why nothing starts."""
        return next((hold.reason for hold in self._holds if hold.reason), None)

    @property
    def running(self) -> int:
        return self._live.running + self._replays.running

    def admit(self, chunk: Chunk, way: DeliveryMode) -> None:
        """It does not wait: the chunk's lane does, until there is room."""
        feed, records = chunk
        if not isinstance(queue := feed.waiting.get(self), LaneQueue):
            runners = self._replays if way.is_replay else self._live
            feed.waiting[self] = queue = LaneQueue(feed, way, runners)
        queue.add(records)

    def probe(self, must_have_begun: bool = False) -> bool:
        """Let one message through although a service is down. False if there is none."""
        self._probing.reverse()
        return not self.pause.reason and any(one.probe(must_have_begun) for one in self._probing)

    def _open_or_shut(self) -> None:
        for runners in self._probing:
            runners.is_open, runners.is_paused = self.reason is None, bool(self.pause.reason)
            runners.refill()
