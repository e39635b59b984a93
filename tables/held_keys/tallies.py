"""What a `-held` topic holds, as anyone can read it without fencing its owners."""

from collections import defaultdict
from contextlib import aclosing

from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, DENIED, code_of
from metroline.kafka.reader import read_range
from metroline.kafka.records import TopicPartition
from metroline.tables.held_keys.queues import MARK, TALLY, namespace_of, read_tally
from metroline.tables.storage.restore import turn_to_read

_TALLY_AT = len(namespace_of(""))


async def is_foreign(admin: Admin, topic_partition: TopicPartition) -> bool:
    """Whether another application wrote the topic, as `payments-held` could be anyone's name."""
    start, end = await bounds_of(admin, topic_partition)
    reading = aclosing(read_range(admin, topic_partition, start, end, is_ours=True))
    async with turn_to_read("start", end - start), reading as chunks:
        async for chunk in chunks:
            return not (chunk[0].key or b"").startswith(MARK)
    return False


async def bounds_of(admin: Admin, topic_partition: TopicPartition) -> tuple[int, int]:
    start = await admin.offset(topic_partition, "earliest")
    return start, await admin.offset(topic_partition, "latest", is_committed=False)


class HeldCounts:
    """Counts held messages by group. Each call reads only the records since the last one."""

    def __init__(self) -> None:
        self._read_up_to: dict[TopicPartition, int] = {}
        self._counts: dict[TopicPartition, dict[str, int]] = defaultdict(dict)

    async def of(self, admin: Admin, topic_partition: TopicPartition) -> dict[str, int]:
        """How many messages each group holds that has any. Raises one of BROKER_ERRORS.

        A topic that we may not read, or did not write, holds none of ours.
        """
        counts = self._counts[topic_partition]
        try:
            start, end = await bounds_of(admin, topic_partition)
            known = self._read_up_to.get(topic_partition, 0)
            start = max(start, known if known <= end else 0)
            reading = aclosing(read_range(admin, topic_partition, start, end, is_ours=True))
            async with turn_to_read("tallies", end - start), reading as chunks:
                async for chunk in chunks:
                    if not (chunk[0].key or b"").startswith(MARK):
                        return {}
                    for record in chunk:
                        if (record.key or b"")[_TALLY_AT:] == TALLY:
                            tally = read_tally(record.value)
                            counts[tally.group] = tally.messages
        except BROKER_ERRORS as error:
            if code_of(error) != DENIED:
                raise
            return {}
        self._read_up_to[topic_partition] = end
        return {group: count for group, count in counts.items() if count}
