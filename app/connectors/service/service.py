"""A call to a service: with its login, within its limits, and not while it is down."""

import time

from metroline.config.secrets import remember_secrets
from metroline.config.services import Remote
from metroline.connectors.connector import Connector, Leave
from metroline.connectors.service.login import LoginRefused, Tokens, fixed_headers
from metroline.connectors.throttle import throttle_of
from metroline.core.errors import Failure
from metroline.core.printable import quoted
from metroline.core.redaction import redact_echo
from metroline.core.run_context import current_turn, wait_in_turn
from metroline.http import Caller, NoReply, Reply, Request

_DOWN = (502, 503, 504)


class Service(Connector):
    """It is a Caller."""

    def __init__(self, name: str, settings: Remote, http: Caller) -> None:
        super().__init__(name, settings, settings.url)
        self.settings = settings
        remember_secrets(("service", name), settings)  # The search's process reads no file.
        self._http = http
        self._tokens = settings.oauth2 and Tokens(settings.oauth2, settings, http)

    async def call(self, request: Request) -> Reply:
        """Raises what any Caller does, or LoginRefused. In a flow, also Interrupted."""
        while True:
            leave = await self._await_leave()
            try:
                with leave.calling():
                    reply = await self._send_in_turn(request, leave)
            except (NoReply, LoginRefused) as failure:
                await self._failed(leave, failure, isinstance(failure, LoginRefused))
                failure.add_context(self.name)
                raise
            if reply and await self._is_final(leave, request, reply):
                return _without_secrets(reply) if reply.status in (401, 403) else reply
            await leave.give_up()

    async def _is_final(self, leave: Leave, request: Request, reply: Reply) -> bool:
        is_ours = reply.status not in request.expected
        throttle = throttle_of(reply, time.time(), self._throttles_in_a_row) if is_ours else None
        if is_ours and not throttle and reply.status in (*_DOWN, 401):
            await self._failed(leave, self.failure_of(reply), reply.status == 401)
            return True
        if throttle and self.throttle(throttle):
            self.on_throttle(throttle)
        elif not (throttle or self._throttled):
            self._throttles_in_a_row = 0
        self._answered(leave, not throttle)
        return not (throttle and leave.turn)

    def failure_of(self, reply: Reply) -> Failure:
        if reply.status != 401:
            return Failure(f"it answers {reply.status}")
        # Its body can echo the payload.
        words = quoted(reply.headers.get("WWW-Authenticate", ""))
        return LoginRefused(f"it refuses our login (401){f': {words}' if words else ''}")

    async def _send_in_turn(self, request: Request, leave: Leave) -> Reply | None:
        """None if its leave has lapsed."""
        await self._take_a_slot()
        try:
            for is_renewed in (False, True):
                login = await self._await_the_limits(leave)
                if login is None or leave.has_lapsed:
                    return None
                reply = await self._send(request, login)
                if is_renewed or not self._tokens or reply.status != 401:
                    break
                self._tokens.forget(login["Authorization"])
            return reply
        finally:
            self._slots.release()

    async def _await_the_limits(self, leave: Leave) -> dict[str, str] | None:
        """Returns the login's header, if it is a token. Any of these can change during another."""
        while True:
            if self._throttled and current_turn.get():
                await wait_in_turn(self._unthrottled.wait())
            if self._tokens:
                await self._tokens.header()
            if not await self._await_the_rate(leave, self._tokens.header if self._tokens else None):
                return None
            header = self._tokens and await self._tokens.header()
            if not (self._throttled and current_turn.get()):
                return {"Authorization": header} if header else {}

    async def _send(self, request: Request, login: dict[str, str]) -> Reply:
        settings = self.settings
        headers = fixed_headers(settings)
        headers.update(request.headers)
        headers.update(login)
        request = request._replace(headers=headers, tls=settings.tls, proxy=settings.proxy)
        return await self._http.call(request)


def _without_secrets(reply: Reply) -> Reply:
    """A refused login is often echoed, and a flow that accepts the status may pass the body on."""
    text = redact_echo(reply.body.decode(errors="surrogateescape"))
    return reply._replace(body=text.encode(errors="surrogateescape"))
