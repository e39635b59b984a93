"""How far retention may have erased the trail of failed messages.

A message counts as handled because no retry or dead letter of it was found. That proves nothing
if such a record may have been deleted.
"""

import asyncio
import math
import time
from collections.abc import Collection, Mapping
from contextlib import aclosing

from metroline.kafka.admin import Admin
from metroline.kafka.reader import read_range
from metroline.kafka.records import TopicPartition
from metroline.kafka.retention import BY_SIZE, BY_TIME, limit

#: Each needs a client of its own.
READS_AT_ONCE = 8


async def deleted_until(
    admin: Admin, places: Collection[TopicPartition], committed: Mapping[TopicPartition, int]
) -> dict[str, float]:
    """By topic that has lost records, the latest timestamp that one can have had.

    Raises one of BROKER_ERRORS.
    """
    firsts = {p: at for p, at in (await admin.offsets(places, "earliest")).items() if at}
    ends, settings = (
        await admin.offsets(firsts, "latest"),
        await admin.settings({p.topic for p in firsts}),
    )
    turns, now, until = asyncio.Semaphore(READS_AT_ONCE), time.time() * 1000, dict[str, float]()

    async def of(place: TopicPartition) -> float:
        actual = settings.get(place.topic, {})
        kept, is_read = limit(actual.get(BY_TIME)), committed.get(place, math.inf) >= firsts[place]
        if is_read and kept < math.inf == limit(actual.get(BY_SIZE)):
            return now - kept
        async with turns, aclosing(read_range(admin, place, firsts[place], ends[place])) as chunks:
            async for chunk in chunks:
                return chunk[0].timestamp
        return math.inf

    for place, at in zip(firsts, await asyncio.gather(*map(of, firsts)), strict=True):
        until[place.topic] = max(until.get(place.topic, at), at)
    return until
