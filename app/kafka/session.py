"""A worker's membership of a consumer group, over one set of connections.

Of aiokafka's consumer only the group protocol is used. Its commits are judged as a whole and can
outlive their generation, and it takes a coordinator that is still loading for an empty group.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from aiokafka import AIOKafkaClient, ConsumerRebalanceListener, errors
from aiokafka.client import ConnectionGroup
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.consumer.subscription_state import SubscriptionState
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.group import JoinGroupRequest, LeaveGroupRequest

from metroline.config.brokers import Broker
from metroline.config.values import MILLISECOND
from metroline.kafka.assignor import Assignor
from metroline.kafka.client import CALL_SECONDS, REBALANCE_SECONDS, Link, raise_for
from metroline.kafka.commit_request import CommitRequest
from metroline.kafka.records import Place

#: Also how soon a rebalance is noticed.
HEARTBEAT_MS = 1000

_MOVED = (errors.NotCoordinatorForGroupError, errors.GroupCoordinatorNotAvailableError)
_EVICTED = (errors.UnknownMemberIdError, errors.IllegalGenerationError)


class _Coordinator(GroupCoordinator):
    """Also offers the assignors with which a worker can join the listener that it is replacing.

    Given several, aiokafka joins once for each. Two members can then keep each other rebalancing.
    """

    _OTHERS = (RoundRobinPartitionAssignor, RangePartitionAssignor)

    async def _send_req(self, request: Any) -> Any:
        if isinstance(request, JoinGroupRequest):
            topics = self._subscription.topics
            others = [(other.name, other.metadata(topics).encode()) for other in self._OTHERS]
            request._group_protocols = [request._group_protocols[0], *others]
        return await super()._send_req(request)

    def _lookup_assignor(self, name: str) -> Any:
        return next(one for one in (*self._assignors, *self._OTHERS) if one.name == name)


class Session(ConsumerRebalanceListener):
    def __init__(
        self,
        client: AIOKafkaClient,
        broker: Broker,
        group: str,
        assignor: Assignor,
        on_revoked: Callable[[], Awaitable[None]],
        on_assigned: Callable[[list[Place]], Awaitable[None]],
    ) -> None:
        self.client = client
        self._group = group
        self._on_revoked = on_revoked
        self._on_assigned = on_assigned
        self._subscription = SubscriptionState()
        self._subscription.register_fetch_waiters(set())  # Or reporting an error raises another.
        session_ms = broker.session_timeout // MILLISECOND
        self._coordinator = _Coordinator(
            client,
            self._subscription,
            group_id=group,
            assignors=[assignor],
            enable_auto_commit=False,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(HEARTBEAT_MS, session_ms // 4),
            rebalance_timeout_ms=REBALANCE_SECONDS * 1000,
            max_poll_interval_ms=math.inf,  # A full lane pauses; the worker is not stuck.
            retry_backoff_ms=250,
        )
        #: The generation and member id under which the present lanes were assigned.
        self._assigned_as = (-1, "")
        self._commit_request = CommitRequest(group, *self._assigned_as)

    @property
    def has_coordinator(self) -> bool:
        return self._coordinator.coordinator_id is not None

    @property
    def is_evicted(self) -> bool:
        return (self._coordinator.generation, self._coordinator.member_id) != self._assigned_as

    def subscribe(self, topics: set[str]) -> None:
        self._subscription.subscribe(topics, listener=self)
        self.client.set_topics(topics)

    def check(self) -> None:
        """Raise what the group protocol has failed with, if anything."""
        if self._coordinator._coordination_task.cancelled():  # A closed connection can do that.
            raise errors.KafkaConnectionError
        self._coordinator.check_errors()

    async def on_partitions_revoked(self, revoked: Any) -> None:
        await self._on_revoked()

    async def on_partitions_assigned(self, assigned: Any) -> None:
        self._assigned_as = (self._coordinator.generation, self._coordinator.member_id)
        self._commit_request = CommitRequest(self._group, *self._assigned_as)
        await self._on_assigned(sorted(Place(*partition) for partition in assigned))

    def partitions_of(self, topic: str) -> list[int]:
        if partitions := self.client.cluster.partitions_for_topic(topic):
            return sorted(partitions)
        raise errors.UnknownTopicOrPartitionError(topic)

    async def committed(self, topic: str) -> dict[int, int]:
        """The offsets of those of the topic's partitions that the group has one for."""
        partitions = self.partitions_of(topic)
        async with asyncio.timeout(CALL_SECONDS):
            await self._coordinator.ensure_coordinator_known()
            request = OffsetFetchRequest(self._group, [(topic, partitions)])
            response = await self._coordinator._send_req(request)
        self._raise_for(getattr(response, "error_code", 0))
        [(_, answers)] = response.topics
        for *_, error_code in answers:
            self._raise_for(error_code)
        return {partition: offset for partition, offset, *_ in answers if offset >= 0}

    async def commit(self, offsets: Mapping[Place, int]) -> dict[Place, Exception]:
        """Return the refusals. One denied topic does not fail the others."""
        if self.is_evicted:  # A group that has become empty would accept a commit from anyone.
            return dict.fromkeys(offsets, errors.UnknownMemberIdError())
        request = self._commit_request  # Of this generation, even if another begins meanwhile.
        try:
            error_codes = await request.send(await self._link(), offsets)
        except errors.KafkaError:
            self._coordinator.coordinator_dead()
            raise
        refusals: dict[Place, Exception] = {}
        for place, error_code in error_codes:
            try:
                self._raise_for(error_code)
            except errors.KafkaError as error:
                refusals[place] = error
        return refusals

    async def _link(self) -> Link:
        """To the coordinator."""
        await self._coordinator.ensure_coordinator_known()
        node = self._coordinator.coordinator_id
        link: Link | None = await self.client._get_conn(node, group=ConnectionGroup.COORDINATION)
        if link is None:
            raise errors.NodeNotReadyError(node)
        return link

    def _raise_for(self, error_code: int) -> None:
        try:
            raise_for(error_code, self._group)
        except _MOVED:
            self._coordinator.coordinator_dead()
            raise
        except _EVICTED:
            self._coordinator.request_rejoin()
            raise

    async def close(self) -> None:
        """Leave at once. aiokafka would first wait for a join that is under way."""
        coordinator = self._coordinator
        for task in (
            coordinator._coordination_task,
            coordinator._heartbeat_task,
            coordinator._commit_refresh_task,
        ):
            if task:
                task.cancel()
        leaving = []
        if coordinator.member_id and self.has_coordinator:
            request = LeaveGroupRequest(self._group, coordinator.member_id)
            leaving.append(self.client.send(coordinator.coordinator_id, request))
        # If the broker does not hear it, the session runs out instead.
        await asyncio.gather(*leaving, return_exceptions=True)
        await self.client.close()
