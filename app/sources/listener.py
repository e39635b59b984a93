"""The port of one or more webhooks. It serves nothing else, so no sender reaches the console."""

import asyncio
from collections.abc import Sequence
from typing import Any

from aiohttp import web

from metroline.core import logs
from metroline.core.health import Health
from metroline.sources.webhook import CONFIRM_SECONDS, STALL_SECONDS, Refusal, Webhook

#: Longer than load balancers keep an idle connection, so that they are the ones who close it.
KEEP_ALIVE_SECONDS = 75
MOST_CONNECTIONS = 2000
BIND_AGAIN_SECONDS = 2.0


class _Server(web.Server):
    def __init__(self, hooks: Sequence[Webhook]) -> None:
        super().__init__(
            self._route,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            lingering_time=1,
        )
        self._hooks = {hook.http.path: hook for hook in hooks}
        #: The connections that have yet to send the head of their first request.
        self._silent: dict[object, asyncio.TimerHandle] = {}
        self._count = 0

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._count += 1
        seconds = STALL_SECONDS if self._count <= MOST_CONNECTIONS else 0
        self._silent[handler] = asyncio.get_running_loop().call_later(seconds, transport.abort)

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._count -= 1
        self._has_spoken(handler)

    def _has_spoken(self, handler: object) -> None:
        if timer := self._silent.pop(handler, None):
            timer.cancel()

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        self._has_spoken(request.protocol)
        if hook := self._hooks.get(request.path.rstrip("/")):
            return await hook.handle(request)
        response = Refusal(404, "There is no webhook at this path.").response()
        response.force_close()
        return response


class Listener:
    def __init__(self, hooks: Sequence[Webhook]) -> None:
        self._hooks = hooks
        self._running: tuple[asyncio.Server, _Server] | None = None

    async def open(self, health: Health) -> None:
        """Only the processes of one worker share a port. Another program would take requests."""
        is_shared = logs.process is not None
        http, server = self._hooks[0].http, _Server(self._hooks)
        secured: dict[str, Any] = {}
        if http.tls:
            secured = {"ssl": http.tls.server, "ssl_handshake_timeout": STALL_SECONDS}
        with health.condition(f"Opening {http.listen}.") as condition:
            while not self._running:
                try:
                    listening = await asyncio.get_running_loop().create_server(
                        server, *http.address, reuse_port=is_shared, backlog=1024, **secured
                    )
                    self._running, trouble = (listening, server), None
                except OSError as error:
                    trouble = f"cannot listen on {http.listen}: {error.strerror}"
                    condition.report(f"The source {self._hooks[0].name} {trouble}.")
                for hook in self._hooks:
                    hook.is_here, hook.is_open, hook.trouble = True, not trouble, trouble
                if trouble:
                    await asyncio.sleep(BIND_AGAIN_SECONDS)

    async def close(self) -> None:
        """Requests that are under way get their answers."""
        if self._running:
            listening, server = self._running
            listening.close()
            for hook in self._hooks:
                hook.stop_waiting()
            server.pre_shutdown()
            await server.shutdown(CONFIRM_SECONDS + 1)
