"""All the agents of one worker."""

import asyncio
import random
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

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
from metroline.cluster.pauses import UNKNOWN, Pause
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
from metroline.kafka.group.subscriptions import Subscriptions
from metroline.kafka.producer import Sender
from metroline.runs.partition import DurableFlow
from metroline.runs.starter import RunStarter
from metroline.sources.running import Sources
from metroline.sources.source import Source
from metroline.topology.retention import watch_retention
from metroline.topology.topology import Topology

#: How long a stopped flow's partitions are kept for its next version, which spares a rebalance.
LINGER_SECONDS = 2.0
LOOK_SECONDS = 0.1

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Future[Any]]


class InletHost(Protocol):
    async def start_inlets(self, inlets: Iterable[Inlet]) -> None: ...
    async def stop_inlets(self, inlets: Iterable[Inlet]) -> None: ...


class _Copying(NamedTuple):
    """Of the DLTs of one source topic."""

    consumers: list[Consumer]
    subscriptions: Subscriptions
    task: asyncio.Future[Any]


class Agents:
    def __init__(
        self,
        config: Config,
        flows: Mapping[str, Flow],
        senders: Mapping[str, Sender],
        services: Mapping[str, Connector],
        now: Callable[[], float] = lambda: clock.time(),
        chance: Callable[[], float] = random.random,
        sources: Mapping[str, Source] = {},
    ) -> None:
        self.config = config
        self._senders, self._now, self._chance = senders, now, chance
        self.rank = Rank(config.data_dir)
        self.health = health = Health()
        self.connections = connections = Connection.for_each(config, self.rank, health)
        self.tables_sender = senders[config.tables_broker]
        self.metro = MetroAgent(config, flows, connections) if config.metro.lines else None
        self.letters = DeadLetters(config, connections, self.tables_sender, health.optional())
        #: A reload changes these in place, and then calls each of `on_reload`.
        self.flows: dict[str, FlowAgent] = {}
        self.consumers: dict[str, Consumer] = {}
        self.pauses: dict[str, Pause] = {}
        self.services = dict(services)
        self.on_reload: list[Callable[[], None]] = []
        self.controls: dict[Connection, Control] = {}
        self._backups: dict[Connection, OffsetBackup] = {}
        for name in (*config.all_consumers, *config.triggers):
            self._add(flows[name])
        self.home_control = home = self._control_of(connections[config.tables_broker].cluster)
        self.sources = Sources(config, sources, connections, senders, self._control_of)
        self._replays = Replays(config, self.flows, self.letters, connections)
        self._reprocessing = Reprocessing(self.flows, self.letters, health.optional())
        self.rate_quotas = {name: RateQuota(one, home) for name, one in services.items()}
        self._copiers = {
            one: DltCopier(config, one, self.letters, health.optional())
            for one in connections.values()
        }
        # Runs that have begun go on to their end, also in a flow that is no longer durable.
        runnable = {name: DurableFlow(c.attempts, c.gate) for name, c in self.consumers.items()}
        self.durable = Runs(config, runnable, connections[config.tables_broker], home, now)
        #: By the part that they belong to.
        self._tasks: dict[object, asyncio.Future[Any]] = {}
        self._copying: dict[tuple[Connection, str], _Copying] = {}
        self._watches: list[asyncio.Future[Any]] = []
        self._leaving: asyncio.Future[Any] | None = None
        #: Replaced agents, until the work that outlives their lanes has ended.
        self._retiring: set[FlowAgent] = set()

    def _add(self, flow: Flow) -> FlowAgent:
        name, agent = flow.name, self._agent_of(flow)
        if isinstance(agent, Consumer):
            self.consumers[name] = agent
        self.flows[name], self.letters.gates[name] = agent, agent.gate
        control = self._control_of(agent.connection.cluster)
        self.pauses[name] = Pause(name, control, agent.gate.pause)
        return agent

    def _agent_of(self, flow: Flow) -> FlowAgent:
        if flow.name in self.config.triggers:
            return Trigger(flow, self.connections, self.letters.add)
        sender = self._senders[self.config.broker_of(flow.settings)]
        rest = (self.health, self._now, self._chance)
        attempts = (
            RunStarter(flow, sender, self.tables_sender, *rest)
            if flow.settings.is_durable
            else Attempts(flow, sender, *rest)
        )
        kind = Schedule if flow.name in self.config.schedules else Consumer
        return kind(attempts, self.connections)

    def _control_of(self, cluster: Connection) -> Control:
        if cluster not in self.controls:
            control = Control(self.config, cluster, self._senders[cluster.name])
            self.controls[cluster] = control
            self._backups[cluster] = cluster.backup = OffsetBackup(self.config, control)
        return self.controls[cluster]

    @property
    def url(self) -> str:
        return self.rank.url

    @property
    def built(self) -> dict[str, Flow]:
        return {name: one.flow for name, one in self.flows.items()}

    @property
    def inlets(self) -> list[Inlet]:
        """Each becomes a Faust agent."""
        tables = [one.table for one in (self.letters, self.metro, self.durable) if one]
        return [
            *(inlet for agent in self.flows.values() for inlet in agent.inlets),
            *(table.inlet for table in tables),
            *(copier.inlet for copier in self._copiers.values()),
            self._replays.inlet,
            self._reprocessing.inlet,
        ]

    def start(self, spawn: Spawn) -> None:
        """`spawn` runs each task, and cancels those that are left before `drain` is called."""
        self._spawn = spawn
        self._start_new_parts()
        spawn(self._reprocessing.run())
        if self.metro:
            spawn(self.metro.run())
        spawn(self.durable.run())
        spawn(self.letters.table.open())
        spawn(self._replays.run(self.health.optional()))
        for run in self.sources.runs(self.rank.address):
            spawn(run)

    def _start_new_parts(self) -> None:
        spawn, tasks = self._spawn, self._tasks
        for name, pause in self.pauses.items():
            if pause not in tasks:
                tasks[pause] = spawn(pause.hold_until_known(self.flows[name].is_pause_known))
        kinds: list[Mapping[Any, Control | OffsetBackup | RateQuota | FlowAgent]]
        kinds = [self.controls, self._backups, self.rate_quotas, self.flows]
        for part in (part for kind in kinds for part in kind.values()):
            if part not in tasks:
                tasks[part] = spawn(part.run())
        for (connection, topic), consumers in self._dlt_sources().items():
            if (connection, topic) not in self._copying:
                its = Subscriptions()
                task = spawn(self._copiers[connection].read(topic, consumers, its))
                self._copying[connection, topic] = _Copying(consumers, its, task)
        for watch in self._watches:
            watch.cancel()
        inventories = Topology(self.config, self.built).inventories
        self._watches = [
            spawn(watch)
            for name, one in self.connections.items()
            for watch in (
                watch_for_stranded(self.config, one),
                watch_retention(one, inventories[name]),
            )
        ]

    def _dlt_sources(self) -> dict[tuple[Connection, str], list[Consumer]]:
        """Each DLT is read once, on the connection of its first flow."""
        firsts: dict[tuple[Connection, str], Connection] = {}
        sources: dict[tuple[Connection, str], list[Consumer]] = {}
        for name, agent in self.flows.items():
            topic = agent.settings.topic
            first = firsts.setdefault((agent.connection.cluster, topic), agent.connection)
            sources.setdefault((first, topic), []).extend(
                [self.consumers[name]] if agent.dlt else []
            )
        return sources

    async def replace(
        self,
        config: Config,
        flows: Mapping[str, Flow],
        removed: Collection[str],
        services: Mapping[str, Connector],
        host: InletHost,
    ) -> asyncio.Future[Any]:
        """Run these flows in the place of those of their names. No other flow is touched.

        What it returns is done once nothing uses the earlier flows and services any more.
        """
        if self._leaving:
            self._leaving.cancel()
        old = {name: one for name, one in self.flows.items() if name in flows or name in removed}
        await asyncio.gather(*(self._drain_flow(one, host) for one in old.values()))

        # Nothing is awaited while the flows change places, so no reader sees half of that.
        self.config = config
        self._retiring.update(old.values())
        parts: list[Pause | RateQuota] = [self.pauses.pop(name) for name in old]
        for name, agent in old.items():
            agent.needs.withdraw()
            self.consumers.pop(name, None)
            if name in removed:
                del self.flows[name], self.letters.gates[name]
        new = [self._add(flow) for flow in flows.values()]
        for agent in new:
            agent.gate.pause.set(agent.gate.pause.reason or UNKNOWN)
            if earlier := old.get(agent.flow.name):
                agent.is_successor = True
                agent.flow.stats.outcomes.update(earlier.flow.stats.outcomes)
            if isinstance(agent, Consumer):
                self.durable.add(agent.flow.name, DurableFlow(agent.attempts, agent.gate))
        parts += self._replace_services(services)
        self.letters.owners.follow(config)
        self.letters.former_names.forget()
        if self.metro:
            self.metro.follow(config, self.built)
        for tell in self.on_reload:
            tell()

        await host.start_inlets(inlet for agent in new for inlet in agent.inlets)
        await self._stop_outdated_copying()
        self._start_new_parts()
        self._leaving = self._spawn(self._leave_unread())
        return self._spawn(self._retire(list(old.values()), parts))

    async def _drain_flow(self, agent: FlowAgent, host: InletHost) -> None:
        (task := self._tasks.pop(agent)).cancel()
        await asyncio.wait([task])
        await asyncio.gather(agent.subscriptions.drain(), self.durable.remove(agent.flow.name))
        await host.stop_inlets(agent.inlets)

    def _replace_services(self, services: Mapping[str, Connector]) -> list[RateQuota]:
        """Return the quotas of those that have gone."""
        gone = [name for name, one in self.services.items() if services.get(name) is not one]
        quotas = [self.rate_quotas.pop(name) for name in gone]
        self.services.clear()
        self.services.update(services)
        for name in services.keys() - self.rate_quotas.keys():
            self.rate_quotas[name] = RateQuota(services[name], self.home_control)
        return quotas

    async def _stop_outdated_copying(self) -> None:
        wanted = self._dlt_sources()
        keys = [key for key, one in self._copying.items() if wanted.get(key) != one.consumers]
        outdated = [self._copying.pop(key) for key in keys]
        for one in outdated:
            one.task.cancel()
        await asyncio.gather(*(one.subscriptions.drain() for one in outdated))

    async def _leave_unread(self) -> None:
        await asyncio.sleep(LINGER_SECONDS)
        await asyncio.gather(*(one.leave_unread() for one in self.connections.values()))

    async def _retire(self, agents: list[FlowAgent], parts: list[Pause | RateQuota]) -> None:
        """What a trigger has set off cannot be delivered again, so it runs to its end."""
        if any(one.gate.has_replays for one in agents):
            await self._replays.start_again()
        while any(one.gate.is_busy for one in agents):
            await asyncio.sleep(LOOK_SECONDS)
        for part in parts:
            self._tasks.pop(part).cancel()
            part.close()
        for agent in agents:
            agent.flow.services.release()
        self._retiring.difference_update(agents)

    async def drain(self) -> None:
        await asyncio.gather(
            *(connection.stop() for connection in self.connections.values()),
            *(agent.stop() for agent in (*self.flows.values(), *self._retiring)),
            self._reprocessing.stop(),
            self.sources.stop(),
        )
        await asyncio.gather(*(backup.stop() for backup in self._backups.values()))

    def addresses(self) -> set[str]:
        """Those of the workers that share a group with this one."""
        members = [member for c in self.connections.values() for member in c.groups.values()]
        return {peer.url for member in members for peer in member.peers if peer.url}
