"""From a configuration to the Faust app of one worker."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

import mode
from aiohttp import web

from metroline.alerts import unusable_alerts
from metroline.config.project import AS_WRITTEN, Overrides, Project
from metroline.connectors.resources import Resources
from metroline.core import logs
from metroline.core.errors import UsageError
from metroline.flow.build import build_flows, try_to_build
from metroline.flow.flow import Flow
from metroline.host.app import Host, new_loop
from metroline.http import Http
from metroline.kafka.auth.login import login_of
from metroline.reload.plan import Planner
from metroline.reload.reloader import Reloader
from metroline.runtime import Agents
from metroline.sources.build import build_sources
from metroline.topology.topology import Topology
from metroline.tracing import missing_extra
from metroline.web.site import Site

if TYPE_CHECKING:
    from metroline.tracing.traces import Traces

log = logging.getLogger(__name__)


def make_app(
    project: Project,
    vet: Callable[[Flow], None] = lambda _: None,
    overrides: Overrides = AS_WRITTEN,
    on_reload: Callable[[Project], None] = lambda _: None,
    has_servers: bool = True,
) -> Host:
    """Raises a ConfigError if a flow cannot be built. Nothing connects until the app starts."""
    config = project.config
    logs.set_up(config.log.level, config.log.format)
    for name, broker in config.brokers.items():
        if lack := login_of(broker).lack:
            raise UsageError(f"Cannot reach {name}: {lack}.")
    project.document.refuse(list(unusable_alerts(config)))
    traces = _traces_of(project)
    http = traces.http if traces else Http()
    resources = Resources.open(config, http)
    if not has_servers:
        resources.servers.play()
    flows, problems = try_to_build(project, resources)
    sources, of_sources = build_sources(project, resources.servers)
    project.document.refuse(problems + of_sources)
    for flow in flows.values():
        vet(flow)
    flows = traces.around(flows) if traces else flows
    loop = new_loop()
    agents = Agents(
        config, flows, resources.clusters.senders, resources.connectors, sources=sources
    )
    if traces:
        traces.follow_metro(agents)
    planner = Planner(project, resources, overrides, vet, on_reload)
    return Host(agents, loop, partial(Worker, agents, planner, http, traces))


def _traces_of(project: Project) -> "Traces | None":
    if not (settings := project.config.tracing):
        return None
    project.document.refuse(missing_extra(project.config))
    from metroline.tracing.traces import Traces

    return Traces(project.config.id, settings)


def topology_of(project: Project) -> Topology:
    resources = Resources.open(project.config, Http())
    return Topology(project.config, build_flows(project, resources))


class Worker(mode.Service):
    def __init__(
        self,
        agents: Agents,
        planner: Planner,
        http: Http,
        traces: "Traces | None",
        url: str,
        application: web.Application,
        host: Host,
    ) -> None:
        super().__init__()
        self._planner, self._http = planner, http
        self._outbox = traces.outbox if traces else None
        self._runs: set[asyncio.Future[Any]] = set()
        self._reloader = Reloader(
            agents, planner, host, self._spawn, traces.around if traces else dict
        )
        self._agents, agents.rank.url = agents, url
        self._site = Site(self._agents, application, planner.resources)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Future[Any]:
        """If it fails, the worker ends."""
        self._runs.add(run := self.add_future(work))
        run.add_done_callback(self._runs.discard)
        run.add_done_callback(lambda _: work.close())  # It may be cancelled before it begins.
        return run

    async def on_start(self) -> None:
        log.info("The console is at %s", self._agents.url)
        for connection in self._agents.connections.values():
            await self.add_runtime_dependency(connection)
        self._agents.start(self._spawn)
        runs = [self._site.operations.run(), self._reloader.run()]
        runs += self._site.authenticator.runs()
        for kind in self._planner.resources.kinds:
            runs += kind.watches(self._agents.health.optional())
        if outbox := self._outbox:
            runs.append(outbox.watch(self._agents.health.optional()))
        if self._agents.config.alerts:
            from metroline.alerts.sender import AlertSender

            runs.append(AlertSender(self._agents, self._site.operations).run())
        for run in runs:
            self._spawn(run)

    async def on_stop(self) -> None:
        """Flows may write on any connection until all have drained, so the clients close last."""
        log.info("Stopping")
        self._agents.health.condition("The worker is stopping.")
        for run in self._runs:
            run.cancel()
        await self._agents.drain()
        clients = (self._planner.resources, self._http, self._outbox, self._site)
        await asyncio.gather(*(client.close() for client in clients if client))
        log.info("Stopped")
