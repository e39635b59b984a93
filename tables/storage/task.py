"""Applies the commands of one partition of a table, a transaction at a time, for one lane."""

import asyncio
import logging
import math
from bisect import bisect_left
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

from metroline.core import clock, logs
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record, require_unpacked
from metroline.tables.storage.changelog import Changelog
from metroline.tables.storage.checkpoint import CHECKPOINT, Checkpoint
from metroline.tables.storage.transaction import Rules, Transaction
from metroline.tables.storage.writer import Refused

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
#: The event loop's timers count no finer.
TIMER_SECONDS = 0.001
#: Between transactions under load, since each has a fixed cost.
INTERVAL_SECONDS = 0.1
#: After so many commands, the slower their transaction was, the longer the next ones gather. A put
#: and its get that meet in one transaction reach neither the changelog nor the disk.
BUSY_COMMANDS = 100
BUSY_SECONDS = 1.0
#: Transactions that a quiet partition may commit without that wait.
BURST = 3
#: A submitted change waits so long for each other one that is expected, to share its transaction.
#: That is counted from the start of the last transaction, so on a quiet partition none waits.
SECONDS_PER_SUBMITTER = 0.002
MOST_COMMANDS = 2000
MOST_BYTES = 3 << 19

T = TypeVar("T")

_rarely = logs.Rarely(log)


