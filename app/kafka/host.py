"""The app given to `faust worker`. It connects to no broker, so its pages are always served."""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import faust
import mode
import uvloop
from aiohttp import web
from faust.app import BootStrategy as FaustBootStrategy
from faust.types import ServiceT
from faust.web.drivers.aiohttp import Web

from metroline import logs
from metroline.config.model import Config
from metroline.failure import Mistake

#: Given the address at which this worker is reached, and the web application to add routes to.
Assemble = Callable[[str, web.Application], mode.Service]


class _BareWeb(Web):
    """Faust's server without Faust's routes, which show tables to anyone and occupy "/"."""

    default_blueprints = production_blueprints = debug_blueprints = optional_blueprints = ()

    def __init__(self, app: "Host") -> None:
        super().__init__(app)
        self._runner = web.AppRunner(self.web_app, access_log=None, shutdown_timeout=0.5)

    async def on_start(self) -> None:
        try:
            await self.start_server()
        except OSError as error:
            address = f"{self.app.conf.web_bind}:{self.app.conf.web_port}"
            reason = str(error.strerror).rpartition(": ")[2]
            raise Mistake(
                f"Cannot listen on {address}: {reason}. Choose another port with --web-port."
            ) from None

    async def on_stop(self) -> None:
        await self._runner.cleanup()


class _Process(faust.Worker):
    """Faust's worker, without its spinner (which logs at DEBUG), its debugger and its pauses."""

    app: "Host"

    def execute_from_commandline(self) -> NoReturn:
        logs.set_up(self.app.config.log, self.logfile if isinstance(self.logfile, str) else None)
        try:
            self.loop.run_until_complete(self._run())
        except Mistake as mistake:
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
    class BootStrategy(FaustBootStrategy):
        def server(self) -> Iterable[ServiceT]:
            return []

    def __init__(self, config: Config, assemble: Assemble) -> None:
        loop = uvloop.new_event_loop()
        asyncio.set_event_loop(loop)
        super().__init__(
            config.id,
            loop=loop,
            Worker=_Process,
            datadir=config.data_dir,
            web_bind=config.web.bind,
            web_host=config.web.bind,
            web_port=config.web.port,
            web_ssl_context=config.web.tls and config.web.tls.server,
        )
        self.config = config
        self._assemble = assemble

    def run(self) -> NoReturn:
        """What `faust worker` does, without reading the command line."""
        self.finalize()
        _Process(self, loop=self.loop).execute_from_commandline()

    def _new_web(self) -> Any:
        return _BareWeb(self)

    async def on_first_start(self) -> None:
        """Faust would create a data directory, which only tables need."""

    async def on_started(self) -> None:
        conf = self.conf  # Faust's options have had their say by now.
        if refusal := self.config.web.refusal_to_bind(conf.web_bind):
            raise Mistake(refusal)
        server: _BareWeb = self.web  # type: ignore[assignment]
        worker = self._assemble(
            self.config.web.address(conf.web_bind, conf.web_port), server.web_app
        )
        if conf.web_enabled:  # First: a worker that cannot serve never joins a group.
            await self.add_runtime_dependency(server)
        await self.add_runtime_dependency(worker)

    async def on_stop(self) -> None:
        """Faust would stop a consumer and a producer that this app does not have."""
