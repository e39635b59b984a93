"""How far retention may have erased the trail of failed messages.

A message counts as handled because no retry or dead letter of it was found. That proves nothing
if such a record may have been deleted.
"""

import asyncio
import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import aclosing

from metroline.core import clock
from metroline.kafka.admin.admin import Admin
from metroline.kafka.admin.retention import BY_SIZE, BY_TIME, limit
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.reader import read_range
from metroline.kafka.records import TopicPartition

#: Reading a partition takes a Kafka client of its own.
READS_AT_ONCE = 8


async def deleted_until(
    admin: Admin,
    topic_partitions: Collection[TopicPartition],
    commits: Iterable[Mapping[TopicPartition, Position]],
) -> dict[str, float]:
    """By topic that has lost records, the latest timestamp that one can have had.

    `commits` are those of the groups that read them. Raises one of BROKER_ERRORS.
    """
    firsts = {p: at for p, at in (await admin.offsets(topic_partitions, "earliest")).items() if at}
    ends = await admin.offsets(firsts, "latest")
    settings = await admin.settings({p.topic for p in firsts})
    turns, now, until = asyncio.Semaphore(READS_AT_ONCE), clock.time() * 1000, dict[str, float]()

    # By when records were deleted unread. A note remembers that after its offset has moved on.
    lost: dict[TopicPartition, float] = {}
    for topic_partition, commit in (pair for of_group in commits for pair in of_group.items()):
        is_behind = commit.offset < firsts.get(topic_partition, 0)
        if when := math.inf if is_behind else commit.note.lost_at:
            lost[topic_partition] = max(when, lost.get(topic_partition, when))

    async def of(topic_partition: TopicPartition) -> float:
        actual = settings.get(topic_partition.topic, {})
        kept = limit(actual.get(BY_TIME))
        only_by_time = kept < math.inf == limit(actual.get(BY_SIZE))
        latest = max(now - kept, lost.get(topic_partition, 0)) if only_by_time else math.inf
        if latest > now - kept:  # What was deleted was written before the oldest that is left.
            log = read_range(admin, topic_partition, firsts[topic_partition], ends[topic_partition])
            async with turns, aclosing(log) as chunks:
                async for chunk in chunks:
                    return min(latest, chunk[0].timestamp)
        return latest

    for topic_partition, at in zip(firsts, await asyncio.gather(*map(of, firsts)), strict=True):
        until[topic_partition.topic] = max(until.get(topic_partition.topic, at), at)
    return until
