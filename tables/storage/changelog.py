"""The writer of one partition of a changelog. A change reaches Kafka first, and then the store."""

import logging
from collections.abc import Callable

from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.lane import Lane
from metroline.kafka.records import HeldUp
from metroline.kafka.transactions import EpochSpent
from metroline.tables.storage.checkpoint import CHECKPOINT, CHECKPOINT_AT
from metroline.tables.storage.refusals import RefusalCache
from metroline.tables.storage.restore import Restore
from metroline.tables.storage.state_store import Changes, StateStore
from metroline.tables.storage.writer import ChangelogPartition, Queues, Refused, Writer

log = logging.getLogger(__name__)


class NotConfirmed(HeldUp):
    """The transaction may have been committed. Committing the same changes again finds out."""


class Changelog:
    """It lasts for one lane at most, and takes a new producer epoch whenever one fails."""

    def __init__(
        self,
        lane: Lane,
        admin: Callable[[], Admin],
        share: ChangelogPartition,
        store: StateStore,
        refusals: RefusalCache,
    ) -> None:
        self.store = store
        self.refusals = refusals
        self.restore = Restore(lane, admin, share, store)
        self._lane = lane
        self._admin = admin
        self._share = share
        self._writer: Writer | None = None
        self._has_failed = False

    async def open(self) -> bool:
        """Fence the last owner, and update the store. False if the changelog has no data."""
        self._writer = Writer(self._admin, self._share, self.refusals)
        return await self.restore.catch_up(self._writer)

    async def commit(self, changes: Changes, outputs: Queues) -> None:
        """Commit both in one transaction, and write the changes, which start with a checkpoint.

        Refused means that nothing was committed, and that the caller should try again.
        """
        try:
            if (offset := await self._write(changes, outputs)) is None:
                offset = await self._recover(changes[CHECKPOINT])
        except (HeldUp, *BROKER_ERRORS) as error:
            self.close()
            raise NotConfirmed(describe(error)) from error
        if offset is None:
            name = self._share.topic_partition
            raise HeldUp(f"{name} was re-created, or another worker has written to it")
        self._has_failed = False
        self.store.write({**changes, CHECKPOINT_AT: offset.to_bytes(8)})

    async def _write(self, changes: Changes, outputs: Queues) -> int | None:
        """The checkpoint's offset, or None if a new epoch is needed."""
        try:
            if self._writer:
                with self.refusals.paced():
                    return await self._writer.commit(changes, outputs)
        except EpochSpent:
            log.debug("%s: the end of a transaction was slow", self._share.topic_partition)
        except BROKER_ERRORS as error:
            if self._has_failed:
                raise
            self._has_failed = True  # One failure is normal: an idle transactional id expires.
            log.info("%s is taken over afresh: %s", self._share.topic_partition, describe(error))
        self.close()
        return None

    async def _recover(self, sent: bytes | None) -> int | None:
        """Take a new epoch, and read whether the transaction with this checkpoint was committed.

        Gives its offset if so, and None if the changelog is no longer as this worker left it.
        """
        writer = Writer(self._admin, self._share, self.refusals)
        try:
            # A closing lane must not take an epoch, since that could fence the next owner.
            last = await self._lane.unless_closed(self.restore.last_checkpoint(writer))
        except BaseException:
            writer.close()
            raise
        self._writer = writer
        if last and last.value == sent:
            return last.offset
        if (last and last.value) == self.store.get(CHECKPOINT):
            raise Refused
        return None

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
