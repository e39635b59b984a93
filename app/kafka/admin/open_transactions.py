"""What an open transaction hides: nothing from its first record on is read until it ends."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS
from metroline.kafka.records import TopicPartition

#: By partition, from its last stable offset to its high watermark.
Hidden = Mapping[TopicPartition, range]


async def hidden_ranges(admin: Admin, topic_partitions: Collection[TopicPartition]) -> Hidden:
    """Raises one of BROKER_ERRORS."""
    # In this order, a record that is written between the two questions does not seem hidden.
    ends = await admin.offsets(topic_partitions, "latest", is_committed=False)
    stable = await admin.offsets(topic_partitions, "latest")
    return {tp: range(stable[tp], end) for tp, end in ends.items() if stable[tp] < end}


def lasting(before: Hidden, now: Hidden) -> Hidden:
    """The ranges whose transaction was open at both looks. Most end within milliseconds."""
    return {p: at for p, at in now.items() if p in before and before[p].start == at.start}


async def still_hidden(admin: Admin, before: Hidden) -> dict[str, str]:
    """By topic, why not all of it can be read."""
    with suppress(*BROKER_ERRORS):  # Then they count as still open.
        before = lasting(before, await hidden_ranges(admin, before))
    return {
        tp.topic: f"an open transaction hides {tp} from offset {at.start} on"
        for tp, at in sorted(before.items(), reverse=True)
    }
