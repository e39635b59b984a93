"""Finds records that Kafka's retention would delete before they are read, while there is time.

A worker shows them as warnings, and `check` fails on those of the topics that Metroline keeps.
"""

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from metroline.core import clock
from metroline.kafka.admin.admin import Admin, Listing
from metroline.kafka.admin.retention import BY_TIME, limit, span
from metroline.kafka.connection import Connection
from metroline.kafka.records import TopicPartition
from metroline.topology.inventory import Inventory
from metroline.topology.watch import watch

LONGEST_PAUSE_SECONDS = 300.0


class Risk(NamedTuple):
    text: str
    #: False for a source, whose retention is for its owner to choose.
    is_ours: bool


async def risks(name: str, inventory: Inventory, admin: Admin) -> AsyncIterator[Risk]:
    """On one connection. It leaves out topics that hide their settings. Raises BROKER_ERRORS."""
    listing = await admin.list(inventory.topics)
    settings = await admin.settings(listing.partitions)
    for topic, actual in settings.items():
        if why := inventory.topics[topic].forgets_too_soon(actual, admin.broker):
            yield Risk(f"{topic} on {name}: {why}", True)
    old = await _past_half_time(inventory, admin, listing, settings)
    by_group = defaultdict(list)
    for tp in old:
        for group in inventory.readers[tp.topic]:
            by_group[group].append(tp)
    for group, topic_partitions in by_group.items():
        committed = await admin.committed_if_allowed(group, topic_partitions) or {}
        for topic in sorted({tp.topic for tp, at in committed.items() if at < old[tp]}):
            spec, kept = inventory.topics[topic], limit(settings[topic][BY_TIME])
            yield Risk(
                f"{topic} on {name}: the group {group} has not finished records that have used "
                f"up over half of its retention ({span(kept)}). Resume or mend their flow, or run "
                f"`{spec.command_to_set({BY_TIME: str(int(2 * kept))}, admin.broker)}`.",
                spec.wait_ms is not None,
            )


async def _past_half_time(
    inventory: Inventory, admin: Admin, listing: Listing, settings: Mapping[str, Mapping[str, str]]
) -> dict[TopicPartition, int]:
    """The offsets before which records have used up half the time that they may be late by."""
    now, by_time = int(clock.time() * 1000), defaultdict(list)
    for tp in listing.topic_partitions():
        actual = settings.get(tp.topic, {})
        kept, wait = (limit(actual.get(BY_TIME)), inventory.topics[tp.topic].wait_ms or 0)
        deletes = "delete" in actual.get("cleanup.policy", "")
        if deletes and wait < kept < math.inf and tp.topic in inventory.readers:
            by_time[max(now - int(wait + kept) // 2, 0)].append(tp)
    every = [tp for topic_partitions in by_time.values() for tp in topic_partitions]
    firsts, ends = await admin.offsets(every, "earliest"), await admin.offsets(every, "latest")
    old = {}
    for since, topic_partitions in by_time.items():
        for tp, at in (await admin.offsets(topic_partitions, since)).items():
            if (stop := ends[tp] if at < 0 else at) > firsts[tp]:
                old[tp] = stop
    return old


async def watch_retention(connection: Connection, inventory: Inventory) -> None:
    def look(admin: Admin) -> AsyncIterator[str]:
        return (risk.text async for risk in risks(connection.name, inventory, admin))

    await watch(connection, look, "check the retention of topics", LONGEST_PAUSE_SECONDS)
