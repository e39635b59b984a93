"""One partition of runs and one of Metro, with no broker: the real agent on a log in memory.

Wherever something is stored or sent, chance may kill the worker, just before or just after.
"""

import asyncio
from contextlib import suppress
from unittest.mock import MagicMock, patch

from metroline.agents import runs as agent
from metroline.core import clock
from metroline.core.health import Health
from metroline.core.run_context import RunContext
from metroline.gate.gate import Gate
from metroline.http import Reply
from metroline.kafka.lane import Fetched, LaneClosed
from metroline.kafka.lone_lane import LoneLane
from metroline.kafka.records import Record, TopicPartition
from metroline.runs.partition import DurableFlow
from metroline.runs.starter import RunStarter
from metroline.tables.runs import keys
from metroline.tables.runs.records import read_journal, read_run
from metroline.tables.storage.checkpoint import CHECKPOINT, Checkpoint
from metroline.tables.storage.state_store import StateStore
from metroline.tables.storage.task import TableTask
from metroline.tables.storage.writer import Refused

from harness.metro_table import MetroTable, Topics
from harness.project import load

RUNS, METRO, LETTERS = (f"test-{table}-commands" for table in ("runs", "metro", "dead-letters"))


def now():
    return int(clock.time() * 1000)


class _Topics(Topics):
    def forget_the_old(self):
        """A topic stays closed until the test opens it."""


class World:
    """The `model` answers the calls, and is told of each commit, record and crash.

    Each worker starts with one of the `files`, as in a deploy that is under way.
    """

    def __init__(self, folder, files, chance, model):
        self.chance, self.model = chance, model
        self.versions = [load(folder, text, http=self)[1]["payout"] for text in files]
        self._deploy()
        self.store, self.refusals = StateStore(folder / "runs", keys.INDEXES), _Topics()
        self.metro = MetroTable(folder / "metro")
        #: The compacted changelog, the commands of the runs, and those that Metro has yet to apply.
        self.changelog, self.commands, self.for_metro = {}, [], []
        #: The chance of a crash at each point.
        self.risk = 0
        self._worker = self._lane = None
        self._is_dead = True

    def close(self):
        self.store.close()
        self.metro.store.close()

    def runs(self):
        return {key[1:]: read_run(value) for key, value in self.store.under(keys.RUN)}

    def journal(self, id):
        return read_journal(self.store.get(keys.JOURNAL + id))

    def write(self, topic, record):
        if topic == RUNS:
            self.commands.append(Record(None, record.value, (), len(self.commands), now()))
        elif topic == METRO:
            self.for_metro.append(Record(None, record.value, timestamp=now()))
        elif topic != LETTERS:
            self.model.published(topic, record)

    async def consume(self, record):
        lane = LoneLane(TopicPartition(self.flow.settings.topic, 0))
        await self.starter.first(lane, record, RunContext())

    def run_metro(self, most=None):
        """Its time is that of its next command, until it has caught up."""
        commands = self.for_metro[:most]
        del self.for_metro[:most]
        sent = [one for command in commands for one in self.metro.run(command.timestamp, [command])]
        for topic, record in sent + ([] if self.for_metro else self.metro.run(now())):
            self.write(topic, record)

    # The worker's life.

    async def revive(self):
        """Start a worker, if there is none."""
        if self._is_dead or self._worker.done():
            await self.kill()
            self._deploy()
            self._is_dead, self._worker = False, asyncio.create_task(self._work())

    async def kill(self):
        self._die()
        if worker := self._worker:
            worker.cancel()
            await asyncio.wait([worker])
            if not worker.cancelled():
                worker.result()
        self._worker = None

    async def stop(self):
        """In an orderly way, so nothing is cut off."""
        await asyncio.sleep(0.001)
        if not self._is_dead:
            risk, self.risk = self.risk, 0
            self._lane.stop_intake()
            await self._worker
            self.risk, self._is_dead = risk, True

    async def lose_disk(self):
        await self.kill()
        before = list(self.store.items(b"\1", b"\xff"))
        self.store.wipe()
        self.store.write({key: value for key, value in self.changelog.items() if value is not None})
        assert list(self.store.items(b"\1", b"\xff")) == before, "an index has gone astray"

    def _deploy(self):
        self.flow = self.chance.choice(self.versions)
        self.starter = RunStarter(self.flow, self, self, Health(), clock.time, self.chance.random)

    def _die(self):
        if not self._is_dead:
            self._is_dead = True
            self.model.crashed()

    async def _crash_point(self):
        await asyncio.sleep(self.chance.choice([0, 0.002, 0.02, 0.15]))
        if self.chance.random() < self.risk:
            self._die()
        if self._is_dead:
            await asyncio.Future()

    async def _work(self):
        gate = Gate(3, 1 << 20, 0, [self.flow.services.hold])
        flows = {self.flow.name: DurableFlow(self.starter, gate)}
        with patch.object(agent, "Table") as table:
            agent.Runs(self.flow.config, flows, MagicMock(), MagicMock(), clock.time)
        definition, at = table.call_args[0][0], Checkpoint.decode(self.store.get(CHECKPOINT))
        self._lane = lane = LoneLane(TopicPartition(RUNS, 0), at.next_offset)
        task = TableTask(lane, self, definition.rules, at)

        async def fetch():
            offset = at.next_offset
            while True:
                await asyncio.sleep(self.chance.choice([0.02, 0.1, 0.3]))
                task.note_end(len(self.commands), now())
                if records := self.commands[offset:]:
                    lane.accept(Fetched(records, 0, offset := len(self.commands)))

        async def feed():
            with suppress(LaneClosed):
                async for records in lane.chunks():
                    task.add(records, lambda: None)

        async with asyncio.TaskGroup() as tasks:
            fetching = tasks.create_task(fetch())
            tasks.create_task(feed())
            with suppress(LaneClosed):
                await definition.serve(lane, task)
            fetching.cancel()

    # What the worker takes for its changelog, its producer and its HTTP client.

    async def commit(self, changes, outputs):
        await self._crash_point()
        if self.chance.random() < self.risk:
            raise Refused
        self.changelog |= changes
        self.store.write(changes)
        self.model.stored({k[1:]: read_run(v) for k, v in changes.items() if k[:1] == b"r" and v})
        self.model.saved(key[1:] for key in changes if key[:1] == keys.JOURNAL)
        for topic, records in outputs.items():
            for record in records:
                self.write(topic, record)
        await self._crash_point()

    async def send(self, topic, record):
        if topic == RUNS:
            self.write(topic, record)
            return
        await self._crash_point()
        self.write(topic, record)
        await self._crash_point()

    async def call(self, request):
        await self._crash_point()
        await request.before_sending()
        await self._crash_point()
        with self.model.called(request.url.path[1:], request.url.query) as status:
            await self._crash_point()
        request.note_status(status)
        return Reply(status, request.url.query_string.encode())
