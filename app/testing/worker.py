"""A worker's own agents for one configuration, on lanes that a case fills."""

import asyncio
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from metroline.agents.consumer import Consumer
from metroline.config.project import Project
from metroline.connectors.resources import Resources
from metroline.flow.build import build_flows
from metroline.gate.inlet import Inlet
from metroline.kafka.lane import Serve
from metroline.kafka.records import Record
from metroline.runtime import Agents
from metroline.tables.held_keys import queues as held
from metroline.tables.held_keys.queues import HeldKeys
from metroline.tables.storage.state_store import Changes, StateStore
from metroline.testing import lanes
from metroline.testing.case_clock import CaseClock
from metroline.testing.lanes import CaseLane
from metroline.topology.topology import Topology


class CaseWorker:
    def __init__(
        self, project: Project, resources: Resources, clock: CaseClock, folder: Path
    ) -> None:
        """Raises a ConfigError."""
        self.project = project
        self.config = config = project.config
        self.flows = flows = build_flows(project, resources)
        self.topology = Topology(config, flows)
        senders, now, chance = resources.clusters.senders, lambda: clock.now / 1000, lambda: 0.0
        self.agents = Agents(config, flows, senders, resources.connectors, now, chance)
        self.agents.letters.table.need.met.set()
        #: By flow and topic.
        self.lanes: dict[tuple[str, str], CaseLane] = {}
        #: The one that all records seem to come from.
        self.partition = 0
        self._clock = clock
        self._folder = folder
        self._held_stores: list[StateStore] = []
        self._running: dict[Inlet, asyncio.Task[None]] = {}

    @property
    def hops(self) -> int:
        """How many lanes a record can pass on its way to a gate."""
        return 2 if self._held_stores else 1

    @property
    def blocked(self) -> list[str]:
        """The triggers that keep failing on a record."""
        return sorted(name for name, one in self.agents.flows.items() if one.blockages)

    def held(self) -> Iterator[tuple[str, HeldKeys]]:
        for name, agent in self.agents.flows.items():
            if lane := agent.held_lanes.get(self.partition):
                yield name, lane.keys

    def unfinished(self) -> list[str]:
        """The flows with a message that only this worker could take further."""
        names = {name for (name, _), lane in self.lanes.items() if len(lane.offsets)}
        return sorted(names | {name for name, its in self.held() if its.tally.keys})

    def give(self, name: str, topic: str, record: Record) -> None:
        """A record of the flow's own topic, or of one of its retry topics."""
        if (name, topic) not in self.lanes:
            agent = self.agents.flows[name]
            self._running |= {one: lanes.start(one) for one in {*agent.inlets} - {*self._running}}
            serve: Serve = agent.source.serve
            if topic != agent.settings.topic:
                serve = self.agents.consumers[name].retries.serve
            elif agent.keep_order and agent.keep_order.is_on:
                serve = self._keeping_order(self.agents.consumers[name])
            self._new_lane(name, topic).open(serve)
        self.lanes[name, topic].deliver(record)

    def _new_lane(self, name: str, topic: str) -> CaseLane:
        consumer = self.agents.consumers.get(name)
        gate = consumer.intake if consumer else self.agents.flows[name].gate
        self.lanes[name, topic] = CaseLane(topic, gate, self._clock.after, self.partition)
        return self.lanes[name, topic]

    def _keeping_order(self, agent: Consumer) -> Serve:
        store = StateStore(Path(tempfile.mkdtemp(dir=self._folder), "held"), held.INDEXES)
        self._held_stores.append(store)

        async def commit(changes: Changes) -> None:
            store.write(changes)

        own = self._new_lane(agent.flow.name, agent.keep_order.topic)
        return partial(agent.keep_order.hold, own=own, store=store, commit=commit)

    def close(self) -> None:
        for store in self._held_stores:
            store.close()
