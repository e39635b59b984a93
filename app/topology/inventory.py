"""Every topic, group, transactional id and right that a configuration needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from metroline.agents.dead_letters import letter_topics
from metroline.agents.dlt_copier import copier_group
from metroline.agents.metro import metro_topics
from metroline.config.flows import ConsumerSettings
from metroline.config.model import Config
from metroline.config.schedules import ScheduleSettings
from metroline.core import clock
from metroline.delivery.due_times import schedule_topic
from metroline.flow.flow import Flow
from metroline.kafka.admin.retention import DAY_MS
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.kafka.records import TopicPartition
from metroline.tables.held_keys.queues import namespace_of
from metroline.tables.storage.writer import ChangelogPartition
from metroline.tables.topics import DEAD_LETTERS, METRO, TableTopics, control_topic, replays_topic
from metroline.topology.required_topics import topics_needed

#: DescribeConfigs lets a worker notice a wrong cleanup.policy or retention. It works without.
_OURS = ("Read", "Write", "DescribeConfigs")
_VIEW = "the dead-letter view"
_CONTROL = "for pauses and the backup of offsets"


class Acl(NamedTuple):
    kind: Literal["topic", "group", "transactional-id", "cluster"]
    name: str
    operations: tuple[str, ...]
    pattern: Literal["literal", "prefixed"] = "literal"


@dataclass
class Inventory:
    """For one connection."""

    topics: dict[str, TopicSpec] = field(default_factory=dict)
    #: By topic, what it is for.
    uses: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    groups: set[str] = field(default_factory=set)
    #: By topic, the groups whose offsets say what is still needed on it.
    readers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: Those whose offsets are only looked at.
    older_groups: set[str] = field(default_factory=set)
    transactional_ids: list[str] = field(default_factory=list)
    #: Each is followed by a partition's number.
    id_prefixes: list[str] = field(default_factory=list)
    _rights: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add(self, spec: TopicSpec, use: str, rights: Iterable[str]) -> None:
        self.topics[spec.name] = max(
            self.topics.get(spec.name, spec), spec, key=TopicSpec.strictness
        )
        self.allow(spec.name, use, rights)

    def allow(self, topic: str, use: str, rights: Iterable[str]) -> None:
        """By itself, for a topic that is used if it exists."""
        self.uses[topic].append(use)
        self._rights[topic].update(rights)

    def is_optional(self, topic: str) -> bool:
        return self.uses[topic] in ([f"for {_VIEW}"], [_CONTROL])

    @property
    def acls(self) -> list[Acl]:
        writes = any("Write" in rights for rights in self._rights.values())
        return [
            *(Acl("topic", name, tuple(sorted(of))) for name, of in self._rights.items()),
            *(Acl("group", name, ("Read",)) for name in sorted(self.groups)),
            *(Acl("group", one, ("Describe",)) for one in sorted(self.older_groups - self.groups)),
            *(Acl("transactional-id", name, ("Write",)) for name in self.transactional_ids),
            *(Acl("transactional-id", one, ("Write",), "prefixed") for one in self.id_prefixes),
            *([Acl("cluster", "kafka-cluster", ("IdempotentWrite",))] if writes else []),
        ]


def take_inventory(config: Config, flows: Mapping[str, Flow]) -> dict[str, Inventory]:
    """By connection."""
    found = {name: Inventory() for name in config.brokers}
    for flow in flows.values():
        _add_flow(found, flow)
    for name in {config.broker_of(flow.settings) for flow in flows.values()}:
        found[name].add(control_topic(config), _CONTROL, _OURS)
    home = found[config.tables_broker]
    if config.metro.lines:
        _add_table(home, config, METRO, "Metro", metro_topics(config))
    _add_table(home, config, DEAD_LETTERS, _VIEW, letter_topics(config))
    home.groups.add(replays := replays_topic(config).name)
    home.readers[replays].add(replays)
    return found


def _add_flow(found: Mapping[str, Inventory], flow: Flow) -> None:
    config, settings = flow.config, flow.settings
    home, own = found[config.broker_of(settings)], config.topics_of(settings)
    for connection, specs in topics_needed(flow).items():
        for index, spec in enumerate(specs):
            if spec.name == control_topic(config).name:
                found[connection].add(spec, f"the rates of {flow.name}", _OURS)
            elif spec.is_alike:
                group = config.group_of(settings)
                home.add(spec, f"the held keys of {flow.name}", _OURS)
                share = ChangelogPartition(TopicPartition(spec.name, 0), group, namespace_of(group))
                home.id_prefixes.append(share.id_prefix)
            elif found[connection] is not home or index >= len(own):
                found[connection].add(spec, f"written by {flow.name}", ["Write"])
            elif index:
                role = "the DLT" if spec.name == own[-1] else "retries"
                home.add(spec, f"{role} of {flow.name}", _OURS)
            elif isinstance(settings, ScheduleSettings):
                times = replace(schedule_topic(config, settings), wait_ms=_longest_gap(settings))
                home.add(times, f"the due times of {flow.name}", _OURS)
            else:
                home.add(spec, f"read by {flow.name}", ["Read"])
    home.groups.add(config.group_of(settings))
    home.readers[settings.topic].add(config.group_of(settings))
    if isinstance(settings, ConsumerSettings):
        older = settings.take_over
        for topic in (*older.retry_topics, *older.dlts):
            home.allow(topic, f"taken over by {flow.name}", ["Read"])
        for topic in (*own[1:-1], *older.retry_topics):
            group, other = config.groups_on(settings, topic)
            home.groups.add(group)
            home.readers[topic].add(group)
            home.older_groups.add(other)
        home.groups.add(copier_group(config))
        home.readers[own[-1]].add(copier_group(config))


def _longest_gap(settings: ScheduleSettings) -> int:
    """Between due times of the coming year. The last one must stay, or a missed one is unknown."""
    now, longest = int(clock.time() * 1000), 0
    at = now
    while at < now + 366 * DAY_MS:
        due = settings.due_after(at)
        longest = max(longest, due - at, settings.due_after(due) - due)
        at = max(due, at + DAY_MS)
    return longest


def _add_table(
    home: Inventory, config: Config, table: str, title: str, specs: Iterable[TopicSpec]
) -> None:
    group, commands, changelog = TableTopics.of(config, table)
    home.readers[commands.name].add(group)
    for spec in specs:
        home.add(spec, f"for {title}", _OURS if spec.essential else ["Write"])
    home.groups.add(group)
    topic_partitions = (
        TopicPartition(changelog.name, number) for number in range(config.tables.partitions)
    )
    home.transactional_ids += (
        ChangelogPartition(tp, group).transactional_id for tp in topic_partitions
    )
