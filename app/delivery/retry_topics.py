"""Which retry topics a consumer reads, and where it starts on each."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection
from contextlib import aclosing

from metroline.config.flows import ConsumerSettings
from metroline.config.model import Config
from metroline.config.retry import retry_number, source_of
from metroline.core import clock
from metroline.kafka import retry_headers
from metroline.kafka.admin.admin import Admin
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.lane import Lane
from metroline.kafka.reader import read_range
from metroline.kafka.records import HeldUp, TopicPartition

log = logging.getLogger(__name__)

DISCOVER_SECONDS = 5.0
PEEK_SECONDS = 30.0
#: The last offsets of a partition can be the markers of transactions.
PEEK_OFFSETS = 10


def is_read_by_name(consumer: ConsumerSettings, topic: str) -> bool:
    """Also beyond the policy's own, so that lowering max-attempts strands nothing."""
    is_numbered = retry_number(consumer.topic, topic) is not None
    return is_numbered or topic in consumer.take_over.retry_topics


def may_be_springs(config: Config, consumer: ConsumerSettings, topic: str) -> bool:
    """A name such as `orders-retry` can be anyone's, so it is read only if its records agree."""
    return source_of(topic) == consumer.topic and all(topic != f.topic for _, f in config.flows())


class RetryTopics:
    def __init__(self, config: Config, consumer: ConsumerSettings, connection: Connection) -> None:
        self._config = config
        self._consumer = consumer
        self._connection = connection
        #: The policy's own, and the others that are being read.
        self.names = consumer.failure_topics(config)[:-1]
        self._read: set[str] = set()
        self._peek_at: dict[str, float] = {}

    async def discover(self) -> AsyncIterator[str]:
        """Each topic once, for as long as the worker runs."""
        prefix, named = f"{self._consumer.topic}-retry", self._consumer.take_over.retry_topics
        topics = self._connection.topics
        while True:
            near = {*topics.starting_with(prefix), *filter(topics.partitions.__contains__, named)}
            for topic in sorted(near - self._read, key=lambda name: (len(name), name)):
                if is_read_by_name(self._consumer, topic) or await self._is_springs(topic):
                    self._read.add(topic)
                    self.names += [] if topic in self.names else [topic]
                    yield topic
            await asyncio.sleep(DISCOVER_SECONDS)

    async def _is_springs(self, topic: str) -> bool:
        admin = self._connection.topics.admin
        if not admin or clock.monotonic() < self._peek_at.get(topic, 0):
            return False
        self._peek_at[topic] = clock.monotonic() + PEEK_SECONDS
        if not may_be_springs(self._config, self._consumer, topic):
            return False
        try:
            return await self._holds_retries(admin, topic)
        except BROKER_ERRORS as error:  # The look for stranded retries reports it.
            log.debug("%s cannot be looked at: %s", topic, describe(error))
            return False

    async def _holds_retries(self, admin: Admin, topic: str) -> bool:
        progress = await admin.progress(None, [topic])
        for tp, at in progress.items():
            start = max(at.start, at.end - PEEK_OFFSETS)
            async with aclosing(read_range(admin, tp, start, at.end)) as chunks:
                async for chunk in chunks:
                    if any(retry_headers.came_from(one, self._consumer.topic) for one in chunk):
                        return True
        return False

    async def start_of(self, lane: Lane) -> int:
        """Spring, or we with other `retry-groups`, may have come further in another group."""
        own = lane.start.offset
        group, other = self._config.groups_on(self._consumer, lane.topic)
        if other == group:
            return own
        if not (admin := self._connection.topics.admin):
            raise HeldUp(f"{self._connection.name} cannot be reached")
        further = await lane.unless_closed(_further(admin, other, lane, own))
        if further > own:
            log.info(
                "%s: going on at offset %d, from the group %s", lane.topic_partition, further, other
            )
        return further


async def _further(admin: Admin, group: str, lane: Lane, own: int) -> int:
    offsets = await admin.committed_if_allowed(group, [lane.topic_partition])
    may_repeat = offsets is None and lane.is_new
    offset = (offsets or {}).get(lane.topic_partition, 0)
    if offset <= own and not may_repeat:
        return own
    at = (await admin.progress(None, [lane.topic])).get(lane.topic_partition)
    if at and at.lag and may_repeat:
        text = "%s: an ACL hides the group %s. Any retries that it has run here will run again"
        log.warning(text, lane.topic_partition, group)
    return offset if at and own < offset <= at.end else own


async def once_they_exist(connection: Connection, topics: Collection[str]) -> AsyncIterator[str]:
    missing = set(topics)
    while True:
        for topic in sorted(filter(connection.topics.partitions.__contains__, missing)):
            missing.remove(topic)
            yield topic
        if not missing:
            return
        await asyncio.sleep(DISCOVER_SECONDS)


async def furthest(
    admin: Admin, groups: Collection[str], topic_partitions: Collection[TopicPartition]
) -> tuple[dict[TopicPartition, int], list[str]]:
    """How far any of the groups has come, and those of them that an ACL hides."""
    offsets: dict[TopicPartition, int] = {}
    hidden = []
    for group in groups:
        if (found := await admin.committed_if_allowed(group, topic_partitions)) is None:
            hidden.append(group)
        for tp, offset in (found or {}).items():
            offsets[tp] = max(offset, offsets.get(tp, 0))
    return offsets, hidden
