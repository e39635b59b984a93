"""The topics of each table. A new table is one entry in `TABLES`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from metroline.config.model import Config
from metroline.kafka.admin.retention import outlasting
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.kafka.records import TopicPartition
from metroline.tables.storage.writer import ChangelogPartition
from metroline.tables.topics import DEAD_LETTERS, METRO, RUNS, TableTopics, replays_topic
from metroline.topology.roles import Role, TopicUse


class TableEntry(NamedTuple):
    """Its commands, changelog, group and transactional ids follow from its name."""

    title: str
    is_used: Callable[[Config], bool] = lambda _: True
    #: True if flows run without it.
    is_optional: bool = False
    #: Topics that it writes and Metroline reads, each in a group of the topic's name.
    queues: Callable[[Config], Sequence[TopicSpec]] = lambda _: ()
    #: Topics that it writes for others to read.
    outputs: Callable[[Config], Sequence[TopicSpec]] = lambda _: ()


def _metro_outputs(config: Config) -> list[TopicSpec]:
    """What has expired or left by the clock is nowhere else, so it is kept for a person to see."""
    lines = config.metro.lines.values()
    names = {line.expired for line in lines} | {line.exit.to for line in lines if line.exit}
    return [
        TopicSpec(n, settings=outlasting(), essential=False) for n in sorted(filter(None, names))
    ]


TABLES = {
    METRO: TableEntry("Metro", lambda config: bool(config.metro.lines), outputs=_metro_outputs),
    RUNS: TableEntry("durable runs", lambda config: config.has_durable_flows),
    DEAD_LETTERS: TableEntry(
        "the dead-letter view", is_optional=True, queues=lambda config: [replays_topic(config)]
    ),
}


def table_topics(config: Config, table: str) -> Iterator[TopicUse]:
    entry, (group, commands, changelog) = TABLES[table], TableTopics.of(config, table)
    use = partial(TopicUse, config.tables_broker, user=entry.title, is_optional=entry.is_optional)
    partitions = (TopicPartition(changelog.name, n) for n in range(config.tables.partitions))
    ids = tuple(ChangelogPartition(tp, group).transactional_id for tp in partitions)
    yield use(commands, Role.TABLE, group=group)
    yield use(changelog, Role.TABLE, transactional_ids=ids)
    yield from (use(spec, Role.TABLE, group=spec.name) for spec in entry.queues(config))
    yield from (use(spec, Role.TABLE_OUTPUT) for spec in entry.outputs(config))


def copier_group(config: Config) -> str:
    """The group that copies every DLT into the table of dead letters."""
    return f"{config.id}-{DEAD_LETTERS}"
