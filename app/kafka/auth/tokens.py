"""One OAuth token for all of a connection's clients.

librdkafka fetches tokens by itself, whether or not a client is polled. But each client would ask
the issuer, and some live for one question. So they ask us, on loopback, with a secret that only
this process knows. (With `oauth_cb`, making a client blocks for a second or more.)
"""

import hmac
import json
import os
import secrets
import socket
from base64 import urlsafe_b64decode
from typing import Any

from aiohttp import web

from metroline.config.logins import Issuer
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.http import Http
from metroline.http.tokens import basic, fetch_token
from metroline.kafka.auth.credential import RENEW_SECONDS, Credential

#: Of a token's life. A client asks after 80% of what is left, and must find the next one by then.
RENEW_AFTER = 0.5
_LOOPBACK, _USER = "127.0.0.1", "librdkafka"


class BrokerTokens(Credential):
    longest_pause = 5.0

    def __init__(self, issuer: Issuer) -> None:
        super().__init__()
        self._issuer = issuer
        self._http = Http()
        self._token, self._ends_at = "", 0.0
        self._secret = secrets.token_hex()
        self._socket = socket.create_server((_LOOPBACK, 0), backlog=1024)
        self._url = f"http://{_LOOPBACK}:{self._socket.getsockname()[1]}/"
        _bypass_proxies()

    @property
    def is_valid(self) -> bool:
        return clock.time() < self._ends_at

    def settings(self) -> dict[str, Any]:
        settings = {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": self._url,
            "sasl.oauthbearer.client.id": _USER,
            "sasl.oauthbearer.client.secret": self._secret,
        }
        if extensions := ",".join(map("=".join, self._issuer.extensions.items())):
            settings["sasl.oauthbearer.extensions"] = extensions
        return settings

    async def _run(self) -> None:
        runner = web.ServerRunner(web.Server(self._hand_out, access_log=None))
        await runner.setup()
        await web.SockSite(runner, self._socket, backlog=1024).start()
        await super()._run()

    async def _hand_out(self, request: web.BaseRequest) -> web.Response:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, basic(_USER, self._secret).encode()):
            return web.Response(status=401)
        await self.first_attempt()
        if not self.is_valid:  # The client asks again in 10 s. After a 503 it would wait longer.
            return web.Response(status=404)
        return web.json_response({"access_token": self._token})

    async def _renew(self) -> float:
        issuer = self._issuer
        token, _ = await fetch_token(issuer, self._http, RENEW_SECONDS, issuer.tls, issuer.proxy)
        if (left := (ends_at := _end_of(token)) - clock.time()) <= 0:
            raise Failure("the issuer's token has ended already. Check both machines' clocks")
        self._token, self._ends_at = token, ends_at
        return max(left * RENEW_AFTER, 0.5)


def _end_of(token: str) -> float:
    """It reads the token as librdkafka will. Checking it is the broker's job."""
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(urlsafe_b64decode(payload + "=="))
        if isinstance(claims["sub"], str) and claims["sub"] and claims["exp"] > 0:
            return float(int(claims["exp"]))
    except (ValueError, TypeError, LookupError, OverflowError):
        pass  # The words below say it.
    raise Failure(
        "the issuer's token is not a JWT with the claims sub and exp. Check scope and audience"
    )


def _bypass_proxies() -> None:
    """librdkafka's curl would give the secret to a proxy that the environment names."""
    if any(map(os.environ.get, ("http_proxy", "all_proxy", "ALL_PROXY"))):
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if exempt != "*":
            os.environ["no_proxy"] = f"{_LOOPBACK},{exempt}".rstrip(",")
