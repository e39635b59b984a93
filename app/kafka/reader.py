"""Reads committed records outside any group."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from aiokafka import AIOKafkaClient, errors

from metroline.kafka.admin import Admin
from metroline.kafka.partitions import fetch_one, look_up
from metroline.kafka.records import Place, Record

FETCH_BYTES = 1 << 20
POLL_SECONDS = 0.1
MOST_IDLE_FETCHES = 300


async def read_range(
    client: AIOKafkaClient, place: Place, start: int, stop: int
) -> AsyncGenerator[list[Record], None]:
    """Raises one of BROKER_ERRORS."""
    idle_fetches = 0
    while start < stop:
        fetched = (await fetch_one(client, place, start, FETCH_BYTES)).fetched
        for chunk in fetched.chunks():
            if chunk[-1].offset >= stop:
                if last := [record for record in chunk if record.offset < stop]:
                    yield last
                return
            yield chunk
        idle_fetches = 0 if fetched.stop > start else idle_fetches + 1
        if idle_fetches > MOST_IDLE_FETCHES:
            raise errors.KafkaError(f"an open transaction hides the records of {place}")
        start = fetched.stop


async def read_one(admin: Admin, place: Place, offset: int) -> Record | None:
    """None if it is no longer there."""
    if place.partition < (await admin.list([place.topic])).partitions.get(place.topic, 0):
        with suppress(errors.OffsetOutOfRangeError):
            async with aclosing(read_range(admin.client, place, offset, offset + 1)) as chunks:
                async for chunk in chunks:
                    return chunk[0]
    return None


async def read_topic(
    admin: Admin, topic: str, *, last: int | None = None, follow: bool = False
) -> AsyncIterator[tuple[Place, Record]]:
    """From the `last` offsets of each partition, or from its start. Raises one of BROKER_ERRORS."""
    listing = await admin.list([topic])
    if topic in listing.denied:
        raise errors.TopicAuthorizationFailedError(topic)
    if topic not in listing.partitions:
        raise errors.UnknownTopicOrPartitionError(topic)
    places = [Place(topic, number) for number in range(listing.partitions[topic])]
    positions = await look_up(admin.client, places, "earliest")
    if last is not None:
        ends = await look_up(admin.client, places, "latest")
        positions = {place: max(start, ends[place] - last) for place, start in positions.items()}
    while True:
        for place, end in (await look_up(admin.client, places, "latest")).items():
            async for chunk in read_range(admin.client, place, positions[place], end):
                for record in chunk:
                    yield place, record
            positions[place] = end
        if not follow:
            return
        await asyncio.sleep(POLL_SECONDS)
