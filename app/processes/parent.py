"""Opens the port, starts the processes, starts again one that ends, and stops them all."""

import asyncio
import logging
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

from metroline.config.model import Config
from metroline.config.project import Project
from metroline.config.web import Web
from metroline.core import clock, logs
from metroline.core.errors import CommandFailed, UsageError
from metroline.processes.orders import Orders, Report

log = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 30
#: After a run of this length, the pauses begin at a second again.
STEADY_SECONDS = 60
#: For a stop, beyond what running messages are given.
CLOSING_SECONDS = 10


def supervise(project: Project, count: int) -> None:
    """Returns once it was told to stop, and all have."""
    config = project.config
    logs.set_up(config.log.level, config.log.format)
    with ExitStack() as cleanup:
        listeners = [cleanup.enter_context(one).fileno() for one in _listen(config.web)]
        try:
            place = cleanup.enter_context(TemporaryDirectory(prefix="metroline-"))
        except OSError:
            raise UsageError("--processes needs a temporary folder. Name one in TMPDIR.") from None
        shared = (str(project.document.path), config.web.port, str(config.data_dir))
        every = (Orders(n + 1, count, *shared, listeners, place) for n in range(count))
        asyncio.run(_keep([Process(one) for one in every], _stop_seconds(config)))


def _listen(web: Web) -> Iterator[socket.socket]:
    if refusal := web.refusal_to_bind(web.bind):
        raise UsageError(refusal)
    try:
        found = socket.getaddrinfo(web.bind, web.port, type=socket.SOCK_STREAM)
        for family, address in dict.fromkeys((one[0], one[4]) for one in found):
            yield socket.create_server(address, family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise UsageError(
            f"Cannot listen on {web.bind}:{web.port}: {reason}. "
            "Choose another port with --web-port."
        ) from None


def _stop_seconds(config: Config) -> float:
    waits = [config.drain_timeout, *(one.stop_timeout for one in config.triggers.values())]
    return max(waits).total_seconds() + CLOSING_SECONDS


class Process:
    """One number, through all its restarts."""

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._name = f"Process {orders.number}"
        self._running: asyncio.subprocess.Process | None = None
        self._has_started = self._has_missed_a_reload = False
        #: It stays open for as long as the process is to live.
        self._line = socket.socket()

    async def keep_running(self) -> None:
        """A mistake that is made later, in a file that a restart reads, spares the others."""
        pause = 1
        while True:
            began = clock.monotonic()
            try:
                ending = await self._run()
            except OSError as error:
                ending = f"could not be started: {error.strerror}"
            if clock.monotonic() - began > STEADY_SECONDS:
                pause = 1
            log.error("%s %s. It starts again in %d s.", self._name, ending, pause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _run(self) -> str:
        self._line.close()
        self._line, theirs = socket.socketpair()
        self._line.setblocking(False)
        with theirs:
            orders = replace(self._orders, line=theirs.fileno(), is_restart=self._has_started)
            self._running = running = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "metroline.processes.child"),
                msgspec.json.encode(orders),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[orders.line, *orders.listeners],
                start_new_session=True,  # Ctrl-C reaches only the parent.
            )
        if self._has_missed_a_reload:
            self.reload()
        report = await self._report()
        if report and report.mistake and not self._has_started:
            raise UsageError(report.mistake)
        self._has_started |= bool(report)
        status = await running.wait()
        if status > 0 and not self._has_started:  # As it would end a single worker.
            raise CommandFailed(f"{self._name} {_describe(status)} before it had started.")
        if report and report.mistake:
            return f"cannot start: {report.mistake.rstrip('.')}"
        return _describe(status)

    async def _report(self) -> Report | None:
        """None if it has ended before it could send one."""
        text = b""
        while piece := await asyncio.get_running_loop().sock_recv(self._line, 1 << 16):
            text += piece
        try:
            return msgspec.json.decode(text, type=Report)
        except msgspec.DecodeError:
            return None

    def reload(self) -> None:
        """One that is starting has inherited the block on the signal, and gets it afterwards."""
        self._has_missed_a_reload = True
        if self._running and self._running.returncode is None:
            with suppress(ProcessLookupError):
                self._running.send_signal(signal.SIGHUP)
                self._has_missed_a_reload = False

    async def stop(self, seconds: float) -> str | None:
        """Returns what went wrong."""
        with self._line:
            if not (running := self._running) or running.returncode is not None:
                return None
            with suppress(ProcessLookupError):
                running.terminate()
            try:
                status = await asyncio.wait_for(running.wait(), seconds)
            except TimeoutError:
                running.kill()
                await running.wait()
                return f"{self._name} did not stop within {seconds:g} s, and was killed."
        # The signal itself ends one that is still starting, and so has nothing to finish.
        return None if status in (0, -signal.SIGTERM) else f"{self._name} {_describe(status)}."


def _describe(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"


def _pass_on_hangups(processes: list[Process], loop: asyncio.AbstractEventLoop) -> None:
    """It waits for the signal, as a handler would lift the block that the processes inherit."""
    with suppress(RuntimeError):  # The loop has closed.
        while signal.sigwait([signal.SIGHUP]):
            for one in processes:
                loop.call_soon_threadsafe(one.reload)


async def _keep(processes: list[Process], stop_seconds: float) -> None:
    passed = (processes, asyncio.get_running_loop())
    threading.Thread(target=_pass_on_hangups, args=passed, name="hangups", daemon=True).start()
    told_to_stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
    tasks: list[asyncio.Task[object]] = [asyncio.create_task(told_to_stop.wait())]
    tasks += [asyncio.create_task(one.keep_running()) for one in processes]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    endings = await asyncio.gather(*tasks, return_exceptions=True)
    troubles = await asyncio.gather(*(one.stop(stop_seconds) for one in processes))
    for ending in endings:
        if isinstance(ending, Exception):
            raise ending
    if any(troubles):
        raise CommandFailed("\n".join(filter(None, troubles)))
