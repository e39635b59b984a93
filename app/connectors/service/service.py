"""A call to a service: with its login, within its limits, and not while it is down."""

from functools import partial

from metroline.config.secrets import remember_secrets
from metroline.config.services import Remote
from metroline.connectors.circuit_breaker import Evidence
from metroline.connectors.connector import Connector, Diagnosis, Resend, SuspectedOutage
from metroline.connectors.service.login import LoginRefused, ServiceTokens, fixed_headers
from metroline.connectors.throttle import throttle_of
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.core.printable import quoted
from metroline.core.redaction import redact_echo
from metroline.http import Caller, NoReply, NotConnected, Reply, Request

_DOWN = (502, 503, 504)


class Service(Connector):
    """It is a Caller."""

    #: What a timeout or a 503 says of it. Usually one message alone can be the cause.
    evidence = Evidence.WEAK

    def __init__(self, name: str, settings: Remote, http: Caller) -> None:
        super().__init__(name, settings, settings.url)
        self.settings = settings
        remember_secrets(("service", name), settings)  # The search's process reads no file.
        self._http = http
        self._tokens = settings.oauth2 and ServiceTokens(settings.oauth2, settings, http)

    async def call(self, request: Request) -> Reply:
        """Raises what any Caller does, or LoginRefused. In a flow, also Interrupted."""
        tokens, token, has_renewed = self._tokens, "", False
        log_in = partial(tokens.header, request.context) if tokens else None

        async def send() -> Reply:
            nonlocal token
            token = await log_in() if log_in else ""
            return await self._send(request, token)

        def diagnose(outcome: Reply | Failure) -> Diagnosis:
            nonlocal has_renewed
            if isinstance(outcome, Failure):
                return self._diagnose_failure(outcome)
            if tokens and outcome.status == 401 and not has_renewed:
                has_renewed = True
                tokens.forget(token)
                return Resend()
            return None if outcome.status in request.expected else self._diagnose_reply(outcome)

        try:
            reply = await self.guarded_call(request.context, send, diagnose, log_in)
        except (NoReply, LoginRefused) as failure:
            failure.add_context(self.name)
            raise
        return _without_secrets(reply) if reply.status in (401, 403) else reply

    def _diagnose_failure(self, failure: Failure) -> Diagnosis:
        if isinstance(failure, NotConnected | LoginRefused):
            return SuspectedOutage(str(failure), Evidence.CERTAIN)
        return (
            SuspectedOutage(str(failure), self.evidence) if isinstance(failure, NoReply) else None
        )

    def _diagnose_reply(self, reply: Reply) -> Diagnosis:
        if throttle := throttle_of(reply, clock.time(), self._throttles_in_a_row):
            return throttle
        if reply.status not in (*_DOWN, 401):
            return None
        evidence = Evidence.STRONG if reply.status == 401 else self.evidence
        return SuspectedOutage(str(self.failure_of(reply)), evidence)

    def failure_of(self, reply: Reply) -> Failure:
        if reply.status != 401:
            return Failure(f"it answers {reply.status}")
        # Its body can echo the payload.
        words = quoted(reply.headers.get("WWW-Authenticate", ""))
        return LoginRefused(f"it refuses our login (401){f': {words}' if words else ''}")

    async def _send(self, request: Request, token: str) -> Reply:
        settings = self.settings
        headers = fixed_headers(settings)
        headers.update(request.headers)
        if token:
            headers["Authorization"] = token
        request = request._replace(headers=headers, tls=settings.tls, proxy=settings.proxy)
        return await self._http.call(request)


def _without_secrets(reply: Reply) -> Reply:
    """A refused login is often echoed, and a flow that accepts the status may pass the body on."""
    text = redact_echo(reply.body.decode(errors="surrogateescape"))
    return reply._replace(body=text.encode(errors="surrogateescape"))
