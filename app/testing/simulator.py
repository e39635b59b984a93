"""One case's Kafka and clock. Whatever can happen has happened before the next step of the case."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Awaitable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from metroline.agents.consumer import Consumer
from metroline.config.project import Project
from metroline.config.retry import dead_letter_topic, retry_number
from metroline.config.values import MILLISECOND
from metroline.connectors.resources import Resources
from metroline.connectors.stubs import Stubbing
from metroline.core.run_context import RunContext
from metroline.delivery.due_times import due_record
from metroline.delivery.single_attempt import run_once
from metroline.flow.build import build_flows
from metroline.flow.stages import Stage
from metroline.flow.steps.python import RunPython
from metroline.gate.inlet import Inlet
from metroline.kafka import retry_headers
from metroline.kafka.lane import Serve
from metroline.kafka.records import Outgoing, Record, TopicPartition
from metroline.runtime import Agents
from metroline.tables.held_keys import queues as held
from metroline.tables.held_keys.queues import HeldKeys
from metroline.tables.metro import keys, view
from metroline.tables.metro.rules import MetroRules
from metroline.tables.storage.offline import OfflineTask
from metroline.tables.storage.state_store import Changes, StateStore
from metroline.tables.topics import METRO, TableTopics
from metroline.testing import lanes
from metroline.testing.lanes import CaseLane, Event
from metroline.testing.letters import letter_in
from metroline.testing.model import Stubs
from metroline.testing.stubs import StubbedPython
from metroline.topology.topology import Topology

#: 2030-01-01, so that ids are the same in every run.
START = 1_893_456_000_000
MOST_RUNS = 100_000


class Endless(Exception):
    pass


class _Connection(NamedTuple):
    simulator: "Simulator"
    name: str

    def send(self, topic: str, record: Outgoing) -> asyncio.Future[None]:
        self.simulator.append(self.name, topic, record)
        confirmed: asyncio.Future[None] = asyncio.Future()
        confirmed.set_result(None)
        return confirmed


class Simulator:
    def __init__(self, project: Project, stubs: Stubs, folder: Path) -> None:
        self.config = config = project.config
        self.now = START
        self.stand_ins = Stubbing(stubs, lambda: self.now, self._after, partial(_Connection, self))
        self._python = self.stand_ins.answers("python")
        self.topics: dict[str, list[Record]] = defaultdict(list)
        #: What the case has sent in a flow's own encoding, and the text that it gave for that.
        self.texts: dict[bytes, str] = {}
        #: Each with its consumer.
        self.dead_letters: list[tuple[str, Record]] = []
        self.metro = OfflineTask(
            folder / "metro", partial(MetroRules, config.metro.lines, 0), keys.INDEXES
        )
        self.resources = resources = Resources.stub(config, self.stand_ins)
        senders = resources.clusters.senders
        self._flows = build_flows(project, resources)
        clock, chance = lambda: self.now / 1000, lambda: 0.0
        self._agents = Agents(config, self._flows, senders, resources.connectors, clock, chance)
        self._agents.letters.table.need.met.set()
        self._folder = folder
        self._stores = [self.metro.store]
        #: By flow and topic.
        self._lanes: dict[tuple[str, str], CaseLane] = {}
        self._running: dict[Inlet, asyncio.Task[None]] = {}
        self._topology = Topology(config, self._flows)
        self._commands = TableTopics.of(config, METRO).commands.name
        self._events: list[tuple[int, int, Event]] = []
        self._serials = count()
        self._runs = 0
        for name, flow in self._flows.items():
            flow.map_stages(self._stubbed)
            if name in config.triggers and config.triggers[name].trigger_on_start:
                self._at(START, partial(run_once, flow, flow.start_message(START), RunContext()))
        for name, schedule in config.schedules.items():
            self._at(schedule.due_after(START), partial(self._strike, name))

    def _strike(self, name: str) -> None:
        schedule = self.config.schedules[name]
        record = due_record(name, schedule, self.now)
        self.append(self.config.broker_of(schedule), schedule.topic, record)
        self._at(schedule.due_after(self.now), partial(self._strike, name))

    def close(self) -> None:
        for store in self._stores:
            store.close()

    def held(self) -> Iterator[tuple[str, HeldKeys]]:
        for name, agent in self._agents.flows.items():
            if lane := agent.held_lanes.get(0):
                yield name, lane.keys

    def _stubbed(self, stage: Stage) -> Stage:
        if isinstance(stage.step, RunPython):
            stand_in: Any = StubbedPython(stage.step, self._python)
            return replace(stage, step=stand_in)
        return stage

    def _at(self, time: int, event: Event) -> None:
        heapq.heappush(self._events, (time, next(self._serials), event))

    def _after(self, seconds: float, event: Event) -> None:
        self._at(self.now + round(seconds * 1000), event)

    @property
    def blocked(self) -> list[str]:
        """The triggers that keep failing on a record."""
        return sorted(name for name, one in self._agents.flows.items() if one.blockages)

    def home_of(self, topic: str, connection: str | None) -> str | None:
        """A connection on which a flow reads the topic: any, or the one that is named."""
        homes = self._topology.homes_of(topic)
        wanted = self.config.find_broker(connection) if connection else None
        return next((home for home in homes if not connection or home == wanted), None)

    @cached_property
    def all_topics(self) -> set[str] | None:
        """None if the name of one comes from a template."""
        if any(target.topic is None for flow in self._flows.values() for target in flow.targets):
            return None
        return {use.topic for use in self._topology.uses if not use.is_optional}

    def append(self, connection: str, topic: str, outgoing: Outgoing) -> None:
        log = self.topics[topic]
        record = Record(outgoing.key, outgoing.value, outgoing.headers, len(log), self.now)
        log.append(record)
        if topic == self._commands:
            self._run_metro(record)
        elif topic == self._agents.letters.table.commands:
            self.dead_letters.append(letter_in(record))
        for name, flow in self._flows.items():
            if self.config.is_one_cluster(connection, self.config.broker_of(flow.settings)):
                self._deliver(name, topic, record)

    async def advance(self, milliseconds: int) -> None:
        """Raises Endless."""
        end = self.now + milliseconds
        while not self.stand_ins.unstubbed:
            due = min(self._events[0][0] if self._events else end + 1, self._metro_due() or end + 1)
            if due > end:
                break
            self.now = max(self.now, due)
            self._run_metro()
            if self._events and self._events[0][0] <= self.now:
                self._count_a_run()
                if isinstance(work := heapq.heappop(self._events)[2](), Awaitable):
                    await work
                await lanes.settle(self._lanes.values(), 2 if self._stores[1:] else 1)
        self.now = end

    def _count_a_run(self) -> None:
        self._runs += 1
        if self._runs > MOST_RUNS:
            cause = "Do they feed each other without end?"
            if self.config.schedules:
                cause += " If it is a schedule that is due so often, advance by less."
            for name in self.blocked:
                cause = f"{name} is blocked, and keeps trying. Advance by less."
            for name, its in self.held():
                if its.tally.keys:
                    cause = f"{name} holds a key, and keeps trying. Advance by less."
            raise Endless(f"the flows ran {MOST_RUNS:,} times. {cause}")

    def _deliver(self, name: str, topic: str, record: Record) -> None:
        agent = self._agents.flows[name]
        source = agent.settings.topic
        if topic == source:
            self._at(self.now, partial(self._give, name, topic, agent.source, record))
        elif consumer := self._agents.consumers.get(name):
            retry = retry_headers.read(TopicPartition(topic, 0), record)
            if retry.group not in (None, consumer.attempts.group):
                return
            if retry_number(source, topic) is not None:
                give = partial(self._give, name, topic, consumer.retries, record)
                self._at(retry.due or self.now, give)
            elif topic == dead_letter_topic(source):
                self.dead_letters.append((name, record))

    def _give(self, name: str, topic: str, inlet: Inlet, record: Record) -> None:
        if (name, topic) not in self._lanes:
            agent = self._agents.flows[name]
            serve: Serve = inlet.serve
            self._running |= {one: lanes.start(one) for one in {*agent.inlets} - {*self._running}}
            if agent.keep_order and agent.keep_order.is_on and inlet is agent.source:
                serve = self._keeping_order(self._agents.consumers[name])
            self._new_lane(name, topic).open(serve)
        self._lanes[name, topic].deliver(record)

    def _new_lane(self, name: str, topic: str) -> CaseLane:
        self._lanes[name, topic] = CaseLane(topic, self._agents.flows[name].gate, self._after)
        return self._lanes[name, topic]

    def _keeping_order(self, agent: Consumer) -> Serve:
        self._stores.append(
            store := StateStore(self._folder / str(len(self._stores)), held.INDEXES)
        )

        async def commit(changes: Changes) -> None:
            store.write(changes)

        own = self._new_lane(agent.flow.name, agent.keep_order.topic)
        return partial(agent.keep_order.hold, own=own, store=store, commit=commit)

    def _run_metro(self, *commands: Record) -> None:
        for topic, result in self.metro.run(self.now, commands):
            self.append(self.config.tables_broker, topic, result)

    def _metro_due(self) -> int | None:
        timer = next(self.metro.store.head(keys.TIMER), None)
        times = [int.from_bytes(timer[1][keys.DUE])] if timer else []
        for name, size in view.sizes([self.metro.store]).items():
            if size.oldest and (exit := self.config.metro.lines[name].exit):
                every = exit.every // MILLISECOND
                times.append(size.oldest - size.oldest % every + every)
        return min(times, default=None)
