"""How far the flows of one connection have come, and so what is to be read there."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from metroline.agents.flow_agent import FlowAgent
from metroline.kafka.admin.admin import Listing
from metroline.kafka.admin.open_transactions import hidden_ranges, still_hidden
from metroline.kafka.errors import BROKER_ERRORS, DENIED, describe, failure
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.records import TopicPartition
from metroline.operations.find.holding import key_registries
from metroline.operations.find.reading import ScanOrder, ScanResult, TopicKind, read
from metroline.operations.find.retention import deleted_until
from metroline.operations.find.timeline import MessagePath

#: Reading a group's offsets takes a Kafka client of its own.
GROUPS_AT_ONCE = 8
ASK_SECONDS = 8.0


def route_of(agent: FlowAgent) -> MessagePath:
    group = agent.flow.config.group_of(agent.settings)
    return MessagePath(agent.flow.name, group, agent.settings.topic, agent.retry_groups, agent.dlt)


class GroupProgress:
    """A message is written to its next place before it is finished at its last.

    So the commits are noted first, and the topics' ends later. Then no message slips between them.
    """

    def __init__(self, agents: Sequence[FlowAgent]) -> None:
        self.routes = [route_of(agent) for agent in agents]
        #: By group. One whose offsets cannot be read is left out.
        self.commits: dict[str, dict[TopicPartition, Position]] = {}
        self.reading = ScanResult()
        #: By retry topic or DLT, the latest timestamp that a deleted record can have had.
        self.deleted_until: dict[str, float] = {}
        self.problems: list[str] = []
        self._connection = agents[0].connection
        self._admin = self._connection.topics.reachable_admin
        self._listing = Listing({}, set(), {}, set(), {})
        self._kinds: dict[str, TopicKind] = {
            agent.settings.topic: "schedule" if agent.next_due else "source" for agent in agents
        }
        self._framed: set[str] = set()
        self._key_formats: set[str] = {agent.settings.key_format for agent in agents}
        for agent, route in zip(agents, self.routes, strict=True):
            self._kinds |= dict.fromkeys(route.failures, "failures")
            self._framed.update([route.source, *route.failures] if key_registries(agent) else [])

    async def note_commits(self) -> None:
        topics, turns = defaultdict(set), asyncio.Semaphore(GROUPS_AT_ONCE)
        for route in self.routes:
            for topic, group in {route.source: route.group, **route.retries}.items():
                topics[group].add(topic)
        try:
            self._listing = await self._admin().list(self._kinds)
        except BROKER_ERRORS as error:
            self._give_up(error)
            return
        deadline = asyncio.get_running_loop().time() + ASK_SECONDS

        async def ask(group: str) -> None:
            topic_partitions = [
                tp for tp in self._listing.topic_partitions() if tp.topic in topics[group]
            ]
            try:
                async with asyncio.timeout_at(deadline), turns:
                    found = await self._admin().positions(group, topic_partitions)
            except BROKER_ERRORS as error:
                self.problems.append(f"The group {group}'s offsets are unknown: {describe(error)}.")
                return
            ids = self._listing.ids  # An offset means nothing on a topic that was made again.
            self.commits[group] = {
                tp: at for tp, at in found.items() if at.note.topic_id in ("", ids[tp.topic])
            }

        await asyncio.gather(*map(ask, topics))

    async def read(self, typed: str, since: int) -> None:
        if not self._kinds:
            return
        try:
            admin = self._admin()
            hidden = await hidden_ranges(admin, self._listing.topic_partitions())
            ranges = await self._ranges(since)
        except BROKER_ERRORS as error:
            self._give_up(error)
            return
        name, broker = self._connection.name, self._connection.broker
        self.reading = await read(
            ScanOrder(typed, name, broker, ranges, self._kinds, self._framed, self._key_formats)
        )
        unread = self.reading.unread
        unread |= await still_hidden(admin, hidden)
        unread |= dict.fromkeys(self._listing.denied, describe(failure(DENIED)))
        unread |= {at.topic: "a partition has no leader" for at in self._listing.leaderless}
        await self._note_deletions()  # After the read, as retention goes on meanwhile.
        for route in self.routes:
            if route.source not in self._listing.partitions:
                unread.setdefault(route.source, "the topic does not exist")
        by_cause = defaultdict(list)
        for topic, cause in sorted(unread.items()):
            by_cause[cause].append(topic)
        for cause, topics in by_cause.items():
            self.problems.append(f"Not all of {', '.join(topics)} was searched: {cause}.")

    async def _note_deletions(self) -> None:
        failures = {topic for route in self.routes for topic in route.failures}
        topic_partitions = [tp for tp in self._listing.topic_partitions() if tp.topic in failures]
        try:
            async with asyncio.timeout(ASK_SECONDS):
                admin = self._admin()
                self.deleted_until = await deleted_until(
                    admin, topic_partitions, self.commits.values()
                )
        except BROKER_ERRORS as error:
            cause = f"what retention has deleted is unknown: {describe(error)}"
            self.reading.unread |= dict.fromkeys(failures - self.reading.unread.keys(), cause)

    def _give_up(self, error: Exception) -> None:
        name = self._connection.name
        self.problems.append(f"The topics on {name} were not searched: {describe(error)}.")
        self.reading, self._kinds = ScanResult(unread=dict.fromkeys(self._kinds, "")), {}

    async def _ranges(self, since: int) -> dict[TopicPartition, tuple[int, int]]:
        """From `since` on, and any retry that still waits."""
        admin, topic_partitions = self._admin(), self._listing.topic_partitions()
        firsts, timely = await asyncio.gather(
            admin.offsets(topic_partitions, "earliest"),
            admin.offsets(topic_partitions, max(since, 0)),
        )
        ends = await admin.offsets(topic_partitions, "latest")
        starts = {tp: ends[tp] if at < 0 else at for tp, at in timely.items()}

        def undone(group: str, topic: str) -> dict[TopicPartition, int]:
            commits = self.commits.get(group)
            return {
                tp: max(commits[tp].offset if tp in commits else 0, firsts[tp])
                for tp in topic_partitions
                if tp.topic == topic and commits is not None
            }

        for route in self.routes:
            for topic, group in route.retries.items():
                starts |= {tp: min(at, starts[tp]) for tp, at in undone(group, topic).items()}
            if any(at < starts[tp] for tp, at in undone(route.group, route.source).items()):
                self.problems.append(
                    f"{route.flow} has not finished some records that are older than `since`. "
                    "Give an earlier one to search those too."
                )
        return {tp: (at, ends[tp]) for tp, at in starts.items() if at < ends[tp]}
