"""Gives each of a consumer's partitions its held keys, before the first record is read."""

import asyncio
from contextlib import closing, suppress
from hashlib import blake2b

from metroline.config.retry import held_topic
from metroline.delivery.attempts import Attempts
from metroline.delivery.held_lane import Commit, HeldLane
from metroline.delivery.retry_now import RetryNow
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.inlet import Inlet
from metroline.kafka.connection import Connection
from metroline.kafka.lane import CANCEL_GRACE_SECONDS, Lane, LaneClosed
from metroline.kafka.lone_lane import LoneLane
from metroline.kafka.records import HeldUp, TopicPartition
from metroline.tables.held_keys.queues import (
    HeldKeys,
    Readable,
    namespace_of,
)
from metroline.tables.held_keys.store import HeldStore
from metroline.tables.held_keys.tallies import HeldCounts
from metroline.tables.storage.heap import keep_one_heap
from metroline.tables.storage.writer import ChangelogPartition

#: Between transactions, so that changes gather.
REST_SECONDS = 0.01


class KeepOrder:
    def __init__(
        self,
        attempts: Attempts,
        connection: Connection,
        retry_now: RetryNow,
        source: Inlet,
        timer: Inlet,
    ) -> None:
        self.is_on = attempts.holds_keys
        if self.is_on:
            keep_one_heap()
        self.topic = held_topic(attempts.settings.topic)
        #: The partitions that are being served. Those that can hold nothing have None.
        self.lanes: dict[int, HeldLane | None] = {}
        #: How the records of a HeldLane's two lanes pass the gate.
        self.modes: dict[Lane, DeliveryMode] = {}
        self._attempts = attempts
        self._connection = connection
        self._retry_now = retry_now
        self._left = HeldCounts()
        self._source, self._timer = source, timer

    @property
    def tallies(self) -> dict[int, tuple[int, int]]:
        """By partition, the keys and the messages that are held."""
        return {
            number: (lane.keys.tally.keys, lane.keys.tally.messages) if lane else (0, 0)
            for number, lane in self.lanes.items()
        }

    @property
    def may_hold(self) -> bool:
        """Whether any worker may hold keys of this flow."""
        exists = self.topic in self._connection.topics.partitions
        return self.is_on or exists or any(self.lanes.values())

    async def serve(self, lane: Lane) -> None:
        tp, group = TopicPartition(self.topic, lane.partition), self._attempts.group
        if not await lane.unless_closed(self._is_needed(tp)):
            self.lanes[lane.partition] = None
            try:
                await self._source.serve(lane)
            finally:
                self.lanes.pop(lane.partition, None)
            return
        whose = blake2b(f"{self._connection.name} {group}".encode(), digest_size=8).hexdigest()
        folder = self._attempts.flow.config.data_dir / self.topic / f"{whose}-{lane.partition}"
        share = ChangelogPartition(tp, group, namespace_of(group))
        admin = self._connection.topics.reachable_admin
        # After a failed restore, the lane's own reason tells more than this one.
        first_try = None if lane.condition.reason else f"{tp} is restoring."
        with (
            self._connection.health.condition(first_try) as condition,
            closing(HeldStore(lane, admin, share, folder, condition)) as store,
        ):
            await lane.unless_closed(store.take_over())
            await self.hold(lane, LoneLane(tp), store, store.commit, REST_SECONDS)

    async def _is_needed(self, topic_partition: TopicPartition) -> bool:
        """Without the option, only if messages are still held from when it was set."""
        admin = self._connection.topics.reachable_admin()
        listing = await admin.list([self.topic])
        exists = topic_partition.partition < listing.partitions.get(self.topic, 0)
        if not self.is_on:
            with self._connection.health.condition(
                f"Reading {topic_partition}." if exists else None
            ):
                return exists and self._attempts.group in await self._left.of(
                    admin, topic_partition
                )
        if not exists:
            raise HeldUp(
                f"{topic_partition} does not exist, or an ACL denies it. Run `metroline check`"
            )
        return True

    async def hold(
        self, lane: Lane, own: Lane, store: Readable, commit: Commit, rest_seconds: float = 0
    ) -> None:
        """Serve the lane, with a disk that is up to date. What has run is committed at the end."""
        keys = HeldKeys(store, self._attempts.group, lane.start.note.topic_id)
        self.lanes[lane.partition] = held = HeldLane(
            lane, own, keys, self._attempts, self._retry_now
        )
        order, pipelines = self._attempts.settings.ordering, self._attempts.pipelines
        batch = held.first_of_all if self._attempts.can_batch else None
        self.modes |= {
            lane: DeliveryMode(
                held.first, order, batch=batch, pipelines=pipelines, held=held.count
            ),
            own: DeliveryMode(held.again, order, held=held.count),
        }
        feeds = [
            asyncio.create_task(self._source.serve(lane)),
            asyncio.create_task(self._timer.serve(own, held.due())),
        ]
        closed = asyncio.create_task(lane.wait(asyncio.Future()))
        keeping = asyncio.create_task(held.keep(commit, rest_seconds))
        tasks = [*feeds, closed, keeping]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            own.stop_intake()
            lane.stop_intake()
            await asyncio.wait(feeds)
            held.end()
            await asyncio.wait([keeping])
        except asyncio.CancelledError:  # At the drain's timeout. What is cut off keeps its place.
            for feed in feeds:
                feed.cancel()
            await asyncio.wait(feeds)
            held.end()
            await asyncio.wait([keeping], timeout=CANCEL_GRACE_SECONDS * 3 / 4)
            raise
        finally:
            own.stop_intake()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)  # Their errors are raised below.
            del self.modes[lane], self.modes[own]
            self.lanes.pop(lane.partition, None)
        for task in tasks:
            with suppress(LaneClosed, asyncio.CancelledError):
                task.result()