class TableTask:
    def __init__(
        self,
        lane: Lane,
        changelog: Changelog,
        rules: Callable[[Transaction], Rules],
        checkpoint: Checkpoint,
    ) -> None:
        self._lane = lane
        self._changelog = changelog
        self._rules = rules
        self._checkpoint = checkpoint
        self._hints: dict[str, bytes] = {}
        self._commands: list[Record] = []
        self._bytes = 0
        self._arrival: asyncio.Future[None] | None = None
        self._filled: asyncio.Future[None] | None = None
        self._on_room: Callable[[], None] = lambda: None
        #: Milliseconds since 1970, by which all commands that had been written have been applied.
        self.caught_up_at = 0
        self._end: tuple[int, int] | None = None
        self.store = changelog.store
        #: Changes that come from this worker itself, and not as commands. Each has its waiter.
        self._local: list[tuple[Callable[[Any], Any], asyncio.Future[Any]]] = []
        #: How many may soon submit a change, including those that have.
        self.submitters: Callable[[], int] = int
        #: Is given the rules of each transaction that has been committed.
        self.on_commit: Callable[[Any], None] = lambda rules: None
        #: By the monotonic clock. The broker took it, so there was no other owner at that time.
        self.last_commit_began = -math.inf
        self._last_commit_seconds = 0.0

    def submit(self, change: Callable[[Any], T]) -> asyncio.Future[T]:
        """The change is given the rules of the next transaction. It waits for no commands."""
        committed: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._local.append((change, committed))
        if len(self._local) == 1 or len(self._local) >= self.submitters():
            for waiter in (self._arrival, self._filled):
                if waiter and not waiter.done():
                    waiter.set_result(None)
        return committed

    async def drain(self, work: asyncio.Future[None]) -> None:
        """Once the lane is closing: commit what is submitted, until that work has ended."""
        self._commands.clear()
        while not work.done():
            if self._local:
                await self._commit_a_batch()
            else:
                self._arrival = asyncio.get_running_loop().create_future()
                await asyncio.wait([work, self._arrival], return_when=asyncio.FIRST_COMPLETED)

    def add(self, commands: list[Record], on_room: Callable[[], None]) -> None:
        self._commands += commands
        self._bytes += sum([command.size for command in commands])
        self._on_room = on_room
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
        if self._filled and not self._filled.done() and not self.has_room(1):
            self._filled.set_result(None)

    def has_room(self, batches: int = 2) -> bool:
        """The next batch gathers while one is being committed."""
        return len(self._commands) < batches * MOST_COMMANDS and self._bytes < batches * MOST_BYTES

    def discard(self) -> None:
        """Nothing is counted outside this task."""

    def note_end(self, offset: int, at: int) -> None:
        """The commands ended at this offset at that time. Silence could also be an outage."""
        self._end = self._end or (offset, at)

    async def serve(self) -> None:
        """Apply commands until the lane closes, or the changelog cannot be written."""
        due, has_more = 0.0, False
        while True:
            if not (has_more or self._commands or self._local):
                self._arrival = asyncio.get_running_loop().create_future()
                await self._lane.sleep(TICK_SECONDS, until=self._arrival)
            await self._lane.sleep(0)  # What is ready on the event loop joins this transaction.
            while not has_more and (seconds := self._gathers_until(due) - clock.monotonic()) > 0:
                self._filled = asyncio.get_running_loop().create_future()
                await self._lane.sleep(max(seconds, TIMER_SECONDS), until=self._filled)
            began, count = clock.monotonic(), len(self._commands)
            if count:
                due = min(began, max(due, began - BURST * INTERVAL_SECONDS)) + INTERVAL_SECONDS
            self._changelog.refusals.forget_the_old()
            has_more = await self._commit_a_batch()
            if count >= BUSY_COMMANDS:
                due = max(due, began + min(4 * (clock.monotonic() - began), BUSY_SECONDS))

    def _gathers_until(self, commands_due: float) -> float:
        """Slow transactions are the sign of a busy worker or broker, which fewer would relieve."""
        if not self.has_room(1):
            return 0.0
        if not self._local:
            return commands_due if self._commands else 0.0
        if len(self._local) >= (submitters := self.submitters()):
            return 0.0
        expected = submitters * SECONDS_PER_SUBMITTER
        return self.last_commit_began + min(
            expected, 4 * self._last_commit_seconds, INTERVAL_SECONDS
        )

    def _finish_the_applied(self) -> None:
        count = bisect_left(self._commands, self._checkpoint.next_offset, key=attrgetter("offset"))
        for command in self._commands[:count]:
            self._lane.finish(command.offset)
            self._bytes -= command.size
        del self._commands[:count]
        self._on_room()

    async def _commit_a_batch(self) -> bool:
        """Return whether there is more to do at once."""
        checkpoint, changelog = self._checkpoint, self._changelog
        transaction = Transaction(
            changelog.store, changelog.refusals, checkpoint.last_number, self._hints
        )
        rules = self._rules(transaction)
        if self._end and self._lane.offsets.safe >= self._end[0]:
            self.caught_up_at, self._end = self._end[1], None
        # Until the partition has caught up, its time is that of its last command.
        now = max(checkpoint.timestamp, self.caught_up_at)
        has_more = rules.tick(min(now, clock.time_ns() // 1_000_000))
        applied, results = 0, list[Any]()
        for change, _ in self._local:
            if results and transaction.is_filled():
                break
            results.append(change(rules))
        for command in self._commands[:MOST_COMMANDS]:
            if not rules.takes_commands or (applied and transaction.is_filled()):
                break
            if command.value is None:
                if applied:
                    break  # Those before it are committed first.
                require_unpacked(command)
            rules.apply(command)
            applied += 1
        rules.close()
        has_more |= applied < len(self._commands)
        if applied:
            last = self._commands[applied - 1]
            checkpoint = Checkpoint(last.offset + 1, last.timestamp)
        if applied or results or transaction.changes or transaction.outputs:
            try:
                await self._commit(transaction, checkpoint)
            except Refused:
                return True
        self._hints = transaction.hints
        for problem in transaction.problems:
            _rarely.error(problem)
        while transaction.once_committed:  # They refer to it, and would keep it in memory.
            transaction.once_committed.pop()()
        self.on_commit(rules)
        for (_, committed), result in zip(self._local, results, strict=False):
            if not committed.done():
                committed.set_result(result)
        del self._local[: len(results)]
        self._finish_the_applied()
        return has_more

    async def _commit(self, transaction: Transaction, checkpoint: Checkpoint) -> None:
        checkpoint = checkpoint._replace(last_number=transaction.last_number)
        # The checkpoint goes first: a restore depends on that.
        changes = {CHECKPOINT: checkpoint.encode(), **transaction.changes}
        began = clock.monotonic()
        await self._changelog.commit(changes, transaction.outputs)
        self._checkpoint, self.last_commit_began = checkpoint, began
        self._last_commit_seconds = clock.monotonic() - began
