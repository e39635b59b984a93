"""Reads a topic outside any group, for people to look at."""

import asyncio
from collections.abc import AsyncIterator

from aiokafka import errors

from metroline.kafka.admin import Admin
from metroline.kafka.partitions import fetch_one, look_up
from metroline.kafka.records import Place, Record

FETCH_BYTES = 1 << 20
POLL_SECONDS = 0.1


async def read_topic(
    admin: Admin, topic: str, *, from_start: bool = True, follow: bool = False
) -> AsyncIterator[tuple[Place, Record]]:
    """Committed records only. Raises one of BROKER_ERRORS."""
    listing = await admin.list([topic])
    if topic in listing.denied:
        raise errors.TopicAuthorizationFailedError(topic)
    if topic not in listing.partitions:
        raise errors.UnknownTopicOrPartitionError(topic)
    places = [Place(topic, number) for number in range(listing.partitions[topic])]
    positions = await look_up(admin.client, places, "earliest" if from_start else "latest")
    while True:
        for place, end in (await look_up(admin.client, places, "latest")).items():
            while positions[place] < end:
                reply = await fetch_one(admin.client, place, positions[place], FETCH_BYTES)
                for chunk in reply.fetched.chunks():
                    for record in chunk:
                        yield place, record
                positions[place] = reply.fetched.stop
        if not follow:
            return
        await asyncio.sleep(POLL_SECONDS)
