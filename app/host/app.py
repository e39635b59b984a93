"""The app given to `faust worker`. It waits for no broker, so its pages are always served."""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from ssl import SSLContext
from typing import NoReturn, Protocol, cast

import faust
import mode
import uvloop
from aiohttp import web
from faust.app import BootStrategy as FaustBootStrategy
from faust.types import SensorT, ServiceT
from faust.web.drivers.aiohttp import Web

from metroline.core import logs
from metroline.core.errors import UsageError
from metroline.gate.inlet import Inlet
from metroline.host import user_agents
from metroline.host.agents import declare
from metroline.host.tables import ReadOnlyTable, declare_tables
from metroline.runtime import Agents

#: Given the address at which this worker is reached, the web application, and the app.
Assemble = Callable[[str, web.Application, "Host"], mode.Service]


class SharedPort(Protocol):
    """One that is open already, and that other processes serve too."""

    path: str

    def join(self, application: web.Application) -> None: ...
    async def listen(self, server: web.AppRunner, tls: SSLContext | None) -> None: ...


def new_loop() -> asyncio.AbstractEventLoop:
    """Faust's services take the loop when they are made."""
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


class _BareWeb(Web):
    """Faust's server without Faust's routes, which show tables to anyone and occupy "/"."""

    app: "Host"
    default_blueprints = production_blueprints = debug_blueprints = optional_blueprints = ()

    async def on_start(self) -> None:
        conf = self.app.conf
        self._server = server = web.AppRunner(self.web_app, access_log=None, shutdown_timeout=0.5)
        await server.setup()
        try:
            if self.app.shared_port:
                await self.app.shared_port.listen(server, conf.web_ssl_context)
            elif conf.web_transport.scheme == "unix":
                await web.UnixSite(server, conf.web_transport.path).start()
            else:
                tls = conf.web_ssl_context
                await web.TCPSite(server, conf.web_bind, conf.web_port, ssl_context=tls).start()
        except OSError as error:
            address = f"{conf.web_bind}:{conf.web_port}"
            reason = str(error.strerror).rpartition(": ")[2]
            raise UsageError(
                f"Cannot listen on {address}: {reason}. Choose another port with --web-port."
            ) from None

    async def on_stop(self) -> None:
        await self._server.cleanup()


class _Process(faust.Worker):
    """Faust's worker, without its spinner (which logs at DEBUG), its debugger and its pauses."""

    app: "Host"

    def execute_from_commandline(self) -> NoReturn:
        logs.set_up(
            self.app.config.log.level,
            self.app.config.log.format,
            self.logfile if isinstance(self.logfile, str) else None,
        )
        try:
            self.loop.run_until_complete(self._run())
        except UsageError as mistake:
            print(mistake, file=sys.stderr)
            sys.exit(mistake.exit_status)
        sys.exit(1 if self.app.crash_reason else 0)

    async def _run(self) -> None:
        told_to_stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            self.loop.add_signal_handler(number, told_to_stop.set)
        await self.app.start()
        # What exists now lasts, and a flow leaves little garbage that counting cannot free.
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        endings = [told_to_stop.wait(), self.app.wait_until_stopped()]
        await asyncio.wait(map(asyncio.create_task, endings), return_when=asyncio.FIRST_COMPLETED)
        await self.app.stop()


class Host(faust.App):
    shared_port: SharedPort | None = None

    class BootStrategy(FaustBootStrategy):
        def server(self) -> Iterable[ServiceT]:
            return [self.app.agents]

    def __init__(self, agents: Agents, loop: asyncio.AbstractEventLoop, assemble: Assemble) -> None:
        config = agents.config
        super().__init__(
            config.id,
            loop=loop,
            broker="confluent://unused",  # Streams want a consumer, but it is never started.
            Worker=_Process,
            Agent=user_agents.Agent,
            Topic=user_agents.Topic,
            datadir=config.data_dir,
            web_bind=config.web.bind,
            web_host=config.web.bind,
            web_port=config.web.port,
            web_ssl_context=config.web.tls and config.web.tls.server,
        )
        self.config = config
        self._assemble = assemble
        self.sender = agents.tables_sender
        self.consumer_generation_id = 0  # Streams drop the events of any other.
        self._connection = agents.connections[config.tables_broker]
        self._users_sensors: list[SensorT] = []
        self._of_inlets = {one: declare(self, one, self._users_sensors) for one in agents.inlets}
        declare_tables(self, agents)

    async def start_inlets(self, inlets: Iterable[Inlet]) -> None:
        for inlet in inlets:
            self._of_inlets[inlet] = agent = declare(self, inlet, self._users_sensors)
            await agent.maybe_start()

    async def stop_inlets(self, inlets: Iterable[Inlet]) -> None:
        for agent in map(self._of_inlets.pop, inlets):
            del self.agents[agent.name]
            self.topics.beacon.discard(agent)
            cast(faust.Agent, agent).cancel()
            await asyncio.shield(agent.stop())

    def run(self) -> NoReturn:
        """What `faust worker` does, without reading the command line."""
        self.finalize()
        _Process(self, loop=self.loop).execute_from_commandline()

    @cached_property
    def web(self) -> _BareWeb:
        return _BareWeb(self)

    async def on_first_start(self) -> None:
        """Faust would create a data directory, which only tables need."""

    async def on_started(self) -> None:
        conf = self.conf  # Faust's options have had their say by now.
        if refusal := self.config.web.refusal_to_bind(conf.web_bind):
            raise UsageError(refusal)
        if own := [name for name, it in self.tables.items() if not isinstance(it, ReadOnlyTable)]:
            raise UsageError(f"app.Table({own[0]!r}) is not supported. Keep state in a Metro line.")
        self._users_sensors += [one for one in self.sensors if type(one) is not faust.Monitor]
        self.flow_control.resume()  # Faust leaves this to table recovery.
        server = self.web
        url, shared = self.config.web.address(conf.web_bind, conf.web_port), self.shared_port
        worker = self._assemble(url + shared.path if shared else url, server.web_app, self)
        if shared:
            shared.join(server.web_app)
        if conf.web_enabled:  # First: a worker that cannot serve never joins a group.
            await self.add_runtime_dependency(server)
        await self.add_runtime_dependency(worker)
        await self._start_the_users_own()

    async def _start_the_users_own(self) -> None:
        ours = (one for one in self.agents.values() if isinstance(one, user_agents.Agent))
        if agents := [one for one in ours if isinstance(one.channel, user_agents.Topic)]:
            self.sensors.add(user_agents.Acks(agents))
        for agent in agents:
            self.add_future(agent.read_from(self._connection))
        await self.on_started_init_extra_tasks()
        await self.on_started_init_extra_services()

    async def on_stop(self) -> None:
        """Faust would stop a consumer and a producer that this app does not have."""
