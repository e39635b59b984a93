"""The agent of durable runs: applies their commands, and runs those of its partitions."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial

from metroline.agents.table import Definition, Table
from metroline.cluster.control import Control
from metroline.config.model import Config
from metroline.kafka.connection import Connection
from metroline.kafka.lane import CANCEL_GRACE_SECONDS, Lane, LaneClosed
from metroline.kafka.lone_lane import LoneLane
from metroline.runs.backlog import Backlog
from metroline.runs.partition import DurableFlow, RunPartition
from metroline.runs.starter import RunStarter
from metroline.tables.runs.keys import INDEXES
from metroline.tables.runs.rules import CommandTopics, RunRules
from metroline.tables.storage.heap import keep_one_heap
from metroline.tables.storage.task import TableTask
from metroline.tables.topics import DEAD_LETTERS, METRO, RUNS, TableTopics


class Runs:
    def __init__(
        self,
        config: Config,
        flows: Mapping[str, DurableFlow],
        connection: Connection,
        control: Control,
        clock: Callable[[], float],
    ) -> None:
        keep_one_heap()
        self.flows = dict(flows)
        self.now = lambda: int(clock() * 1000)
        tables = (METRO, RUNS, DEAD_LETTERS)
        metro, runs, letters = (TableTopics.of(config, one).commands.name for one in tables)
        topics = CommandTopics(metro, runs, letters, config.tables.partitions)
        self.rules = partial(RunRules, topics, self.now)
        definition = Definition(RUNS, self.rules, INDEXES, serve=self._serve)
        health = connection.health if config.has_durable_flows else connection.health.optional()
        self.table = Table(definition, config, connection, health)
        #: Those that this worker owns, by their number.
        self.partitions: dict[int, RunPartition] = {}
        self._backlog = Backlog(control, self.partitions)
        self._drain_seconds = config.drain_timeout.total_seconds()
        self._is_wanted = asyncio.Event()
        for name, flow in flows.items():
            self.add(name, flow)

    def add(self, name: str, flow: DurableFlow) -> None:
        self.flows[name] = flow
        if isinstance(flow.attempts, RunStarter):
            self._backlog.pace(name, flow.attempts.backlog)
            self._is_wanted.set()
        for partition in self.partitions.values():
            partition.take_up(name)

    async def remove(self, name: str) -> None:
        """Its steps that are under way end and are stored. Its runs stay in the table."""
        if self.flows.pop(name, None):
            self._backlog.holds.pop(name, None)
            seconds = self._drain_seconds
            if drains := [one.drain(name, seconds) for one in self.partitions.values()]:
                await asyncio.wait(drains, timeout=seconds + CANCEL_GRACE_SECONDS)

    async def run(self) -> None:
        await self.table.open()
        if not self.table.is_in_use:
            await self._is_wanted.wait()
            await self.table.open(is_wanted=True)
        await self._backlog.run()

    async def _serve(self, lane: Lane, task: TableTask) -> None:
        """When the partition is given up, each step that is under way ends and is stored first."""
        tp = lane.topic_partition
        partition = RunPartition(task, self.flows, self.now, lambda _: LoneLane(tp))
        self.partitions[lane.partition], task.on_commit = partition, partition.committed
        task.submitters = lambda: len(partition.executions)
        running = asyncio.create_task(partition.run())
        running.add_done_callback(lambda _: lane.stop_intake())
        try:
            await task.serve()
        except LaneClosed:
            partition.stop_intake()
            await task.drain(running)
            running.result()  # It may be why the lane has closed.
            raise
        finally:
            del self.partitions[lane.partition]
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
