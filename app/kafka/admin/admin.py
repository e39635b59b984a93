"""Asks a cluster about its topics and groups, and creates topics."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AclOperation, ConfigResource, NewTopic, OffsetSpec

from metroline.config.brokers import Broker
from metroline.core.errors import CommandFailed
from metroline.core.threads import in_thread
from metroline.kafka.admin.admin_link import AdminLink
from metroline.kafka.admin.request_coalescer import RequestCoalescer
from metroline.kafka.auth.login import login_of
from metroline.kafka.client import CALL_SECONDS, settings_of
from metroline.kafka.errors import BROKER_ERRORS, code_of, describe, failure
from metroline.kafka.group.commit_metadata import Position, positions_in
from metroline.kafka.records import TopicPartition

#: A question about a group's offsets takes a client of its own, with its threads and connections.
MOST_CONSUMERS = 32
_NO_COORDINATOR_YET = (KafkaError.COORDINATOR_LOAD_IN_PROGRESS, KafkaError.NOT_COORDINATOR)
End = Literal["earliest", "latest"]


class Listing(NamedTuple):
    partitions: dict[str, int]
    #: An ACL hides these, so they may or may not exist.
    denied: set[str]
    #: What tells a topic from an earlier one of the same name. Empty on Kafka before 2.8.
    ids: dict[str, str]
    leaderless: set[TopicPartition]
    replicas: dict[str, int]

    def topic_partitions(self) -> list[TopicPartition]:
        """The partitions that have a leader, and so can be asked for their offsets."""
        every = (
            TopicPartition(topic, n)
            for topic, count in self.partitions.items()
            for n in range(count)
        )
        return [tp for tp in every if tp not in self.leaderless]


class GroupMember(NamedTuple):
    id: str
    client_id: str
    topic_partitions: list[TopicPartition]


class PartitionOffsets(NamedTuple):
    start: int
    committed: int | None
    end: int

    @property
    def position(self) -> int:
        return max(self.start, self.committed or 0)

    @property
    def lag(self) -> int:
        return max(self.end - self.position, 0)


class Admin:
    """Every call raises one of BROKER_ERRORS if the cluster does not answer."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self._topics = RequestCoalescer(self._describe)
        self._groups: dict[str, RequestCoalescer[TopicPartition, Position]] = {}
        self._consumers = asyncio.Semaphore(MOST_CONSUMERS)
        self._link = AdminLink(broker)

    @classmethod
    async def connect(cls, broker: Broker) -> Self:
        """Raises a ConnectionError that gives the cause."""
        await login_of(broker).require()
        admin = cls(broker)
        await admin._link.connect()
        return admin

    async def close(self) -> None:
        self._link.close()

    @property
    def is_throttled(self) -> bool:
        return self._link.is_throttled

    async def list(self, topics: Collection[str] | None = None) -> Listing:
        listing = Listing({}, set(), {}, set(), {})
        if topics is None:
            found = (await self._survey()).topics.values()
            listing.partitions.update({t.topic: len(t.partitions) for t in found if t.partitions})
            return listing
        for topic, answer in (await self._topics.ask(sorted(topics))).items():
            if not isinstance(answer, Exception):
                listing.partitions[topic] = len(answer.partitions)
                id = answer.topic_id.get_least_significant_bits()
                listing.ids[topic] = f"{id % 2**32:x}" if id else ""
                listing.replicas[topic] = max(
                    (len(p.replicas) for p in answer.partitions), default=0
                )
                unled = (one.id for one in answer.partitions if not one.leader or one.leader.id < 0)
                listing.leaderless.update(TopicPartition(topic, number) for number in unled)
            elif code_of(answer) == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                listing.denied.add(topic)
            elif code_of(answer) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise answer
        return listing

    async def _describe(self, topics: set[str]) -> dict[str, Any]:
        names = ck.TopicCollection(sorted(topics))
        questions = self._link.client.describe_topics(names, request_timeout=self._link.timeout)
        return await self._link.answers(questions)

    async def may_read(self, topic: str) -> bool:
        """Whether the ACLs allow it. True where the broker does not tell, as before Kafka 2.3."""
        questions = self._link.client.describe_topics(
            ck.TopicCollection([topic]),
            include_authorized_operations=True,
            request_timeout=self._link.timeout,
        )
        allowed = (await self._link.results(questions))[topic].authorized_operations
        return not allowed or AclOperation.READ in allowed

    async def cluster_id(self) -> str:
        question = self._link.client.describe_cluster(request_timeout=self._link.timeout)
        return (await self._link.results({"": question}))[""].cluster_id or ""

    async def _survey(self) -> Any:
        return await in_thread(partial(self._link.client.list_topics, timeout=self._link.timeout))

    async def settings(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        """By topic. It needs the right to DescribeConfigs, and leaves out the others."""
        return await self._settings([ConfigResource("topic", topic) for topic in topics])

    async def setting(self, name: str, topics: Collection[str]) -> dict[str, str]:
        found = await self.settings(topics)
        return {topic: its[name] for topic, its in found.items() if name in its}

    async def broker_settings(self) -> dict[str, str]:
        """Of one broker. Empty if the cluster does not tell."""
        node = str(min((await self._survey()).brokers))
        return (await self._settings([ConfigResource("broker", node)])).get(node, {})

    async def _settings(self, resources: Sequence[ConfigResource]) -> dict[str, dict[str, str]]:
        ask = partial(self._link.client.describe_configs, request_timeout=self._link.timeout)
        questions = ask([*resources]) if resources else {}
        return {
            of.name: {name: one.value for name, one in answer.items() if one.value is not None}
            for of, answer in (await self._link.answers(questions)).items()
            if not isinstance(answer, Exception)
        }

    async def broker_count(self) -> int:
        """A broker that is down is not listed, but still holds replicas."""
        cluster = await self._survey()
        partitions = (one for topic in cluster.topics.values() for one in topic.partitions.values())
        return len({*cluster.brokers, *(node for one in partitions for node in one.replicas)})

    async def create(self, wishes: Sequence[NewTopic], is_trial: bool) -> dict[str, KafkaError]:
        """Return the error of each topic that the cluster refuses."""
        questions = self._link.client.create_topics(
            [*wishes], validate_only=is_trial, request_timeout=6 * CALL_SECONDS
        )
        return {
            topic: error.args[0]
            for topic, error in (await self._link.answers(questions)).items()
            if error and code_of(error) != KafkaError.TOPIC_ALREADY_EXISTS
        }

    async def offsets(
        self,
        topic_partitions: Collection[TopicPartition],
        which: End | int,
        is_committed: bool = True,
    ) -> dict[TopicPartition, int]:
        """Where the committed records start or end. Each partition must have a leader.

        Given milliseconds since 1970, the first record that is not older, or else -1.
        """
        ends = {"earliest": OffsetSpec.earliest(), "latest": OffsetSpec.latest()}
        spec = ends[which] if isinstance(which, str) else OffsetSpec.for_timestamp(which)
        wanted = {ck.TopicPartition(*tp): spec for tp in topic_partitions}
        levels = (ck.IsolationLevel.READ_UNCOMMITTED, ck.IsolationLevel.READ_COMMITTED)
        options: dict[str, Any] = {
            "isolation_level": levels[is_committed],
            "request_timeout": self._link.timeout,
        }
        found = await self._link.results(
            self._link.client.list_offsets(wanted, **options) if topic_partitions else {}
        )
        # For a request that has failed as a whole, the client gives no error but a negative number.
        if any(answer.offset < (0 if which in ends else -1) for answer in found.values()):
            raise failure(KafkaError._TIMED_OUT)
        return {
            TopicPartition(at.topic, at.partition): answer.offset for at, answer in found.items()
        }

    async def offset(self, tp: TopicPartition, which: End, is_committed: bool = True) -> int:
        return (await self.offsets([tp], which, is_committed))[tp]

    async def committed(
        self, group: str, topic_partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """The offsets of those partitions that the group has one for."""
        return {tp: at.offset for tp, at in (await self.positions(group, topic_partitions)).items()}

    async def positions(
        self, group: str, topic_partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        """Like `committed`, with each commit's metadata."""
        if group not in self._groups:
            self._groups[group] = RequestCoalescer(partial(self._positions, group))
        return await self._groups[group].ask(topic_partitions)

    async def _positions(
        self, group: str, topic_partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        def ask() -> Any:
            # As a consumer: the admin client's call crashes once a coordinator has moved.
            with closing(self._consumer(group)) as consumer:
                return consumer.committed(
                    [ck.TopicPartition(*p) for p in topic_partitions], self._link.timeout
                )

        await self.members(group)  # A consumer that is denied the group only times out.
        async with self._consumers:
            return positions_in(await in_thread(ask))

    def _consumer(self, group: str) -> ck.Consumer:
        settings = {"group.id": group, "enable.auto.commit": False}
        return ck.Consumer(settings_of(self.broker) | settings)

    async def progress(
        self, group: str | None, topics: Collection[str]
    ) -> dict[TopicPartition, PartitionOffsets]:
        """For each partition of those of the topics that exist."""
        listing = await self.list(topics)
        if listing.leaderless:
            raise failure(KafkaError.LEADER_NOT_AVAILABLE)
        topic_partitions = listing.topic_partitions()
        committed = await self.committed(group, topic_partitions) if group else {}
        starts = await self.offsets(topic_partitions, "earliest")
        ends = await self.offsets(topic_partitions, "latest")
        return {
            tp: PartitionOffsets(starts[tp], committed.get(tp), ends[tp]) for tp in topic_partitions
        }

    async def committed_if_allowed(
        self, group: str, topic_partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, int] | None:
        """None if an ACL hides the group."""
        with _unless(KafkaError.GROUP_AUTHORIZATION_FAILED):
            return await self.committed(group, topic_partitions)
        return None

    async def is_reading(self, group: str, topic: str) -> bool:
        """Whether a live member has the topic. During a rebalance, any member may have."""
        with _unless(KafkaError.GROUP_AUTHORIZATION_FAILED):
            members = await self.members(group)
            topics = {tp.topic for member in members for tp in member.topic_partitions}
            return topic in topics or bool(members and not topics)
        return False

    async def members(self, group: str) -> "tuple[GroupMember, ...]":
        """The group's members, which show no partitions while it rebalances."""
        # librdkafka aborts the process if it finds the coordinator after this call has timed out.
        # So the call gets the longest timeout that there is, and only our wait for it is short.
        client, found = self._link.client_for_a_group(), None
        ask = partial(client.describe_consumer_groups, [group], request_timeout=3600)
        try:
            async with asyncio.timeout(self._link.timeout):
                while not found:
                    # On a new cluster, the first question makes the broker set its groups up.
                    with _unless(*_NO_COORDINATOR_YET):
                        found = await self._link.results(ask())
                    await asyncio.sleep(0 if found else 0.2)
        except TimeoutError:
            self._link.distrust(client)  # It can wait for ever for a broker that it has dropped.
            raise failure(KafkaError._TIMED_OUT) from None
        return tuple(
            GroupMember(
                one.member_id,
                one.client_id,
                [TopicPartition(at.topic, at.partition) for at in one.assignment.topic_partitions],
            )
            for one in found[group].members
        )

    async def rewind(self, group: str, topic_partition: TopicPartition, offset: int) -> None:
        """The group must be empty."""

        def commit() -> None:
            with closing(self._consumer(group)) as consumer:
                consumer.commit(
                    offsets=[ck.TopicPartition(*topic_partition, offset)], asynchronous=False
                )

        await in_thread(commit)


@contextmanager
def _unless(*codes: int) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if code_of(error) not in codes:
            raise


@asynccontextmanager
async def reach(name: str, broker: Broker) -> AsyncIterator[Admin]:
    """For a command: trouble with the cluster ends it, with the cause."""
    try:
        admin = await Admin.connect(broker)
    except BROKER_ERRORS as error:
        raise CommandFailed(f"Cannot reach {name}: {describe(error)}.") from None
    try:
        yield admin
    except BrokenPipeError:
        raise  # Of our own output.
    except BROKER_ERRORS as error:
        raise CommandFailed(f"A request to {name} failed: {describe(error)}.") from None
    finally:
        await admin.close()
