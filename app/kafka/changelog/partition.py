"""One partition of a table, for the life of one lane.

Only a refused result is tried again here. Any other failure ends the lane, and the next one
learns from the changelog what really happened.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from metroline import logs
from metroline.kafka.changelog.checkpoint import CHECKPOINT, CHECKPOINT_AT, Checkpoint
from metroline.kafka.changelog.disk import Disk
from metroline.kafka.changelog.outlets import Outlets
from metroline.kafka.changelog.transaction import Rules, Transaction
from metroline.kafka.changelog.writer import Refused, Writer
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
#: Between transactions under load, since small ones are dear.
INTERVAL_SECONDS = 0.1
#: Transactions that a quiet partition may commit without that wait.
BURST = 3
MOST_COMMANDS = 2000
MOST_COMMAND_BYTES = 1 << 20

_rarely = logs.Rarely(log)


class Partition:
    def __init__(
        self,
        lane: Lane,
        disk: Disk,
        writer: Writer,
        outlets: Outlets,
        rules: Callable[[Transaction], Rules],
        checkpoint: Checkpoint,
    ) -> None:
        self._lane = lane
        self._disk = disk
        self._writer = writer
        self._outlets = outlets
        self._rules = rules
        self._checkpoint = checkpoint
        self._hints: dict[str, bytes] = {}
        self._commands: list[Record] = []
        self._chunks = lane.chunks(checkpoint.next_offset)
        self._next_chunk = asyncio.ensure_future(anext(self._chunks))

    async def serve(self) -> None:
        """Apply commands until the lane closes."""
        due, has_more = 0.0, False
        try:
            while True:
                if not (has_more or self._commands):
                    await asyncio.wait([self._next_chunk], timeout=TICK_SECONDS)
                await self._gather(0 if has_more else due)
                if self._commands:
                    now = time.monotonic()
                    due = min(now, max(due, now - BURST * INTERVAL_SECONDS)) + INTERVAL_SECONDS
                self._outlets.forget_the_old()
                has_more = await self._commit_a_batch()
        finally:
            if not self._next_chunk.cancel():
                self._next_chunk.exception()  # This lane is ending anyway.

    async def _gather(self, until: float) -> None:
        size = sum(len(command.value or b"") for command in self._commands)
        while len(self._commands) < MOST_COMMANDS and size < MOST_COMMAND_BYTES:
            if not self._next_chunk.done():
                patience = until - time.monotonic() if self._commands else 0
                for _ in range(3):  # The turns that a chunk needs if it has been fetched.
                    await asyncio.sleep(0)
                if patience > 0:
                    await asyncio.wait([self._next_chunk], timeout=patience)
                if not self._next_chunk.done():
                    break
            chunk = self._next_chunk.result()
            self._commands += chunk
            size += sum(len(command.value or b"") for command in chunk)
            self._next_chunk = asyncio.ensure_future(anext(self._chunks))
        await self._lane.sleep(0)

    async def _commit_a_batch(self) -> bool:
        """Return whether there is more to do at once."""
        checkpoint = self._checkpoint
        transaction = Transaction(self._disk, self._outlets, checkpoint.last_number, self._hints)
        rules = self._rules(transaction)
        # Until the partition has caught up, its time is that of its last command.
        now = max(checkpoint.timestamp, self._lane.caught_up_at)
        has_more = rules.tick(min(now, time.time_ns() // 1_000_000))
        applied = 0
        for command in self._commands:
            if not rules.takes_commands or (applied and transaction.is_filled()):
                break
            rules.apply(command)
            applied += 1
        rules.close()
        if applied:
            last = self._commands[applied - 1]
            checkpoint = Checkpoint(last.offset + 1, last.timestamp)
        if applied or transaction.changes or transaction.outputs:
            try:
                await self._commit(transaction, checkpoint)
            except Refused:
                return True
        self._hints = transaction.hints
        for problem in transaction.problems:
            _rarely.error(problem)
        for command in self._commands[:applied]:
            self._lane.finish(command.offset)
        del self._commands[:applied]
        return has_more or bool(self._commands)

    async def _commit(self, transaction: Transaction, checkpoint: Checkpoint) -> None:
        checkpoint = checkpoint._replace(last_number=transaction.last_number)
        # The checkpoint goes first: a takeover depends on that.
        changes = {CHECKPOINT: checkpoint.encode(), **transaction.changes}
        offset = await self._writer.commit(changes, transaction.outputs)
        self._checkpoint = checkpoint
        changes[CHECKPOINT_AT] = offset.to_bytes(8)
        self._disk.write(changes)
