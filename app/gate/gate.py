"""One flow's gate: how many of its messages run at once, in which order, and when none may."""

from collections.abc import Sequence

from metroline.core.run_context import Hold
from metroline.gate.delivery_mode import Attempt, DeliveryMode
from metroline.gate.inlet import Chunk
from metroline.gate.lane_queue import LaneQueue
from metroline.gate.scheduler import Scheduler


class Gate:
    def __init__(
        self,
        concurrency: int,
        most_bytes: int,
        burst: int = 0,
        services: Sequence[Hold] = (),
        is_strict: bool = False,
    ) -> None:
        self.pause = Hold()
        self._holds = [self.pause, *services]
        self._live = Scheduler(concurrency, max(burst, concurrency), most_bytes, is_strict)
        self._replays = Scheduler(concurrency, concurrency, most_bytes, is_strict)
        self._schedulers = [self._live, self._replays]
        for hold in self._holds:
            hold.watchers.append(self._open_or_shut)

    @property
    def reason(self) -> str | None:
        """Why nothing starts."""
        return next((hold.reason for hold in self._holds if hold.reason), None)

    @property
    def running(self) -> int:
        return self._live.slots.running + self._replays.slots.running

    @property
    def is_busy(self) -> bool:
        return any(one.slots.running or one.slots.suspended for one in self._schedulers)

    @property
    def has_replays(self) -> bool:
        slots = self._replays.slots
        return bool(self._replays.backlog.records or slots.running or slots.suspended)

    def admit(self, chunk: Chunk, mode: DeliveryMode, start_now: Attempt | None = None) -> None:
        """It does not wait: the chunk's lane does, until there is room.

        `start_now` is an attempt for the first record, which begins even if the gate is shut or
        full. It must begin by suspending itself.
        """
        feed, records = chunk
        scheduler = self._replays if mode.is_replay else self._live
        if not isinstance(queue := feed.waiting.get(self), LaneQueue):
            feed.waiting[self] = queue = LaneQueue(feed, mode, scheduler.backlog)
        scheduler.enqueue(queue, records)
        if start_now:
            scheduler.start_now(queue, start_now)

    def probe(self, only_suspended: bool = False) -> bool:
        """Let one message through although a service is down. False if there is none."""
        self._schedulers.reverse()  # Live records and replays take turns.
        return not self.pause.reason and any(one.probe(only_suspended) for one in self._schedulers)

    def _open_or_shut(self) -> None:
        for scheduler in self._schedulers:
            scheduler.slots.is_open = self.reason is None
            scheduler.slots.is_paused = self.pause.reason is not None
            scheduler.fill_slots()
