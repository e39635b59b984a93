"""What a partition's leader is asked for: its records, and where they start and end."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple, TypeVar

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from metroline.kafka.client import raise_for
from metroline.kafka.decoding import Fetched
from metroline.kafka.records import Place

READ_COMMITTED = 1
MAX_FETCH_BYTES = 8 << 20
LONGEST_THROTTLE_SECONDS = 60
#: A fetch waits at the broker, and would delay any other request on its connection.
_FETCH_CONNECTION = "fetch"

T = TypeVar("T")


class FetchReply(NamedTuple):
    error_code: int
    #: Where the committed records end.
    end: int
    fetched: Fetched


def by_topic(items: Iterable[tuple[Place, T]]) -> list[tuple[str, list[T]]]:
    """The shape of the partitions in every Kafka request."""
    topics = defaultdict(list)
    for place, item in items:
        topics[place.topic].append(item)
    return list(topics.items())


def leader_of(client: AIOKafkaClient, place: Place) -> int | None:
    leader: int | None = client.cluster.leader_for_partition(TopicPartition(*place))
    return None if leader == -1 else leader


async def fetch(
    client: AIOKafkaClient, leader: int, positions: Mapping[Place, int], wait_ms: int, size: int
) -> dict[Place, FetchReply]:
    """A batch larger than `size` comes only for the first partition that has any records.

    A broker that enforces a quota replies with no partitions at all.
    """
    topics = by_topic((place, (place.partition, at, size)) for place, at in positions.items())
    request = FetchRequest(wait_ms, 1, MAX_FETCH_BYTES, READ_COMMITTED, topics)
    response = await client.send(leader, request, group=_FETCH_CONNECTION)
    if not response.topics:
        await asyncio.sleep(min(response.throttle_time_ms / 1000, LONGEST_THROTTLE_SECONDS))
    raise_for(getattr(response, "error_code", 0))
    replies = {}
    for topic, partitions in response.topics:
        for partition, error_code, _, end, *rest, data in partitions:
            place = Place(topic, partition)
            listed = rest[1 if response.API_VERSION >= 5 else 0] or ()
            aborted = [(first, producer) for producer, first in listed]
            fetched = Fetched.of(data or b"", positions[place], aborted)
            replies[place] = FetchReply(error_code, end, fetched)
    return replies


async def fetch_one(client: AIOKafkaClient, place: Place, position: int, size: int) -> FetchReply:
    leader = await _find_leader(client, place)
    while not (reply := (await fetch(client, leader, {place: position}, 100, size)).get(place)):
        size = max(size // 2, 1)  # A quota refuses a whole fetch that is larger than its window.
    if reply.error_code:
        client.force_metadata_update()
    raise_for(reply.error_code, place.topic)
    return reply


async def look_up(
    client: AIOKafkaClient, places: Collection[Place], which: Literal["earliest", "latest"]
) -> dict[Place, int]:
    by_leader = defaultdict(list)
    offsets = {}
    for place in places:
        question = (place.partition, -2 if which == "earliest" else -1)
        by_leader[await _find_leader(client, place)].append((place, question))
    for leader, questions in by_leader.items():
        request = OffsetRequest(-1, READ_COMMITTED, by_topic(questions))
        for topic, partitions in (await client.send(leader, request)).topics:
            for partition, error_code, _, offset in partitions:
                if error_code:
                    client.force_metadata_update()
                raise_for(error_code, topic)
                offsets[Place(topic, partition)] = offset
    return offsets


async def partition_count(client: AIOKafkaClient, topic: str) -> int:
    """aiokafka would wait for a missing topic until its timeout."""
    cluster = client.cluster
    if not cluster.partitions_for_topic(topic):
        _watch(client, topic)
        if not await client.force_metadata_update():
            raise errors.KafkaConnectionError
    if partitions := cluster.partitions_for_topic(topic):
        return len(partitions)
    client._topics.discard(topic)
    if topic in cluster.unauthorized_topics:
        raise errors.TopicAuthorizationFailedError(topic)
    raise errors.UnknownTopicOrPartitionError(topic)


async def _find_leader(client: AIOKafkaClient, place: Place) -> int:
    if leader_of(client, place) is None:
        _watch(client, place.topic)
        await client.force_metadata_update()
    leader = leader_of(client, place)
    if leader is None:
        raise errors.LeaderNotAvailableError(place.topic)
    return leader


def _watch(client: AIOKafkaClient, topic: str) -> None:
    """With `add_topic`, a refresh that is under way would pass for one that knows the topic."""
    client.set_topics(client._topics | {topic})
