"""A partition's held keys in RocksDB and on `<topic>-held`, open only while it holds something.

An open partition costs a database and a transactional producer. A closed one has fenced nobody,
so two rules keep a former owner that wakes from holding keys behind the new owner's back:

1. A writer first commits a barrier to the changelog, then has the group confirm that the partition
   is still its own, and only then writes held keys.
2. A new owner looks at the changelog after the group has given it the partition. If there is any
   record, it fences the last writer and commits a checkpoint, even if it then closes again.

If the new owner saw no record, any barrier came later, and so the group refuses its writer.
Otherwise that writer is fenced, and gives up when it finds a checkpoint that is not its own.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from metroline.core.health import HealthCondition
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.lane import Lane
from metroline.kafka.records import HeldUp
from metroline.tables.held_keys.queues import INDEXES, holds_messages
from metroline.tables.held_keys.tallies import bounds_of, is_foreign
from metroline.tables.storage.changelog import Changelog, NotConfirmed
from metroline.tables.storage.checkpoint import CHECKPOINT, Checkpoint
from metroline.tables.storage.refusals import RefusalCache
from metroline.tables.storage.restore import turn_to_read
from metroline.tables.storage.state_store import Changes, Item, StateStore
from metroline.tables.storage.writer import ChangelogPartition, Refused

RETRY_SECONDS = 1.0
#: A partition stays open this long after its last key was released, since failures come in runs.
IDLE_SECONDS = 30.0


class HeldStore:
    """It lasts for one lane. While it is closed or opening, it reads as empty."""

    def __init__(
        self,
        lane: Lane,
        admin: Callable[[], Admin],
        share: ChangelogPartition,
        folder: Path,
        condition: HealthCondition,
    ) -> None:
        self._lane = lane
        self._admin = admin
        self._share = share
        self._folder = folder
        self._condition = condition
        self._changelog: Changelog | None = None
        self._idle: asyncio.TimerHandle | None = None

    def get(self, key: bytes) -> bytes | None:
        return self._changelog.store.get(key) if self._changelog else None

    def head(self, prefix: bytes) -> Iterator[Item]:
        return self._changelog.store.head(prefix) if self._changelog else iter(())

    def items(self, start: bytes, end: bytes) -> Iterator[Item]:
        return self._changelog.store.items(start, end) if self._changelog else iter(())

    async def take_over(self) -> None:
        """Restore what earlier owners have left, if there is anything."""
        tp = self._share.topic_partition
        _, end = await bounds_of(self._admin(), tp)
        if end or self._folder.exists():
            async with turn_to_read("takeover"):
                if await is_foreign(self._admin(), tp):
                    raise HeldUp(f"{tp.topic} has another use: Metroline did not write its records")
                self._changelog = await self._open()
                await self.commit({})
                if not holds_messages(self):
                    self.close()
        self._condition.resolve()

    async def _open(self) -> Changelog:
        with ExitStack() as stack:
            store = stack.enter_context(closing(StateStore(self._folder, INDEXES, is_small=True)))
            changelog = Changelog(self._lane, self._admin, self._share, store, RefusalCache())
            stack.callback(changelog.close)
            if not await changelog.open():
                if holds_messages(store):
                    raise HeldUp(
                        f"{self._share.topic_partition} is empty, so what it held is only on this "
                        "worker's disk. To start afresh and lose that, move data-dir aside"
                    )
                store.wipe()
            await self._lane.confirm_ownership()
            stack.pop_all()
        return changelog

    async def commit(self, changes: Changes) -> None:
        """Return once they are confirmed and on the disk. It tries until the lane closes."""
        if self._idle:
            self._idle.cancel()
        changelog = self._changelog or await self._open_for_first_key()
        changes = {CHECKPOINT: Checkpoint().encode(), **changes}
        while True:
            try:
                await changelog.commit(changes, {})
                break
            except Refused:
                continue
            except NotConfirmed as error:
                await self._report_and_wait(error)
        self._condition.resolve()
        if not holds_messages(self):
            self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.close)

    async def _open_for_first_key(self) -> Changelog:
        """Also while the lane drains: the next owner waits for that, and so repeats no attempt."""
        while not self._changelog:
            try:
                self._changelog = await self._open()
            except (HeldUp, Refused, *BROKER_ERRORS) as error:
                await self._report_and_wait(error)
        if holds_messages(self):  # The next lane begins with them.
            self.close()
            raise HeldUp(f"another worker has written to {self._share.topic_partition}")
        return self._changelog

    async def _report_and_wait(self, error: BaseException) -> None:
        text = f"Messages of {self._lane.topic_partition} cannot be held"
        self._condition.report(f"{text}: {describe(error)}. Their offsets stay.")
        await self._lane.sleep(RETRY_SECONDS)

    def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        if changelog := self._changelog:
            self._changelog = None
            changelog.close()
            changelog.store.close()
