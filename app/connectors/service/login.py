"""The Authorization header of a service's calls."""

import asyncio
import math

from multidict import CIMultiDict

from metroline.config.services import OAuth2, Remote
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.http import Caller
from metroline.http.tokens import basic, fetch_token

#: Of a token's life. A token that does not say how long it lasts is used until it is refused.
RENEW_AFTER = 0.8
#: A refusal stands this long, so that the calls that wait for one token do not each ask again.
REFUSAL_SECONDS = 0.5


class LoginRefused(Failure):
    pass


def fixed_login(settings: Remote) -> str | None:
    if settings.token:
        return f"Bearer {settings.token.get_secret_value().strip()}"
    if settings.username and settings.password:
        return basic(settings.username, settings.password.get_secret_value())
    return None


def fixed_headers(settings: Remote) -> CIMultiDict[str]:
    """Ask at each call, as their files can be renewed."""
    headers = CIMultiDict(
        {name: value.get_secret_value().strip() for name, value in settings.headers.items()}
    )
    if login := fixed_login(settings):
        headers["Authorization"] = login
    return headers


class ServiceTokens:
    def __init__(self, oauth2: OAuth2, settings: Remote, http: Caller) -> None:
        self._oauth2 = oauth2
        self._settings = settings
        self._http = http
        self._fetching = asyncio.Lock()
        self._header = ""
        #: On the monotonic clock.
        self._renew_at = self._ends_at = self._refused_at = -math.inf
        self._refusal = ""

    async def header(self, context: RunContext = UNSCHEDULED) -> str:
        """Raises LoginRefused."""
        now = clock.monotonic()
        if now >= self._renew_at and not (self._fetching.locked() and now < self._ends_at):
            await context.wait(self._renew())
        return self._header

    def forget(self, header: str) -> None:
        """The service has refused it."""
        if header == self._header:
            self._renew_at = self._ends_at = -math.inf

    async def _renew(self) -> None:
        async with self._fetching:
            began = clock.monotonic()
            if began >= max(self._renew_at, self._refused_at + REFUSAL_SECONDS):
                try:
                    self._header, seconds = await self._fetch()
                except Failure as failure:
                    self._refusal, self._refused_at = failure.message, clock.monotonic()
                else:
                    self._renew_at, self._ends_at = began + RENEW_AFTER * seconds, began + seconds
                    return
            if clock.monotonic() >= self._ends_at:
                raise LoginRefused(f"its login fails: {self._refusal}")

    async def _fetch(self) -> tuple[str, float]:
        settings = self._settings
        way = (settings.timeout.total_seconds(), settings.tls, settings.proxy)
        token, seconds = await fetch_token(self._oauth2, self._http, *way)
        return f"Bearer {token}", seconds
