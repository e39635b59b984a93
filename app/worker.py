"""From a configuration to the Faust apps of one worker."""

import asyncio
import logging
from functools import partial

import mode
from aiohttp import web

from metroline import logs
from metroline.agents.attempts import Attempts
from metroline.agents.consumer import Consumer
from metroline.agents.metro import Metro
from metroline.agents.trigger import Trigger
from metroline.bpms.engine import Engine
from metroline.config.model import Config
from metroline.config.project import Project
from metroline.flow.build import build_flows
from metroline.flow.flow import Flow
from metroline.flow.step import Outside
from metroline.health import Health
from metroline.http import Http
from metroline.kafka.connection import Connection
from metroline.kafka.host import Host
from metroline.kafka.producer import Producer
from metroline.web.probes import add_probes

log = logging.getLogger(__name__)


def make_app(project: Project) -> Host:
    """Raises a ConfigError if a flow cannot be built. Nothing connects until the app starts."""
    config = project.config
    logs.set_up(config.log)
    clients = Clients(config)
    flows = build_flows(project, clients.outside)
    return Host(config, partial(Worker, config, flows, clients))


class Clients:
    """What flows write and call with. Each connects when it is first used."""

    def __init__(self, config: Config) -> None:
        self.producers = {name: Producer(name, broker) for name, broker in config.brokers.items()}
        self.http = Http()
        engine = Engine(config.bpms, self.http) if config.bpms else None
        self.outside = Outside(self.producers, self.http, engine)

    async def close(self) -> None:
        await asyncio.gather(self.http.close(), *(p.close() for p in self.producers.values()))


class Worker(mode.Service):
    def __init__(
        self,
        config: Config,
        flows: dict[str, Flow],
        clients: Clients,
        url: str,
        application: web.Application,
    ) -> None:
        super().__init__()
        self._url = url
        self._clients = clients
        self._health = health = Health()
        self._connections = Connection.for_each(config.brokers, url, health)
        self._consumers = [
            Consumer(
                Attempts(flows[name], clients.producers[config.broker_of(settings)], health),
                self._connections,
            )
            for name, settings in config.consumers.items()
        ]
        self._triggers = [Trigger(flows[name], self._connections) for name in config.triggers]
        self._metro = Metro(config, flows, self._connections) if config.metro.lines else None
        add_probes(application, health)

    async def on_start(self) -> None:
        log.info("The worker is at %s", self._url)
        for connection in self._connections.values():
            await self.add_runtime_dependency(connection)
        runs = [*(c.run() for c in self._consumers), *(t.run() for t in self._triggers)]
        runs += [self._metro.run()] if self._metro else []
        self._agents = [self.add_future(run) for run in runs]

    async def on_stop(self) -> None:
        """Flows may write on any connection until all have drained, so the clients close last."""
        log.info("Stopping")
        self._health.concern("The worker is stopping.")
        for agent in self._agents:
            agent.cancel()
        await asyncio.gather(
            *(connection.stop() for connection in self._connections.values()),
            *(trigger.stop() for trigger in self._triggers),
        )
        await self._clients.close()
        log.info("Stopped")
