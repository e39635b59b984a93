"""All the agents of one worker."""

import asyncio
import random
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from metroline.agents.consumer import Consumer
from metroline.agents.dead_letters import DeadLetters
from metroline.agents.dlt_copier import DltCopier
from metroline.agents.flow_agent import FlowAgent
from metroline.agents.metro import MetroAgent
from metroline.agents.replays import Replays
from metroline.agents.reprocessing import Reprocessing
from metroline.agents.runs import Runs
from metroline.agents.schedule import Schedule
from metroline.agents.trigger import Trigger
from metroline.cluster.control import Control
from metroline.cluster.offset_backup import OffsetBackup
from metroline.cluster.pauses import Pause
from metroline.cluster.rate_quota import RateQuota
from metroline.config.model import Config
from metroline.connectors.connector import Connector
from metroline.core import clock
from metroline.core.health import Health
from metroline.delivery.attempts import Attempts
from metroline.delivery.stranded import watch_for_stranded
from metroline.flow.flow import Flow
from metroline.gate.inlet import Inlet
from metroline.kafka.connection import Connection
from metroline.kafka.group.rank import Rank
from metroline.kafka.producer import Sender
from metroline.runs.partition import DurableFlow
from metroline.runs.starter import RunStarter
from metroline.topology.retention import watch_retention
from metroline.topology.topology import Topology


class Agents:
    def __init__(
        self,
        config: Config,
        flows: Mapping[str, Flow],
        senders: Mapping[str, Sender],
        services: Mapping[str, Connector],
        now: Callable[[], float] = lambda: clock.time(),
        chance: Callable[[], float] = random.random,
    ) -> None:
        self.config = config
        self.rank = Rank(config.data_dir)
        self.health = health = Health()
        self.connections = connections = Connection.for_each(config, self.rank, health)
        self.tables_sender = senders[config.tables_broker]
        self.metro = MetroAgent(config, flows, connections) if config.metro.lines else None
        self.letters = DeadLetters(config, connections, self.tables_sender, health.optional())

        def attempts_of(flow: Flow) -> Attempts:
            sender = senders[config.broker_of(flow.settings)]
            if flow.settings.is_durable:
                return RunStarter(flow, sender, self.tables_sender, health, now, chance)
            return Attempts(flow, sender, health, now, chance)

        self.consumers = {
            name: (Schedule if name in config.schedules else Consumer)(
                attempts_of(flows[name]), connections
            )
            for name in config.all_consumers
        }
        triggers = {
            name: Trigger(flows[name], connections, self.letters.add) for name in config.triggers
        }
        self.flows: dict[str, FlowAgent] = {**self.consumers, **triggers}
        self.letters.gates = {name: agent.gate for name, agent in self.flows.items()}
        self._replays = Replays(config, self.flows, self.letters, connections)
        self._reprocessing = Reprocessing(self.flows, self.letters, health.optional())
        self.services = services
        clusters = [agent.connection.cluster for agent in self.flows.values()]
        home = connections[config.tables_broker].cluster
        self.controls = controls = {
            one: Control(config, one, senders[one.name]) for one in dict.fromkeys([*clusters, home])
        }
        self._backups = {one: OffsetBackup(config, control) for one, control in controls.items()}
        for cluster, backup in self._backups.items():
            cluster.backup = backup
        self.pauses = {
            name: Pause(name, controls[agent.connection.cluster], agent.gate.pause)
            for name, agent in self.flows.items()
        }
        self.rate_quotas = {name: RateQuota(one, controls[home]) for name, one in services.items()}
        self._copiers = self._copiers_of_dlts()
        # Runs that have begun go on to their end, also in a flow that is no longer durable.
        runnable = {name: DurableFlow(c.attempts, c.gate) for name, c in self.consumers.items()}
        connection = connections[config.tables_broker]
        self.durable = Runs(config, runnable, connection, controls[home], now)

    def _copiers_of_dlts(self) -> list[DltCopier]:
        """Each DLT is read once, on the connection of its first flow."""
        health = self.health.optional()
        every = {
            connection: DltCopier(self.config, connection, self.letters, health)
            for connection in self.connections.values()
        }
        firsts: dict[tuple[Connection, str], Connection] = {}
        for name, agent in self.flows.items():
            topic = agent.settings.topic
            first = firsts.setdefault((agent.connection.cluster, topic), agent.connection)
            every[first].readers[topic] += [self.consumers[name]] if agent.dlt else []
        return [copier for copier in every.values() if copier.readers]

    @property
    def url(self) -> str:
        return self.rank.url

    @property
    def inlets(self) -> list[Inlet]:
        """Each becomes a Faust agent."""
        tables = [one.table for one in (self.letters, self.metro, self.durable) if one]
        return [
            *(inlet for agent in self.flows.values() for inlet in agent.inlets),
            *(table.inlet for table in tables),
            *(copier.inlet for copier in self._copiers),
            self._replays.inlet,
            self._reprocessing.inlet,
        ]

    def runs(self) -> list[Coroutine[Any, Any, None]]:
        topology = Topology(self.config, {name: one.flow for name, one in self.flows.items()})
        return [
            *(
                self.pauses[name].hold_until_known(one.is_pause_known)
                for name, one in self.flows.items()
            ),
            *(one.run() for one in self.controls.values()),
            *(one.run() for one in self._backups.values()),
            *(one.run() for one in self.rate_quotas.values()),
            *(agent.run() for agent in self.flows.values()),
            self._reprocessing.run(),
            *([self.metro.run()] if self.metro else []),
            self.durable.run(),
            self.letters.table.open(),
            *(copier.run() for copier in self._copiers),
            self._replays.run(self.health.optional()),
            *(watch_for_stranded(self.config, one) for one in self.connections.values()),
            *(
                watch_retention(one, topology.inventories[name])
                for name, one in self.connections.items()
            ),
        ]

    async def drain(self) -> None:
        await asyncio.gather(
            *(connection.stop() for connection in self.connections.values()),
            *(agent.stop() for agent in self.flows.values()),
            self._reprocessing.stop(),
        )
        await asyncio.gather(*(backup.stop() for backup in self._backups.values()))

    def addresses(self) -> set[str]:
        """Those of the workers that share a group with this one."""
        members = [member for c in self.connections.values() for member in c.groups.values()]
        return {peer.url for member in members for peer in member.peers if peer.url}
