"""A changelog for state that its partition's owner changes directly, with no topic of commands."""

from collections.abc import Callable
from functools import partial

from metroline.core.health import HealthCondition
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.records import HeldUp
from metroline.kafka.transactions import EpochSpent
from metroline.tables.storage.checkpoint import CHECKPOINT, CHECKPOINT_AT, Checkpoint
from metroline.tables.storage.refusals import RefusalCache
from metroline.tables.storage.restore import Restore
from metroline.tables.storage.state_store import Changes, StateStore
from metroline.tables.storage.writer import Refused, Share, Writer

RETRY_SECONDS = 1.0


class Changelog:
    """It lasts for one lane, and tells its trouble to `concern`."""

    def __init__(
        self,
        lane: Lane,
        admin: Callable[[], Admin],
        share: Share,
        store: StateStore,
        condition: HealthCondition,
    ) -> None:
        self._lane = lane
        self._share = share
        self._store = store
        self._condition = condition
        self._new_writer = partial(Writer, admin, share, RefusalCache())
        self._admin = admin
        self._writer: Writer | None = None

    def _restore(self) -> Restore:
        return Restore(self._lane, self._admin(), self._share, self._store)

    async def open(self, is_precious: Callable[[StateStore], bool]) -> None:
        """Fence the last owner, and bring the disk up to date."""
        self._writer = self._new_writer()
        if not await self._restore().catch_up(self._writer):
            if is_precious(self._store):
                raise HeldUp(
                    f"{self._share.topic_partition} is empty, so what it held is only on this "
                    "worker's disk. To start afresh and lose that, move data-dir aside"
                )
            self._store.wipe()
        await self.commit({})  # By this checkpoint an old owner that wakes knows to give up.

    async def commit(self, changes: Changes) -> None:
        """Return once they are confirmed and on the disk. It tries until the lane closes."""
        checkpoint = Checkpoint().encode()
        changes = {CHECKPOINT: checkpoint, **changes}
        failures = 0
        while True:
            try:
                if not (writer := self._writer or await self._renew(checkpoint)):
                    break
                offset = await writer.commit(changes, {})
            except Refused:
                continue  # The batches will be smaller.
            except EpochSpent:
                self.close()
            except (HeldUp, *BROKER_ERRORS) as error:
                self.close()
                # Once is no cause for alarm: an id expires when it is idle.
                if (failures := failures + 1) > 1:
                    text = f"Messages of {self._lane.topic_partition} cannot be held"
                    self._condition.report(f"{text}: {describe(error)}. Their offsets stay.")
                    await self._lane.sleep(RETRY_SECONDS)
            else:
                self._condition.resolve()
                self._store.write({**changes, CHECKPOINT_AT: offset.to_bytes(8)})
                return
        raise HeldUp(
            f"{self._share.topic_partition} was re-created, or another worker has written to it"
        )

    async def _renew(self, sent: bytes) -> Writer | None:
        """None if the changelog is no longer as we left it. Changes can be written twice."""
        if self._lane.closing:
            raise LaneClosed  # Or we could fence the next owner.
        self._writer = writer = self._new_writer()
        last = await self._lane.unless_closed(self._restore().last_checkpoint(writer))
        return writer if last in (sent, self._store.get(CHECKPOINT)) else None

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
