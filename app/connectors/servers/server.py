"""A request to a server: within its limits, and not while it is down."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from metroline.config.servers import ServerSettings
from metroline.connectors.circuit_breaker import Evidence
from metroline.connectors.connector import Connector, Diagnosis, SuspectedOutage
from metroline.connectors.servers.local_disk import LocalDisk
from metroline.connectors.servers.session import (
    Refused,
    Request,
    ServerDown,
    ServerUnavailable,
    Session,
)
from metroline.core.call_guard import CallGuard, CallResult
from metroline.core.errors import Failure
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.core.waiting import wait_at_most

S = TypeVar("S", bound=Session)

CLOSE_SECONDS = 1.0
#: Mail servers refuse a client that opens many connections.
MAILS_AT_ONCE = 8
_EXTRAS = {"sftp": "sftp", "mqtt": "mqtt", "opcua": "opcua", "smtp": "email"}


class Server(Connector):
    kind = "server"
    #: True for a stand-in, which its sources must not try to reach.
    is_played = False

    def __init__(self, name: str, settings: ServerSettings) -> None:
        most = settings.concurrency or (MAILS_AT_ONCE if settings.protocol == "smtp" else None)
        super().__init__(name, settings.model_copy(update={"concurrency": most}), settings.url)
        self.settings = settings
        self.seconds = settings.timeout.total_seconds()
        self._new_session: Callable[[], Session] | None = None
        self._shared: Session | None = None
        self._opening: asyncio.Task[Session] | None = None
        #: By source, why it cannot reach this server.
        self._complaints: dict[str, str] = {}

    def prepare(self, folder: Path) -> None:
        """Load the library, without connecting. Raises a ValueError."""
        protocol = self.settings.protocol
        try:
            module = import_module(f"{__package__}.{protocol}")
        except ImportError as error:
            fix = f"Run `pip install 'metroline[{_EXTRAS[protocol]}]'`."
            raise ValueError(f"the server {self.name} needs {error.name}. {fix}") from None
        self._new_session = partial(module.SESSION, self.settings, folder)

    async def perform(self, request: Request, context: RunContext = UNSCHEDULED) -> Any:
        """Return once the server has confirmed it. Raises a Failure or, in a flow, Interrupted."""
        try:
            send = partial(self._send, request, context.guard)
            return (await self.guarded_call(context, send, _diagnose))[0]
        except Failure as failure:
            failure.add_context(self.name)
            raise

    async def _send(self, request: Request, guard: CallGuard | None) -> list[Any]:
        guard = guard if request.has_effect else None
        async with self.session() as session:
            if guard:
                await guard.before_effect()
            try:
                async with asyncio.timeout(self.seconds):
                    result = await session.perform(request)
            except (Refused, ServerDown) as refusal:
                if guard and not (isinstance(refusal, Refused) and refusal.may_have_had_effect):
                    guard.note(CallResult.NO_EFFECT)
                raise
        if guard:
            guard.note(CallResult.TOOK_EFFECT)
        return [result]  # A bare None would say that nothing was sent.

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Any]:
        """The one that all steps share, if the protocol has such. Raises ServerUnavailable."""
        assert self._new_session
        if not ((session := self._shared) and session.is_open):
            if not (session := self._new_session()).IS_SHARED:
                async with self.own_session(session):
                    yield session
                return
            if not self._opening:
                self._opening = asyncio.create_task(self._open_shared(session))
                # All who wait for it may be cancelled, and the next to come is told afresh.
                self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
            session = await asyncio.shield(self._opening)
        try:
            yield session
        except session.ERRORS as error:
            await _close(session)
            raise ServerUnavailable(_in_words(error)) from None

    @asynccontextmanager
    async def own_session(self, session: S) -> AsyncIterator[S]:
        """Opens and closes it. Raises ServerUnavailable."""
        await self._open(session)
        try:
            yield session
        except session.ERRORS as error:
            raise ServerUnavailable(_in_words(error)) from None
        finally:
            await _close(session)

    async def _open_shared(self, session: Session) -> Session:
        try:
            await self.close()
            await self._open(session)
            self._shared = session
            return session
        finally:
            self._opening = None

    async def _open(self, session: Session) -> None:
        try:
            async with asyncio.timeout(self.seconds):
                await session.open()
        except BaseException as error:
            await _close(session)
            if isinstance(error, session.ERRORS):
                raise ServerDown(f"cannot connect: {_in_words(error)}") from None
            raise

    def note_reach(self, source: str, cause: str | None) -> None:
        """A source keeps trying, so it knows of an outage before any step does."""
        if cause:
            self._complaints[source] = cause
        else:
            self._complaints.pop(source, None)
        self._unreachable = next(iter(self._complaints.values()), None)
        self._show()

    async def close(self) -> None:
        if session := self._shared:
            self._shared = None
            await _close(session)


class Disk(Server):
    """This machine's own, for `write-file` with no server. It has no outages."""

    def __init__(self) -> None:
        super().__init__("the disk", ServerSettings.model_construct(url="sftp://disk", outage=None))
        self._new_session = LocalDisk


async def _close(session: Session) -> None:
    await wait_at_most(CLOSE_SECONDS, session.close())


def _in_words(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it does not answer in time"
    return str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__


def _diagnose(outcome: list[Any] | Failure) -> Diagnosis:
    if not isinstance(outcome, ServerUnavailable):
        return None
    is_down = isinstance(outcome, ServerDown)
    return SuspectedOutage(outcome.discreet, Evidence.CERTAIN if is_down else Evidence.WEAK)
