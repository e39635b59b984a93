"""The tasks that run a gate's records. One task for each would cost more than many flows do."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar

from metroline.core.run_context import current_turn, time_limit, uncounted
from metroline.gate.delivery_mode import Attempt, DeliveryMode
from metroline.gate.inlet import Feed
from metroline.gate.key_queues import KeyQueues
from metroline.kafka.records import Record

T = TypeVar("T")

#: A lane gets its next chunk when fewer than this have not been looked at.
FRESH_RECORDS = 512
#: What may wait of one lane even when the flow's limit has been reached by others.
LANE_BYTES = 256 << 10
#: What may run beyond `concurrency`, up to `burst`.
BURST_BYTES = 8 << 20
#: What a way that can run records together is given at once.
BATCH_RECORDS = 512
BATCH_BYTES = 256 << 10
#: A flow that never waits must still let others run.
RECORDS_PER_TURN = 16
#: Beyond `concurrency`, the messages that have begun and stand aside.
MOST_ASIDE = 100
_SIZE = attrgetter("size")


class LaneQueue:
    """What waits at one gate of one lane."""

    def __init__(self, feed: Feed, way: DeliveryMode, runners: "Runners") -> None:
        self.feed, self.lane, self.way = feed, feed.lane, way
        self.keys = KeyQueues(way.order)
        self.bytes = 0
        self.has_turn = False
        self._runners = runners
        runners.is_batching |= way.together is not None

    def add(self, records: list[Record]) -> None:
        size = sum([record.size for record in records])
        self.keys.fresh.extend(records)
        self.bytes += size
        self._runners.waiting_bytes += size
        self._runners.offer(self)
        self._runners.start(1 if self.way.order == "partition" else len(records))

    def has_room(self) -> bool:
        if self.bytes < LANE_BYTES:
            return self.way.is_replay or len(self.keys.fresh) < FRESH_RECORDS
        is_needed = self.way.is_replay or not self.keys.fresh
        return is_needed and self._runners.waiting_bytes < self._runners.most_bytes

    def discard(self) -> None:
        self._runners.waiting_bytes -= self.bytes
        self.bytes = 0
        self._runners.withdraw(self)


@dataclass(eq=False)
class _Ticket:
    """Of a message that has stood aside, and waits to go on."""

    is_detached: bool
    called: asyncio.Future[None] = field(default_factory=asyncio.Future)
    is_running: bool = False


class Runners:
    def __init__(self, concurrency: int, burst: int, most_bytes: int) -> None:
        self.is_open, self.is_paused = True, False
        #: Then each lane's turn is a batch, also where its records run one by one.
        self.is_batching = False
        self.most_bytes = most_bytes
        self.running = self.waiting_bytes = self._running_bytes = self._aside = 0
        self._concurrency = concurrency
        self._burst = burst
        self._is_refilling = False
        #: The queues that may have a record to start. They take turns.
        self._turns: deque[LaneQueue] = deque()
        self._tickets: deque[_Ticket] = deque()
        self._tasks: set[asyncio.Task[None]] = set()

    def offer(self, queue: LaneQueue) -> None:
        if not queue.has_turn and not queue.lane.closing:
            queue.has_turn = True
            self._turns.append(queue)

    def withdraw(self, queue: LaneQueue) -> None:
        if queue.has_turn:
            queue.has_turn = False
            self._turns.remove(queue)

    def start(self, count: int) -> None:
        spare = self._burst + self._aside - len(self._tasks)
        if self.is_batching:  # Each that finds work starts the next.
            count = 1
        for _ in range(min(count, spare) if self.is_open and self._turns else 0):
            self._tasks.add(asyncio.create_task(self._run()))

    def refill(self) -> None:
        """Those that have begun go first."""
        self._is_refilling = False
        while self.is_open and self.running < self._concurrency and self._call_a_ticket():
            pass
        if not self._tickets and self._aside < self._concurrency + MOST_ASIDE:
            self.start(self._burst)

    def probe(self, must_have_begun: bool) -> bool:
        """By preference one that has not been tried: the others may be the cause."""
        if must_have_begun:
            return self.running < self._concurrency and self._call_a_ticket()
        has_any = bool(self._tickets or self._turns) and self.running < self._concurrency
        if has_any:
            self._tasks.add(asyncio.create_task(self._run(is_probe=True)))
        return has_any

    def _call_a_ticket(self) -> bool:
        while self._tickets:
            if not (ticket := self._tickets.popleft()).called.done():
                ticket.called.set_result(None)
                ticket.is_running = True
                self.running += 1
                return True
        return False

    def _take(self) -> tuple[LaneQueue, Record] | None:
        turns = self._turns
        while turns:
            queue = turns[0]
            if not queue.lane.closing and (record := queue.keys.take()) is not None:
                turns.rotate(-1)
                return queue, record
            turns.popleft().has_turn = False
            queue.feed.look_for_room()
        return None

    def _take_a_probe(self) -> tuple[LaneQueue, Record] | None:
        if self.running >= self._concurrency:
            return None
        # A detached message that has begun is no longer safe in Kafka, so they are kept few.
        is_enough = self._aside >= self._concurrency + MOST_ASIDE or (
            self._tickets and self._tickets[0].is_detached
        )
        if is_enough or not (taken := self._take()):
            self._call_a_ticket()
            return None
        return taken

    def _room(self) -> int:
        if not self.is_open or self._tickets:
            return 0
        most = self._burst if self._running_bytes < BURST_BYTES else self._concurrency
        return most - self.running

    async def _run(self, is_probe: bool = False) -> None:
        task, count, turn = asyncio.current_task(), 0, _Turn(self)
        assert task
        current_turn.set(turn)
        time_limit.set(None)
        try:
            taken = self._take_a_probe() if is_probe else None
            while taken or ((room := self._room()) > 0 and (taken := self._take())):
                (queue, record), taken, is_alone, is_probe = taken, None, is_probe, False
                feed, way, records = queue.feed, queue.way, [record]
                if self.is_batching and not is_alone:
                    queue.keys.take_more(records, min(room, BATCH_RECORDS), BATCH_BYTES)
                    if queue.keys.may_have_more or len(self._turns) > 1:
                        self.start(1)
                size = sum(map(_SIZE, records))
                turn.queue = queue
                queue.bytes -= size
                self.waiting_bytes -= size
                self._running_bytes += size
                self.running += len(records)
                if way.is_replay or len(queue.keys.fresh) < FRESH_RECORDS:
                    feed.look_for_room()
                if not way.is_detached:
                    feed.running.add(task)
                try:
                    if len(records) == 1:
                        await self._attempt(queue, record, way.attempt)
                    else:
                        await self._attempt_all(queue, records)
                finally:
                    feed.running.discard(task)
                    self._running_bytes -= size
                    self.running -= len(records)
                if (count := count + len(records)) >= RECORDS_PER_TURN:
                    count = 0
                    await asyncio.sleep(0)
        except asyncio.CancelledError:
            # Its lane has cut it off, which must not cost the other lanes a runner.
            asyncio.get_running_loop().call_soon(self.refill)
            raise
        finally:
            self._tasks.remove(task)
        if self._tickets:
            self.refill()

    async def _attempt(self, queue: LaneQueue, record: Record, attempt: Attempt) -> None:
        try:
            is_kept = await attempt(queue.lane, record)
        except Exception as error:  # noqa: BLE001 - The lane ends with it.
            queue.feed.abort(error)
        else:
            if not is_kept:
                queue.lane.finish(record.offset)
            queue.keys.done(record)
            if not queue.has_turn:
                self.offer(queue)

    async def _attempt_all(self, queue: LaneQueue, records: list[Record]) -> None:
        way = queue.way
        try:
            if way.together:
                left = await way.together(queue.lane, records)
            else:
                left = dict.fromkeys(range(len(records)), way.attempt)
        except Exception as error:  # noqa: BLE001 - The lane ends with it.
            queue.feed.abort(error)
            return
        for index in sorted(left):
            self._set_apart(queue, records[index], left[index])
        if left:
            records = [record for index, record in enumerate(records) if index not in left]
        queue.lane.finish_all(records)
        queue.keys.done_all(records)
        self.offer(queue)

    def _set_apart(self, queue: LaneQueue, record: Record, attempt: Attempt) -> None:
        """In a task of its own, it can wait for as long as it must."""

        async def run() -> None:
            current_turn.set(turn := _Turn(self))
            turn.queue = queue
            await self._attempt(queue, record, attempt)

        def end(task: asyncio.Task[None]) -> None:
            queue.feed.running.discard(task)
            self._running_bytes -= record.size
            self.running -= 1
            if not self._is_refilling:
                self._is_refilling = True
                task.get_loop().call_soon(self.refill)

        self._running_bytes += record.size
        self.running += 1
        queue.feed.running.add(task := asyncio.create_task(run()))
        task.add_done_callback(end)

    async def stand_aside(self, turn: "_Turn", work: Coroutine[Any, Any, None] | None) -> None:
        ticket = _Ticket(turn.queue.way.is_detached)
        self.running -= 1
        self._aside += 1
        try:
            if work:
                self.refill()
                await turn.wait(work)
            self._tickets.append(ticket)
            self.refill()
            await (ticket.called if ticket.is_detached else turn.queue.lane.wait(ticket.called))
        finally:
            self._aside -= 1
            if not ticket.is_running:
                self.running += 1
                if ticket in self._tickets:
                    self._tickets.remove(ticket)


class _Turn:
    queue: LaneQueue
    message_id = ""
    is_last_attempt = False

    def __init__(self, runners: Runners) -> None:
        self._runners = runners

    @property
    def is_paused(self) -> bool:
        return self._runners.is_paused and not self.queue.way.is_detached

    async def wait(self, work: Coroutine[Any, Any, T]) -> T:
        with uncounted():
            queue = self.queue
            return await (work if queue.way.is_detached else queue.lane.unless_closed(work))

    async def stand_aside(self, work: Coroutine[Any, Any, None] | None = None) -> None:
        with uncounted():
            await self._runners.stand_aside(self, work)

    async def wait_while_shut(self) -> None:
        if not self._runners.is_open:
            await self.stand_aside()
