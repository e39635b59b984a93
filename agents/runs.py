"""The agent of durable runs: applies their commands, and runs those of its partitions."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial

from metroline.agents.table import Definition, Table
from metroline.config.model import Config
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.lone_lane import LoneLane
from metroline.runs.partition import DurableFlow, RunPartition
from metroline.tables.runs.keys import INDEXES
from metroline.tables.runs.rules import MetroAddress, RunRules
from metroline.tables.storage.task import TableTask
from metroline.tables.topics import METRO, RUNS, TableTopics


class Runs:
    def __init__(
        self,
        config: Config,
        flows: Mapping[str, DurableFlow],
        connection: Connection,
        clock: Callable[[], float],
    ) -> None:
        self.flows = flows
        self.now = lambda: int(clock() * 1000)
        metro = MetroAddress(TableTopics.of(config, METRO).commands.name, config.tables.partitions)
        self.rules = partial(RunRules, metro, self.now)
        definition = Definition(RUNS, self.rules, INDEXES, serve=self._serve)
        self.table = Table(definition, config, connection, connection.health)
        #: Those that this worker owns, by their number.
        self.partitions: dict[int, RunPartition] = {}

    async def _serve(self, lane: Lane, task: TableTask) -> None:
        """When the partition is given up, each step that is under way ends and is stored first."""
        tp = lane.topic_partition
        partition = RunPartition(task, self.flows, self.now, lambda _: LoneLane(tp))
        self.partitions[lane.partition], task.on_commit = partition, partition.committed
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
