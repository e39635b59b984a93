"""Keeps a worker in a consumer group, through changes of topics and failures of the cluster."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

import mode
from confluent_kafka import KafkaException

from metroline.config.brokers import OffsetReset
from metroline.core import clock
from metroline.core.health import Health
from metroline.kafka.admin.admin import Admin
from metroline.kafka.admin.topics import Topics
from metroline.kafka.auth.login import login_of
from metroline.kafka.client import RETRY_SECONDS
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.group.assignment import Assignment, Reading
from metroline.kafka.group.group_offsets import Backup
from metroline.kafka.group.handover import Latest
from metroline.kafka.group.membership import Membership
from metroline.kafka.group.rank import Rank, address_in, url_in
from metroline.kafka.lane import Lane, Serve
from metroline.kafka.records import TopicPartition

log = logging.getLogger(__name__)

#: Flows that start together then cause one rebalance.
GATHER_SECONDS = 0.05
LEAVE_SECONDS = 1.0
WATCH_SECONDS = 0.25
#: `range` gives what is left over of each topic to the same workers, which is all of a small one.
SMALL_TOPIC = 4


class Peer(NamedTuple):
    url: str
    topic_partitions: list[TopicPartition]


class Member(mode.Service):
    def __init__(
        self,
        group: str,
        topics: Topics,
        rank: Rank,
        drain_seconds: float,
        health: Health,
        backup: Backup | None = None,
    ) -> None:
        super().__init__()
        self.group = group
        #: Every member of the group, with its partitions. One that is no worker has no url.
        self.peers: list[Peer] = []
        #: Since when this worker has been in the group, in seconds since 1970.
        self.joined_at: float | None = None
        self._topics = topics
        self._about = f"the group {group} on {topics.connection}"
        self._rank = rank
        self._backup = backup
        self._drain_seconds = drain_seconds
        self._health = health
        self._joining = health.condition(f"Joining {self._about}.")
        self._readings: dict[str, Reading] = {}
        #: With the topics whose agent is being replaced, so that doing so causes no rebalance.
        self._subscription: set[str] = set()
        #: Those whose end is being looked up.
        self._coming: set[str] = set()
        self._sources: set[str] = set()
        self._tables: set[str] = set()
        self._topics_changed = asyncio.Event()
        self._was_assigned = asyncio.Event()
        self._assignment: Assignment | None = None
        self._is_draining = self._is_renewing = False

    @property
    def lanes(self) -> Mapping[TopicPartition, Lane]:
        return self._assignment.lanes if self._assignment else {}

    async def read(
        self, topic: str, serve: Serve, reset: OffsetReset | None = None, *, is_table: bool = False
    ) -> None:
        """`serve` runs once for each lane, until that closes. A flow's source has a `reset`."""
        if topic in self._readings:
            raise ValueError(f"{topic} already has an agent; a second one needs its own group")
        # Looked up before the group is joined, so that nothing written from now on is skipped.
        self._coming.add(topic)
        try:
            latest = await self._ends_of(topic) if reset == "latest" else None
        finally:
            self._coming.discard(topic)
        self._readings[topic] = Reading(serve, latest)
        self._sources.update([topic] if reset else [])
        self._tables.update([topic] if is_table else [])
        if topic not in self._subscription:
            self._subscription.add(topic)
            self._topics_changed.set()
        if self._assignment:
            self._assignment.open_soon()

    async def stop_reading(self, topics: Collection[str]) -> None:
        """Drain their lanes. Their partitions stay with this worker until `unsubscribe_unread`."""
        for topic in topics:
            self._readings.pop(topic, None)
        await self.restart_lanes(topics)

    async def restart_lanes(self, topics: Collection[str]) -> None:
        if self._assignment:
            await self._assignment.drain(topics)

    @property
    def is_deserted(self) -> bool:
        """True if it has had agents, and has none now."""
        return bool(self._subscription) and not (self._readings or self._coming)

    def unsubscribe_unread(self) -> None:
        """The workers that still read those topics get their partitions."""
        if self._readings and (unread := self._subscription - self._readings.keys() - self._coming):
            self._subscription -= unread
            self._sources -= unread
            self._topics_changed.set()

    async def _ends_of(self, topic: str) -> Latest:
        with self._health.condition(f"Looking for the end of {topic}.") as condition:
            while True:
                admin = await self._admin()
                try:
                    listing = await admin.list([topic])
                    ends = await admin.offsets(listing.topic_partitions(), "latest")
                    return Latest(listing.ids.get(topic, ""), ends)
                except BROKER_ERRORS as error:
                    condition.report(f"Cannot find the end of {topic}: {describe(error)}.")
                await asyncio.sleep(RETRY_SECONDS)

    async def _admin(self) -> Admin:
        while not (admin := self._topics.admin):  # Topics says why.
            await asyncio.sleep(WATCH_SECONDS)
        return admin

    async def on_start(self) -> None:
        self._staying = self.add_future(self._stay())

    async def on_stop(self) -> None:
        self._is_draining = True
        if self._assignment:
            await self._assignment.release()
            self._membership.leave()
            await asyncio.wait([self._staying], timeout=LEAVE_SECONDS)
        self._staying.cancel()
        await asyncio.wait([self._staying])
        self._joining.withdraw()

    async def _stay(self) -> None:
        await self._topics_changed.wait()
        await asyncio.sleep(GATHER_SECONDS)
        while True:
            try:
                await self._attend()
            except* BROKER_ERRORS as failures:
                self._cannot_join(failures.exceptions[0])
            if self._is_draining:
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def _attend(self) -> None:
        small = [t for t in self._sources if self._topics.partitions.get(t, 0) < SMALL_TOPIC]
        assignors = "roundrobin,range" if len(small) > 1 else "range,roundrobin"
        others = await self._client_ids()
        settings = {
            "group.id": self.group,
            "client.id": self._rank.client_id(others),
            "partition.assignment.strategy": assignors,
        }
        drain, self._is_renewing = self._drain_seconds, False
        edition = login_of(self._topics.broker).edition
        self._membership = membership = Membership(self._topics.broker, settings, drain, self)
        self._assignment = assignment = Assignment(
            membership, self.group, self._topics, self._health, self._readings, drain, self._backup
        )
        try:
            async with asyncio.TaskGroup() as tasks:
                works = (assignment.run(), self._subscribe(), self._watch(), self._find_peers())
                running = [tasks.create_task(work) for work in (*works, self._renew(edition))]
                try:
                    await membership.run()
                except BROKER_ERRORS as error:
                    self._cannot_join(error)
                assignment.lose()
                await assignment.release()
                for task in running:
                    task.cancel()
        finally:
            self._assignment, self.peers = None, []

    async def _renew(self, edition: int) -> None:
        """New certificates or a new password need new clients, so it hands over and joins again."""
        await login_of(self._topics.broker).outlast(edition)
        log.info("Joining %s again, with the new login", self._about)
        self._is_renewing = True
        if self._assignment:
            await self._assignment.release()
        self.joined_at = None
        self._membership.leave()

    async def _client_ids(self) -> list[str]:
        """Of the group's members. Empty if the cluster does not tell in time."""
        with suppress(*BROKER_ERRORS):
            async with asyncio.timeout(RETRY_SECONDS):
                return [one.client_id for one in await (await self._admin()).members(self.group)]
        return []

    def _cannot_join(self, error: BaseException) -> None:
        self._joining.report(f"Cannot join {self._about}: {describe(error)}.")

    async def _subscribe(self) -> None:
        while True:
            self._topics_changed.clear()
            await self._membership.subscribe(list(self._subscription))
            await self._topics_changed.wait()
            await asyncio.sleep(GATHER_SECONDS)

    async def _watch(self) -> None:
        """Tells the membership that the loop is alive, and the lanes if the membership is not."""
        membership, session = self._membership, self._topics.broker.session_timeout.total_seconds()
        was_silent = was_settled = False
        while assignment := self._assignment:
            membership.loop_ran_at = now = clock.monotonic()
            if (is_silent := now - membership.heard_at > session) != was_silent:
                assignment.suspend(was_silent := is_silent)
            # By the second look, a table's new lane has begun, and says that it is restoring.
            is_settled = membership.is_in and self._is_settled(assignment)
            if was_settled and is_settled and not is_silent:
                self._joining.resolve()
            elif is_silent and not self._joining.reason:
                self._cannot_join(ConnectionError(0, "its coordinator does not answer"))
            was_settled = is_settled
            await asyncio.sleep(WATCH_SECONDS if not self._joining.reason else 0.02)

    def _is_settled(self, assignment: Assignment) -> bool:
        """Each `latest` is committed, and each table's partition has a lane or says why not."""
        return self.joined_at is not None and not any(
            self._readings[tp.topic].latest
            or (tp.topic in self._tables and not pending.condition.reason)
            for tp, pending in assignment.pending.items()
            if tp.topic in self._readings
        )

    async def _find_peers(self) -> None:
        while True:
            await self._was_assigned.wait()
            self._was_assigned.clear()
            try:
                members = await (await self._admin()).members(self.group)
                self.peers = [
                    Peer(address_in(one.client_id), one.topic_partitions) for one in members
                ]
            except BROKER_ERRORS as error:
                log.debug("The workers of %s are not known: %s", self._about, describe(error))
                self._was_assigned.set()
                await asyncio.sleep(RETRY_SECONDS)

    # What the membership tells.

    def assigned(self, member: str, topic_partitions: set[TopicPartition]) -> None:
        if self._assignment and not (self._is_draining or self._is_renewing):
            log.info("Reading %d partitions in %s", len(topic_partitions), self._about)
            self.joined_at = self.joined_at or clock.time()
            self._assignment.change(member, topic_partitions)
            self._was_assigned.set()

    def lost(self) -> None:
        self.joined_at = None
        if self._assignment:
            self._assignment.lose()
            self._cannot_join(ConnectionError(0, "it has dropped this worker, which joins again"))

    def refused(self, error: KafkaException) -> None:
        if "TOPIC" not in error.args[0].name():  # Topics names those.
            self._cannot_join(error)

    async def rebalancing(self) -> None:
        """Other clients do not wait for a partition's last owner, so for them all is let go now."""
        if assignment := self._assignment:
            is_leaving = self._is_draining or self._is_renewing
            members = [] if is_leaving else await self._client_ids()
            if members and all(map(url_in, members)):
                await assignment.commit_all()
            else:  # Also if the members are unknown.
                await assignment.release()
