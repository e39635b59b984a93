"""Decides which record starts next: by its key, the free slots and the bytes that are running.

A pool of tasks runs the records, since a task for each would cost more than many flows do.
"""

import asyncio
from collections import deque
from operator import attrgetter

from metroline.core.run_context import Bookmark
from metroline.core.waiting import MESSAGES_PER_YIELD
from metroline.gate.batching import Turns, run_batch, take_batch
from metroline.gate.delivery_mode import Attempt, Begun
from metroline.gate.lane_queue import Backlog, LaneQueue
from metroline.gate.suspension import Slot, Slots
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record

#: Records run beyond `concurrency`, up to `burst`, only while all that run are smaller than this.
BURST_BYTES = 8 << 20
#: Beyond `concurrency`, how many messages may be suspended. Each keeps its payload in memory.
MOST_SUSPENDED = 100
_SIZE = attrgetter("size")


class Scheduler:
    def __init__(self, concurrency: int, burst: int, most_bytes: int, is_strict: bool) -> None:
        """With `is_strict`, no new message takes the slot of one that is suspended."""
        self.slots = Slots(self.fill_slots)
        self.backlog = Backlog(most_bytes)
        self._concurrency, self._burst, self._is_strict = concurrency, burst, is_strict
        self._running_bytes = 0
        #: Then every lane takes batches, or those that cannot would get one record to their 512.
        self._is_batching = False
        self._is_fill_planned = False
        #: The queues that may have a record to start. They take turns.
        self._ready: deque[LaneQueue] = deque()
        self._pool: set[asyncio.Task[None]] = set()
        #: Tasks that neither the pool nor a lane keeps. The event loop would let them be collected.
        self._alone: set[asyncio.Task[None]] = set()

    def enqueue(self, queue: LaneQueue, records: list[Record]) -> None:
        queue.add(records)
        self._is_batching |= queue.mode.batch is not None
        self._mark_ready(queue)
        self._grow_pool(1 if queue.mode.order == "partition" else len(records))

    def start_now(self, queue: LaneQueue, attempt: Attempt) -> None:
        """Start the queue's next record though the gate may be shut. It must suspend itself."""
        if (record := queue.keys.take()) is not None:
            queue.started(1, record.size)
            self._run_alone(queue, [(record, attempt)])

    def fill_slots(self) -> None:
        """Suspended messages resume before new ones start, since they hold their keys."""
        slots, self._is_fill_planned = self.slots, False
        while slots.is_open and slots.running < self._concurrency and slots.resume_next():
            pass
        if not slots.resumable and self._may_suspend_more():
            self._grow_pool(self._burst)

    def probe(self, only_suspended: bool) -> bool:
        """Let one message run though the gate is shut. False if there is none.

        One that has not been tried is preferred, as those that have failed may be the cause.
        """
        slots = self.slots
        if slots.running >= self._concurrency:
            return False
        # A message whose offset has moved is no longer safe in Kafka, so no more of those begin.
        is_at_risk = bool(slots.resumable) and slots.resumable[0].queue.mode.outlives_lane
        may_begin = self._may_suspend_more() and self._taken_slots() < self._concurrency
        if may_begin and not (only_suspended or is_at_risk) and (taken := self._take()):
            queue, record = taken
            queue.started(1, record.size)
            self._run_alone(queue, [(record, queue.mode.attempt)])
            return True
        return slots.resume_next()

    def _may_suspend_more(self) -> bool:
        return self.slots.suspended < self._concurrency + MOST_SUSPENDED

    def _taken_slots(self) -> int:
        return self.slots.running + (self.slots.suspended if self._is_strict else 0)

    def _free_slots(self) -> int:
        if not self.slots.is_open or self.slots.resumable:
            return 0
        most = self._burst if self._running_bytes < BURST_BYTES else self._concurrency
        return most - self._taken_slots()

    def _mark_ready(self, queue: LaneQueue) -> None:
        if not queue.is_ready and not queue.lane.closing:
            queue.is_ready = True
            self._ready.append(queue)

    def _take(self) -> tuple[LaneQueue, Record] | None:
        ready = self._ready
        while ready:
            queue = ready[0]
            if not queue.lane.closing and (record := queue.keys.take()) is not None:
                ready.rotate(-1)
                return queue, record
            ready.popleft().is_ready = False
            queue.feed.look_for_room()
        return None

    def _grow_pool(self, count: int) -> None:
        spare = self._burst + self.slots.suspended - len(self._pool)
        if self._is_batching:  # Each task that finds more work starts the next.
            count = 1
        for _ in range(min(count, spare) if self.slots.is_open and self._ready else 0):
            self._pool.add(asyncio.create_task(self._work()))

    def _plan_fill(self) -> None:
        if not self._is_fill_planned:
            self._is_fill_planned = True
            asyncio.get_running_loop().call_soon(self.fill_slots)

    async def _work(self) -> None:
        """One task of the pool. It ends when nothing more may start."""
        task, slots, count = asyncio.current_task(), self.slots, 0
        assert task
        try:
            while (free := self._free_slots()) > 0 and (taken := self._take()):
                queue, record = taken
                records = take_batch(queue, record, free) if self._is_batching else [record]
                if self._is_batching and (queue.keys.may_have_more or len(self._ready) > 1):
                    self._grow_pool(1)
                size = sum(map(_SIZE, records))
                self._running_bytes += size
                slots.running += len(records)
                queue.started(len(records), size)
                if not queue.mode.outlives_lane:
                    queue.feed.running.add(task)
                try:
                    await self._run(queue, records, [(record, queue.mode.attempt)])
                finally:
                    queue.feed.running.discard(task)
                    self._running_bytes -= size
                    slots.running -= len(records)
                if (count := count + len(records)) >= MESSAGES_PER_YIELD:
                    count = 0
                    await asyncio.sleep(0)
        except asyncio.CancelledError:
            self._plan_fill()  # Its lane has cut it off, which must not cost other lanes a task.
            raise
        finally:
            self._pool.remove(task)
        if slots.resumable:
            self.fill_slots()

    def _run_alone(self, queue: LaneQueue, turns: Turns) -> None:
        """In a task outside the pool."""
        size = sum([record.size for record, _ in turns])

        def end(task: asyncio.Task[None]) -> None:
            self._alone.discard(task)
            queue.feed.running.discard(task)
            self._running_bytes -= size
            self.slots.running -= 1
            self._plan_fill()

        self._running_bytes += size
        self.slots.running += 1
        task = asyncio.create_task(self._run(queue, [], turns))
        (self._alone if queue.mode.outlives_lane else queue.feed.running).add(task)
        task.add_done_callback(end)

    async def _run(self, queue: LaneQueue, batch: list[Record], turns: Turns) -> None:
        """The batch if it has several records, and otherwise the turns."""
        try:
            if len(batch) > 1:
                await run_batch(queue, batch, self._run_alone)
            else:
                for turn, (record, attempt) in enumerate(turns):
                    lane, slot = queue.lane, Slot(self.slots, queue)
                    if lane.bookmarks.marks:
                        slot.bookmark = lane.bookmarks.of(record)
                    try:
                        if not await attempt(lane, record, slot):
                            lane.finish(record.offset)
                    except BaseException:
                        _keep_places(lane, turns[turn:], slot.bookmark)
                        raise
                queue.keys.done(record)
        except Exception as error:  # noqa: BLE001 - The lane ends with it.
            queue.feed.abort(error)
        if not queue.is_ready:
            self._mark_ready(queue)


def _keep_places(lane: Lane, turns: Turns, bookmark: Bookmark | None) -> None:
    """Of the first, which was cut off and has left that bookmark, and of those behind it."""
    for record, attempt in turns:
        if bookmark := bookmark or (attempt.bookmark() if isinstance(attempt, Begun) else None):
            lane.bookmarks.put(record, bookmark)
        bookmark = None
