"""A table's agent: it is changed only by commands, on the partitions that this worker is given."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from metroline.config.model import Config
from metroline.core import clock
from metroline.core.health import Health
from metroline.gate.inlet import Chunk, Inlet
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS
from metroline.kafka.group.member import Member
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.records import TopicPartition
from metroline.tables.browse import PartitionMoved
from metroline.tables.storage.changelog import Changelog
from metroline.tables.storage.refusals import RefusalCache
from metroline.tables.storage.state_store import Indexes, StateStore
from metroline.tables.storage.task import MOST_COMMANDS, TableTask
from metroline.tables.storage.transaction import Rules, Transaction
from metroline.tables.storage.writer import ChangelogPartition
from metroline.tables.topics import TableTopics
from metroline.topology.tables import TABLES, table_topics

#: How often an idle partition learns that no command is on its way, and so how late its timers are.
CLOCK_SECONDS = 0.4

T = TypeVar("T")


class Definition(NamedTuple):
    name: str
    rules: Callable[[Transaction], Rules]
    indexes: Indexes
    on_restored: Callable[[], None] = lambda: None
    #: Serves a partition once it is restored, for a table whose owner has more to do than that.
    serve: Callable[[Lane, TableTask], Awaitable[None]] = lambda _, task: task.serve()


class Table:
    def __init__(
        self, definition: Definition, config: Config, connection: Connection, health: Health
    ) -> None:
        topics = TableTopics.of(config, definition.name)
        self.commands, self.changelog = topics.commands.name, topics.changelog.name
        self.partitions = config.tables.partitions
        entry = TABLES[definition.name]
        who = entry.title[0].upper() + entry.title[1:]
        specs = [use.spec for use in table_topics(config, definition.name)]
        self._ask_for_topics = partial(connection.topics.need, who, specs, health)
        #: One that the configuration does not use is served only if an earlier one has left it.
        self.is_in_use = entry.is_used(config)
        self.need = (
            self._ask_for_topics() if self.is_in_use else connection.topics.need(who, [], Health())
        )
        self.inlet = Inlet(f"metroline.{definition.name}", self.commands, self.apply)
        #: The committed state of the ready partitions. Never keep one across an await.
        self.stores: dict[int, StateStore] = {}
        self._definition = definition
        self._group = topics.group
        self._connection = connection
        self._folder = config.data_dir / self.changelog
        self._health = health
        self.refusals = RefusalCache()
        self._member: Member | None = None
        self._tasks: dict[TopicPartition, TableTask] = {}
        #: By partition. Each is done once its task has ended.
        self._endings: dict[int, asyncio.Future[Any]] = {}

    async def apply(self, chunks: AsyncIterator[Chunk]) -> None:
        """A command is finished once its changes and its results have been committed together."""
        async for feed, commands in chunks:
            feed.waiting[self] = task = self._tasks[feed.lane.topic_partition]
            task.add(commands, feed.look_for_room)

    def follow(self, config: Config) -> None:
        """A reload can change the topics that it writes for others."""
        if self.is_in_use:
            self.need.specs = [use.spec for use in table_topics(config, self._definition.name)]

    async def open(self, is_wanted: bool = False) -> None:
        """`is_wanted` says that the configuration has come to use it."""
        await self.need.met.wait()
        if not self.is_in_use:
            if not is_wanted and self.changelog not in self._connection.topics.partitions:
                return
            self.is_in_use, self.need = True, self._ask_for_topics()
            await self.need.met.wait()
        self._member = member = await self._connection.group(self._group, self._health)
        await member.read(self.commands, self._serve, is_table=True)
        member.add_future(self._keep_time())

    def owners(self) -> dict[int, str]:
        """The address of each partition's worker, as of the last rebalance."""
        peers = self._member.peers if self._member else ()
        return {
            tp.partition: peer.url for peer in peers if peer.url for tp in peer.topic_partitions
        }

    async def submit(self, partition: int, change: Callable[[Any], T]) -> T:
        """The change is given the rules of a transaction, and this ends once that is committed.

        Raises PartitionMoved, and then it may have been committed or not.
        """
        if not (task := self._tasks.get(TopicPartition(self.commands, partition))):
            raise PartitionMoved
        ended = self._endings[partition]
        committed = task.submit(change)
        await asyncio.wait([committed, ended], return_when=asyncio.FIRST_COMPLETED)
        if not committed.done():
            raise PartitionMoved
        return committed.result()

    def has_applied_all(self, partitions: Collection[int], before: int) -> bool:
        """Of the commands that were written by then, in milliseconds since 1970."""
        tasks = (task for tp, task in self._tasks.items() if tp.partition in partitions)
        return all(task.caught_up_at >= before for task in tasks)

    async def _keep_time(self) -> None:
        topics = self._connection.topics
        while True:
            await asyncio.sleep(CLOCK_SECONDS)
            at, led = clock.time_ns() // 1_000_000, self._tasks.keys() - topics.leaderless_since
            with suppress(*BROKER_ERRORS):  # Then time stands still. Topics reports the cause.
                for tp, end in (await topics.reachable_admin().offsets(led, "latest")).items():
                    if task := self._tasks.get(tp):
                        task.note_end(end, at)

    async def _serve(self, lane: Lane) -> None:
        if lane.partition >= self.partitions:
            return  # It was added by mistake, which is reported. No command goes there.
        tp = TopicPartition(self.changelog, lane.partition)
        admin, share = self._connection.topics.reachable_admin, ChangelogPartition(tp, self._group)
        folder = self._folder / str(lane.partition)
        # After a failed restore, the lane's own reason tells more than this one.
        reason = None if lane.condition.reason else f"{tp} is restoring."
        with (
            self._health.condition(reason) as restoring,
            closing(StateStore(folder, self._definition.indexes)) as store,
            closing(Changelog(lane, admin, share, store, self.refusals)) as changelog,
        ):
            has_data = await lane.unless_closed(changelog.open())
            at = await lane.unless_closed(changelog.restore.resume_at(has_data))
            task = TableTask(lane, changelog, self._definition.rules, at)
            self._tasks[lane.topic_partition], self.stores[lane.partition] = task, store
            self._endings[lane.partition] = asyncio.get_running_loop().create_future()
            chunks = lane.chunks(at.next_offset, MOST_COMMANDS)
            feeding = asyncio.create_task(self.inlet.serve(lane, chunks))
            try:
                self._definition.on_restored()
                restoring.withdraw()
                await self._definition.serve(lane, task)
            finally:
                del self._tasks[lane.topic_partition], self.stores[lane.partition]
                self._endings.pop(lane.partition).cancel()
                if not feeding.cancel():
                    with suppress(LaneClosed):
                        feeding.result()
