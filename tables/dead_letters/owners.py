"""Which flow a letter belongs to. Flows get renamed, so its topic and its group decide."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from metroline.config.model import Config
from metroline.config.retry import dead_letter_topic, source_of
from metroline.tables.dead_letters.commands import Source


class Owner(NamedTuple):
    #: Empty if no flow has the letter.
    flow: str
    #: Why none has.
    reason: str | None = None
    #: Flows read its topic, but it is not known to have failed in any of them.
    is_foreign: bool = False


class Owners:
    def __init__(self, config: Config) -> None:
        self.follow(config)

    def follow(self, config: Config) -> None:
        """Go by this configuration from now on."""
        self._config = config
        self.flows = {str(path[-1]): flow for path, flow in config.flows()}
        self._by_topic: dict[str, list[str]] = defaultdict(list)
        #: By a DLT, or a retry topic whose name does not tell its source.
        self._behind: dict[str, list[str]] = defaultdict(list)
        for name, flow in self.flows.items():
            self._by_topic[flow.topic].append(name)
            topics = {dead_letter_topic(flow.topic)}
            if consumer := config.consumers.get(name):
                topics.update(config.older_dlts_of(consumer), consumer.take_over.retry_topics)
            for topic in topics:
                self._behind[topic].append(name)
        self.of = lru_cache(4096)(self._of)

    def _of(self, source: Source) -> Owner:
        readers, topic, group = self.readers(source), source.topic, source.group
        if not readers:
            return Owner("", f"no flow reads {topic} on {source.connection}")
        topic = self.flows[readers[0]].topic
        if group is None:
            if readers[1:]:
                return Owner("", f"no group is recorded, and several flows read {topic}", True)
            return Owner(readers[0])
        for name in readers:
            if self._config.group_of(self.flows[name]) == group:
                return Owner(name)
        return Owner("", f"no flow reads {topic} in the group {group}", True)

    def readers(self, source: Source) -> list[str]:
        """The flows of its topic, whatever their groups."""
        direct = self._near(source, self._by_topic.get(source.topic, []))
        if direct and not source.is_unmarked:
            return direct
        # A record that did not say where it came from has a DLT or a retry topic as its origin.
        topic = source.topic
        behind = self._behind.get(topic) or self._by_topic.get(source_of(topic) or "", [])
        return self._near(source, behind) or direct

    def _near(self, source: Source, names: list[str]) -> list[str]:
        """Those on its cluster. Once a connection is renamed, only the flow's name tells."""
        config = self._config
        brokers = {name: config.broker_of(self.flows[name]) for name in names}
        connection = config.find_broker(source.connection) or brokers.get(source.filed_under)
        if not connection:
            return []
        return [name for name in names if config.is_one_cluster(connection, brokers[name])]

    def target(self, source: Source, into: str = "") -> Owner:
        """Where a replay runs. `into` takes only the letters that no flow has."""
        owner = self.of(source)
        if not into or owner.flow == into:
            return owner
        if owner.flow:
            return Owner("", f"the flow {owner.flow} has that topic and group, and not {into}")
        return Owner(into) if into in self.flows else Owner("", f"there is no flow {into}")

    def address(self, name: str) -> Source:
        """That of a letter that has just failed in this flow."""
        flow, config = self.flows[name], self._config
        return Source(config.broker_of(flow), flow.topic, config.group_of(flow), name)
