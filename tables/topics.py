"""The internal topics and groups, and the settings that they need."""

from dataclasses import replace
from typing import NamedTuple, Self

from metroline.config.flows import ConsumerSettings
from metroline.config.model import Config
from metroline.config.retry import held_topic
from metroline.config.topic_settings import SIZE_LIMIT
from metroline.kafka.admin.retention import DAY_MS, HOUR_MS, TOMBSTONES, outlasting
from metroline.kafka.admin.topic_spec import TopicSpec

METRO = "metro"
DEAD_LETTERS = "dead-letters"
RUNS = "runs"
#: The most that Confluent Cloud allows.
CHANGELOG_BYTES = 8 << 20
#: Larger than a source's records, which a command wraps.
COMMAND_BYTES = CHANGELOG_BYTES - (256 << 10)
#: A rebuild that has read a value must reach its tombstone before compaction removes that.
LONGEST_REBUILD_MS = HOUR_MS
#: A read of the control topic that takes longer is done again, for the same reason.
LONGEST_CONTROL_READ_MS = 60_000
#: Until then a worker that comes back can go on from its disk.
COMPACTION_LAG_MS = 600_000
_KEPT = {
    SIZE_LIMIT: str(CHANGELOG_BYTES),
    "min.compaction.lag.ms": str(COMPACTION_LAG_MS),
    "segment.bytes": str(64 << 20),
    TOMBSTONES: str(DAY_MS),
}


class TableTopics(NamedTuple):
    group: str
    commands: TopicSpec
    changelog: TopicSpec

    @classmethod
    def of(cls, config: Config, table: str) -> Self:
        prefix = f"{config.id}-{table}"
        changelog = _spec(config, f"{prefix}-changelog", "compact", _KEPT)
        changelog = replace(changelog, tombstone_ms=LONGEST_REBUILD_MS)
        return cls(f"{prefix}-table", _log_spec(config, f"{prefix}-commands"), changelog)


def replays_topic(config: Config) -> TopicSpec:
    """Its name is also that of its group."""
    return _log_spec(config, f"{config.id}-replays")


def control_topic(config: Config) -> TopicSpec:
    """Small segments, since every worker reads what has not been compacted when it starts."""
    settings = {"segment.bytes": str(1 << 20), TOMBSTONES: str(HOUR_MS)}
    name, replicas = f"{config.id}-control", config.tables.replicas
    spec = TopicSpec(name, None, 1, replicas, settings, cleanup="compact", why="it must have 1")
    return replace(spec, tombstone_ms=LONGEST_CONTROL_READ_MS)


def held_spec(consumer: ConsumerSettings) -> TopicSpec:
    settings = dict(_KEPT)
    if (largest := consumer.limits.record) > CHANGELOG_BYTES:
        settings[SIZE_LIMIT] = str(min(largest + (256 << 10), 2**31 - 1))
    name, source = held_topic(consumer.topic), consumer.topic
    spec = TopicSpec(name, source, settings=settings, cleanup="compact", is_alike=True)
    return replace(spec, tombstone_ms=LONGEST_REBUILD_MS)


def _log_spec(config: Config, name: str) -> TopicSpec:
    settings = {
        SIZE_LIMIT: str(COMMAND_BYTES),
        **outlasting(),
        "message.timestamp.type": "LogAppendTime",  # No worker's clock can make things expire.
    }
    return replace(_spec(config, name, "delete", settings), leaves_headroom=True, wait_ms=0)


def _spec(config: Config, name: str, cleanup: str, settings: dict[str, str]) -> TopicSpec:
    tables = config.tables
    return TopicSpec(name, None, tables.partitions, tables.replicas, settings, cleanup=cleanup)
