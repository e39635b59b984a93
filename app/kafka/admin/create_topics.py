"""Creates topics, or asks whether a cluster would."""

import asyncio
from collections.abc import Collection, Iterable

from confluent_kafka import KafkaError
from confluent_kafka.admin import NewTopic

from metroline.config.topic_settings import SIZE_LIMIT
from metroline.core import clock
from metroline.kafka.admin.admin import Admin, Listing
from metroline.kafka.admin.topic_spec import MOST_REPLICAS, TopicSpec
from metroline.kafka.client import CALL_SECONDS

_BY_ITS_RULES = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)
_BY_AN_ACL = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)


async def create_missing(
    admin: Admin, specs: Iterable[TopicSpec], listing: Listing
) -> dict[str, str]:
    """Add what is created to the listing, and return why the cluster refuses the rest."""
    missing, known = _missing(specs, listing), listing.partitions
    refusals: dict[str, KafkaError] = {}
    for followers in (False, True):
        wave = [spec for spec in missing if (spec.like is not None) == followers]
        refusals |= await _ask(admin, wave, listing, is_trial=False)
        deadline = clock.monotonic() + CALL_SECONDS  # The brokers hear of it after the controller.
        while (unseen := {spec.name for spec in wave} - refusals.keys() - known.keys()) and (
            clock.monotonic() < deadline
        ):
            await asyncio.sleep(0.01)
            known.update((await admin.list(unseen)).partitions)
    return {topic: _in_words(error) for topic, error in refusals.items()}


async def would_refuse(
    admin: Admin, specs: Iterable[TopicSpec], listing: Listing, *, counts_acls: bool
) -> dict[str, str]:
    """What `create_missing` would return. Nothing is created."""
    refusals = await _ask(admin, _missing(specs, listing), listing, is_trial=True)
    return {
        topic: _in_words(error)
        for topic, error in refusals.items()
        if counts_acls or error.code() not in _BY_AN_ACL
    }


def _missing(specs: Iterable[TopicSpec], listing: Listing) -> list[TopicSpec]:
    return [s for s in specs if not (s.name in listing.partitions or s.name in listing.denied)]


async def _ask(
    admin: Admin, specs: Collection[TopicSpec], listing: Listing, is_trial: bool
) -> dict[str, KafkaError]:
    if not specs:
        return {}
    known, wishes = listing.partitions, []
    usual = min(await admin.broker_count(), MOST_REPLICAS)
    sources = await admin.settings({s.like or "" for s in specs} & known.keys())
    for spec in specs:
        like, replicas = spec.like or "", spec.replicas or usual
        settings = spec.settings_on(admin.broker, sources.get(like, {}), replicas)
        count = spec.partitions or known.get(like, -1)  # Or the broker's default.
        wishes.append(NewTopic(spec.name, count, replicas, config=settings))
    return await admin.create(wishes, is_trial)


def _in_words(error: KafkaError) -> str:
    words = error.str().rstrip(".")
    if error.code() in _BY_ITS_RULES and "replication factor" not in words.lower():
        setting = "max-message-bytes" if SIZE_LIMIT in words else "topic-settings"
        return f"{words}. Set `{setting}` on the connection"
    return words
