"""Looks for retries and held keys that no flow will run, and Spring's letters that none shows.

Nothing records an earlier configuration. What it left is found from the topics' names, the groups'
offsets, and the headers of each partition's last records.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing

from metroline.config.flows import ConsumerSettings, FlowSettings
from metroline.config.model import Config
from metroline.config.retry import dead_letter_topic, held_topic, retry_number, source_of, suffix_of
from metroline.delivery.retry_topics import furthest, is_read_by_name, may_be_springs
from metroline.kafka import retry_headers
from metroline.kafka.admin.admin import Admin, PartitionOffsets
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.reader import read_range
from metroline.kafka.records import TopicPartition
from metroline.tables.held_keys.tallies import HeldCounts
from metroline.topology.tables import copier_group
from metroline.topology.watch import watch

LONGEST_PAUSE_SECONDS = 60.0
#: Of each partition: at the first look, and of what has come since at a later one.
FIRST_RECORDS = 1000
LATER_RECORDS = 100


async def watch_for_stranded(config: Config, connection: Connection) -> None:
    stranded = Stranded(config, connection.name, trusts_live_groups=True)

    def look(admin: Admin) -> AsyncIterator[str]:
        return stranded.warnings(admin, connection.topics.partitions)

    await watch(connection, look, "look for stranded retries", LONGEST_PAUSE_SECONDS)


class Stranded:
    """For one connection. A later look reads only what is new."""

    def __init__(self, config: Config, connection: str, *, trusts_live_groups: bool) -> None:
        self._config = config
        self._connection = connection
        #: Not for `check`: the worker that runs them now may be the one about to be replaced.
        self._trusts_live_groups = trusts_live_groups
        #: By source and name, on this cluster.
        self._flows: dict[str, dict[str, FlowSettings]] = defaultdict(dict)
        for path, flow in config.flows():
            if config.is_one_cluster(config.broker_of(flow), connection):
                self._flows[flow.topic][str(path[-1])] = flow
        self._known: set[str] = set()
        #: The source of each topic that is watched.
        self._sources: dict[str, str] = {}
        self._read_up_to: dict[TopicPartition, int] = {}
        #: By topic and group, the offset of the last retry on each partition.
        self._last: dict[str, dict[str | None, dict[TopicPartition, int]]] = defaultdict(dict)
        #: Those known to be retry topics. Spring's dead letters have the same headers as retries.
        self._for_retries: set[str] = set()
        self._tallies = HeldCounts()

    async def warnings(self, admin: Admin, existing: Mapping[str, int]) -> AsyncIterator[str]:
        """Raises one of BROKER_ERRORS."""
        await self._choose(admin, existing)
        for topic in sorted(self._named() - existing.keys()):
            yield (
                f"{topic} is in take-over, but does not exist on {self._connection}, or an ACL "
                "denies it. `metroline topics` lists the rights needed."
            )
        for source in sorted({*self._flows, *self._sources.values()}):
            async for text in self._held(admin, source, existing.get(held_topic(source), 0)):
                yield text
        if not (watched := self._sources.keys() & existing.keys()):
            return
        progress: dict[str, dict[TopicPartition, PartitionOffsets]] = defaultdict(dict)
        for tp, at in (await admin.progress(None, watched)).items():
            progress[tp.topic][tp] = at
        for topic in sorted(progress):
            source = self._sources[topic]
            try:
                for tp, at in progress[topic].items():
                    await self._read(admin, source, tp, at)
            except BROKER_ERRORS as error:
                if source_of(topic):
                    yield f"Retries may wait on {topic}, which cannot be read: {describe(error)}."
            async for text in self._judge(admin, source, topic, progress[topic]):
                yield text

    async def _held(self, admin: Admin, source: str, partitions: int) -> AsyncIterator[str]:
        """A worker does not read a second time what its own flow keeps writing. `check` does."""
        config, topic, consumers = (
            self._config,
            held_topic(source),
            self._consumers(source).values(),
        )
        if self._trusts_live_groups and any(config.retry_of(one).keep_order for one in consumers):
            return
        counts = Counter[str]()
        for number in range(partitions):
            counts.update(await self._tallies.of(admin, TopicPartition(topic, number)))
        for group in sorted(counts.keys() - map(config.group_of, consumers)):
            is_ours = any(config.group_of(f) == group for f in self._flows.get(source, {}).values())
            if is_ours or not (self._trusts_live_groups and await admin.is_reading(group, source)):
                yield (
                    f"The group {group} holds messages on {topic} ({counts[group]:,}), and no "
                    f"consumer here reads {source} in it. Unless one does elsewhere, they are "
                    "stranded. Keep a consumer in that group until they have run."
                )

    def _consumers(self, source: str) -> dict[str, ConsumerSettings]:
        consumers = self._config.all_consumers
        return {name: consumers[name] for name in self._flows.get(source, ()) if name in consumers}

    def _named(self) -> set[str]:
        return {
            topic
            for one in self._config.consumers.values()
            if self._config.broker_of(one) == self._connection
            for topic in (*one.take_over.retry_topics, *one.take_over.dlts)
        }

    async def _choose(self, admin: Admin, existing: Mapping[str, int]) -> None:
        """Watch the retry topics of today's sources and of former ones, and what may be such."""
        config, new = self._config, existing.keys() - self._known
        if not new:
            return
        consumers = [one for source in self._flows for one in self._consumers(source).values()]
        named = {topic: one.topic for one in consumers for topic in one.take_over.retry_topics}
        dlts = {topic for one in consumers for topic in config.older_dlts_of(one)}
        dlts |= {dead_letter_topic(one.topic) for one in consumers}
        prefixes = tuple({one.topic for one in consumers})
        others = {}
        for topic in new - dlts - self._flows.keys() - set(map(held_topic, self._flows)):
            if (source := named.get(topic) or source_of(topic)) and source in self._flows:
                self._sources[topic] = source
            elif source:
                others[topic] = source
            elif topic.startswith(prefixes):
                self._sources[topic] = max(filter(topic.startswith, prefixes), key=len)
        # We once read a source if one of our groups has offsets on it, or on its DLT.
        signs = {name for one in others.values() for name in (one, dead_letter_topic(one))}
        groups = {config.id, copier_group(config), *(config.group_of(f) for _, f in config.flows())}
        topic_partitions = [TopicPartition(topic, 0) for topic in signs & existing.keys()]
        read = {tp.topic for tp in (await furthest(admin, groups, topic_partitions))[0]}
        for topic, source in others.items():
            if source in read or dead_letter_topic(source) in read:
                self._sources[topic] = source
        self._known |= new

    async def _read(
        self, admin: Admin, source: str, topic_partition: TopicPartition, at: PartitionOffsets
    ) -> None:
        topic, before = topic_partition.topic, self._read_up_to.get(topic_partition)
        start = max(at.start, before or 0, at.end - (LATER_RECORDS if before else FIRST_RECORDS))
        if topic not in self._sources or start == at.end:
            return
        is_certain = retry_number(source, topic) is not None or topic in self._named()
        is_named = is_certain or source_of(topic) == source
        is_numbered = topic.rpartition("-")[2].isdigit()
        async with aclosing(read_range(admin, topic_partition, start, at.end)) as chunks:
            async for chunk in chunks:
                for record in chunk:
                    retry, _ = retry_headers.read_dead(topic_partition, record)
                    if not (is_certain or retry_headers.came_from(record, source)):
                        if not is_named:  # It only has a similar name.
                            del self._sources[topic]
                            return
                        continue
                    self._last[topic].setdefault(retry.group, {})[topic_partition] = record.offset
                    if is_named or (retry.due and (is_numbered or retry.due > record.timestamp)):
                        self._for_retries.add(topic)
                await asyncio.sleep(0)  # Heartbeats share the event loop.
        self._read_up_to[topic_partition] = at.end

    async def _judge(
        self,
        admin: Admin,
        source: str,
        topic: str,
        progress: Mapping[TopicPartition, PartitionOffsets],
    ) -> AsyncIterator[str]:
        config, flows = self._config, self._flows.get(source, {})
        consumers = self._consumers(source)
        by_group = {config.group_of(flow): name for name, flow in flows.items()}
        usual = next(iter(by_group), config.id)
        if topic not in self._for_retries:
            owners = {by_group.get(group or usual, "") for group in self._last[topic]}
            for owner in sorted(owners & consumers.keys()):
                yield (
                    f"{topic} holds failed messages of {owner}, which does not read it. Add it to "
                    f"consumers.{owner}.take-over.dlts or, if it is a retry topic, to retry-topics."
                )
            return
        for named, last in self._last[topic].items():
            group = named or usual
            consumer = consumers.get(by_group.get(group, ""))
            if consumer and (
                is_read_by_name(consumer, topic) or may_be_springs(config, consumer, topic)
            ):
                continue
            groups = list(dict.fromkeys([group, group + suffix_of(source, topic)]))
            done, hidden = await furthest(admin, groups, last)
            if not any(
                max(done.get(tp, 0), progress[tp].start) <= offset < progress[tp].end
                for tp, offset in last.items()
                if tp in progress
            ):
                continue
            if self._trusts_live_groups and any([await admin.is_reading(g, topic) for g in groups]):
                continue
            text = self._explain(source, topic, group, by_group.get(group))
            if hidden and not done:
                text += f" They may have run: an ACL hides the offsets of {hidden[0]} (Describe)."
            yield text

    def _explain(self, source: str, topic: str, group: str, owner: str | None) -> str:
        consumers = self._consumers(source)
        if owner in consumers:
            return (
                f"Retries of {owner} are stranded on {topic}, which it does not read. "
                f"Add it to consumers.{owner}.take-over.retry-topics."
            )
        if consumers and not owner:
            return (
                f"Retries on {topic} belong to the group {group}, and {', '.join(consumers)} will "
                "skip them. Unless that group still runs, they are stranded. To take them over, "
                "set `group` to that."
            )
        cause = f"{owner} is a trigger" if owner else f"no consumer reads {source}"
        return (
            f"Retries of the group {group} are stranded on {topic}, as {cause}. "
            f"Keep a consumer of {source} in that group until they have run."
        )
