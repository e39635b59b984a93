"""Warns of open dead letters that only point to their payload, which retention can delete."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from metroline.config.model import Config
from metroline.kafka.admin.admin import Admin
from metroline.kafka.admin.retention import BY_SIZE, BY_TIME, limit, span
from metroline.kafka.records import TopicPartition
from metroline.tables.dead_letters.commands import Location


async def payloads_at_risk(config: Config, pointers: Iterable[Location], admin: Admin) -> list[str]:
    """`admin` is on the tables' connection. Raises one of BROKER_ERRORS."""
    by_topic, texts = defaultdict(list), []
    for one in pointers:
        by_topic[one.connection, one.topic].append(one)
    for (name, topic), letters in sorted(by_topic.items()):
        left, settings = len(letters), {}
        if name in config.brokers and config.is_one_cluster(name, config.tables_broker):
            listing = await admin.list([topic])
            settings = (await admin.settings(listing.partitions)).get(topic, {})
            if not (listing.denied or listing.leaderless):
                firsts = await admin.offsets(listing.topic_partitions(), "earliest")
                left = sum(
                    one.offset >= firsts.get(TopicPartition(topic, one.partition), math.inf)
                    for one in letters
                )
        if gone := len(letters) - left:
            texts.append(
                f"Kafka has deleted the payload of {_letters(gone)} from {topic} on {name}. "
                "Have those messages sent again, and discard their letters."
            )
        if left and (risk := _risk(settings)):
            texts.append(
                f"The payload of {_letters(left)} is only on {topic} on {name}, which {risk}. "
                "Replay the letters marked too-large before then, or have the topic keep more."
            )
    return texts


def _risk(settings: Mapping[str, str]) -> str | None:
    if not settings:
        return "may delete it"
    if "compact" in settings.get("cleanup.policy", ""):
        return "keeps only the last record of each key"
    if (kept := limit(settings.get(BY_TIME))) < math.inf:
        return f"keeps records for {span(kept)}"
    return "deletes records once it is full" if limit(settings.get(BY_SIZE)) < math.inf else None


def _letters(count: int) -> str:
    return f"{count:,} open dead letter{'s' * (count != 1)}"
