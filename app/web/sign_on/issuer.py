"""The OpenID Connect server: where its endpoints are, its keys, and asking it for tokens."""

import asyncio
import math
from typing import Any, NamedTuple

import msgspec
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from yarl import URL

from metroline.config.web import DISCOVERY, Oidc, is_private
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.core.health import HealthCondition
from metroline.core.printable import quoted
from metroline.http import Http, NoReply, Reply, Request
from metroline.http.tokens import token_request

PATIENCE_SECONDS = 4.0
#: However many tokens name a key that is not known, the issuer is not asked more often.
LEAST_SECONDS_BETWEEN = 1.0
MOST_REPLY_BYTES = 1 << 20
#: The errors that a new login mends, such as Entra ID's when it wants a second factor again.
_LOG_IN_AGAIN = ("invalid_grant", "interaction_required", "login_required", "consent_required")


class GrantRefused(Failure):
    """The issuer knows our client, but not this code or refresh token."""


class Endpoints(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Published(NamedTuple):
    endpoints: Endpoints
    keys: KeySet


class Tokens(msgspec.Struct):
    access_token: str | None = None
    id_token: str | None = None
    refresh_token: str | None = None
    expires_in: float = 300
    error: str | None = None
    error_description: str | None = None


class OidcIssuer:
    """Its methods raise a Failure, which is NoReply if the issuer is down."""

    def __init__(self, settings: Oidc, condition: HealthCondition | None = None) -> None:
        self.settings = settings
        self._condition = condition
        self._http = Http(MOST_REPLY_BYTES)
        self.close = self._http.close
        self._known: Published | None = None
        self._looking: asyncio.Task[Published] | None = None
        self._looked_at = -math.inf

    async def known(self) -> Published:
        """What it last published. That stays in use while it is down."""
        return self._known or await self.look()

    async def look(self) -> Published:
        """What it publishes now. Those who ask together share one look."""
        if not self._looking or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        return await asyncio.shield(self._looking)

    async def _look(self) -> Published:
        await asyncio.sleep(max(0, self._looked_at + LEAST_SECONDS_BETWEEN - clock.monotonic()))
        self._looked_at = clock.monotonic()
        try:
            endpoints = await self._endpoints()
            self._known = Published(endpoints, await self._keys(endpoints.jwks_uri))
        except Failure as failure:
            if self._condition:
                self._condition.report(f"Single sign-on does not work: {failure.message}.")
            raise
        if self._condition:
            self._condition.resolve()
        return self._known

    async def _endpoints(self) -> Endpoints:
        issuer = self.settings.issuer
        reply = await self._call("GET", issuer + DISCOVERY)
        try:
            found = msgspec.json.decode(reply.body, type=Endpoints)
        except (msgspec.DecodeError, UnicodeDecodeError):
            text = f"answers {reply.status}, with no OpenID configuration. Check issuer"
            raise Failure(f"{issuer}{DISCOVERY} {text}") from None
        if found.issuer.rstrip("/") != issuer:
            raise Failure(f"{issuer} calls itself {quoted(found.issuer)}. Set issuer to that")
        for address in (found.authorization_endpoint, found.token_endpoint, found.jwks_uri):
            if not is_private(address):
                raise Failure(f"{issuer} names {quoted(address)}, which is not HTTPS")
        return found

    async def _keys(self, address: str) -> KeySet:
        reply = await self._call("GET", address)
        try:
            return KeySet.import_key_set(msgspec.json.decode(reply.body))
        except (msgspec.DecodeError, JoseError, ValueError, TypeError, LookupError):
            raise Failure(f"{quoted(address)} answers {reply.status}, with no keys") from None

    async def exchange(self, **form: str) -> Tokens:
        """A code or a refresh token, for new tokens."""
        endpoints = (await self.known()).endpoints
        client, secret = self.settings.client_id, self.settings.secret
        is_posted = "client_secret_basic" not in endpoints.token_endpoint_auth_methods_supported
        headers, body = token_request(form, client, secret, is_posted)
        secrets = [secret, *(form.get(name, "") for name in ("code", "refresh_token"))]
        secrets.append(headers.get("Authorization", "").removeprefix("Basic "))
        reply = await self._call("POST", endpoints.token_endpoint, headers, body)
        answer = f"{quoted(endpoints.token_endpoint)} answers {reply.status}"
        try:
            tokens = msgspec.json.decode(reply.body, type=Tokens, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Failure(f"{answer}, with no token") from None
        if reply.status == 200 and not tokens.error:
            return tokens
        words = f"{tokens.error or 'no token'} {tokens.error_description or ''}"
        answer += f": {quoted(words, *secrets)}"
        if tokens.error in _LOG_IN_AGAIN:
            raise GrantRefused(answer)
        raise Failure(f"{answer.rstrip('.')}. Check client-id and client-secret")

    async def user_info(self, access_token: str | None) -> dict[str, Any]:
        """The user's claims as they are now. Empty if the issuer does not give them."""
        address = (await self.known()).endpoints.userinfo_endpoint
        if not (access_token and address and is_private(address)):
            return {}
        reply = await self._call("GET", address, {"Authorization": f"Bearer {access_token}"})
        try:
            return msgspec.json.decode(reply.body, type=dict) if reply.status == 200 else {}
        except (msgspec.DecodeError, UnicodeDecodeError):
            return {}

    async def _call(
        self, method: str, address: str, headers: dict[str, str] | None = None, form: bytes = b""
    ) -> Reply:
        url, headers = URL(address), {"Accept": "application/json", **(headers or {})}
        body, tls = form or None, self.settings.tls
        request = Request(method, url, headers, body, PATIENCE_SECONDS, tls, fresh=True)
        if (reply := await self._http.call(request)).status >= 500 or reply.status == 429:
            raise NoReply(f"{url.origin()} answers {reply.status}")
        return reply
