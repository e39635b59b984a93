"""The topics of one source."""

import zlib
from collections.abc import Iterator
from functools import partial

from metroline.config.model import Config
from metroline.kafka.admin.retention import HOUR_MS, TOMBSTONES
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.tables.topics import LONGEST_CONTROL_READ_MS, control_topic
from metroline.topology.roles import Role, TopicUse

#: Stored positions are found by this number, so it must be the same in every release.
PARTITIONS = 8


def partition_of(source: str) -> int:
    return zlib.crc32(source.encode()) % PARTITIONS


def transactional_id(config: Config, source: str) -> str:
    return f"{config.id}-source-{source}"


def positions_topic(config: Config) -> TopicSpec:
    """Its name is also that of its group. Small segments keep a take-over short."""
    return TopicSpec(
        f"{config.id}-sources",
        partitions=PARTITIONS,
        replicas=config.tables.replicas,
        settings={"segment.bytes": str(1 << 20), TOMBSTONES: str(HOUR_MS)},
        cleanup="compact",
        why="it must have {}",
        tombstone_ms=LONGEST_CONTROL_READ_MS,
    )


def source_topics(config: Config, name: str) -> Iterator[TopicUse]:
    settings = config.sources[name]
    use = partial(TopicUse, config.broker_of(settings), user=name)
    yield from (use(TopicSpec(topic, essential=False), Role.TARGET) for topic in settings.topics)
    yield use(control_topic(config), Role.CONTROL, is_optional=True)
    if not settings.http:
        spec, ids = positions_topic(config), (transactional_id(config, name),)
        yield use(spec, Role.POSITIONS, group=spec.name, transactional_ids=ids)
