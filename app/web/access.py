"""Who is asking, and whether they may. No other site's page gets anything through a browser."""

import hmac
import ipaddress
from base64 import b64decode
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from metroline.config.web import Web
from metroline.web.problems import Problem

OPEN_PATHS = ("/healthz", "/readyz")
#: With `auth: none`, a proxy can name the user for the letters' history.
PROXY_USER = "X-Forwarded-User"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Metroline", charset="UTF-8"'}
_GUARDS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "metroline",
}


class Visitor(NamedTuple):
    name: str
    is_operator: bool


VISITOR = web.RequestKey("visitor", Visitor)


def operator(request: web.Request) -> str:
    """The name of the user, who must be allowed to change things."""
    visitor = request[VISITOR]
    if not visitor.is_operator:
        raise Problem(403, f"{visitor.name} is a viewer. This needs the role operator.")
    return visitor.name


async def add_guards(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_GUARDS)


class Access:
    def __init__(self, settings: Web, own_url: str) -> None:
        self._settings = settings
        self._names = {"localhost", *(host.lower() for host in settings.hosts)}
        self._names |= {settings.bind.lower(), str(URL(own_url).host)}

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._check_host(request)
        self._check_origin(request)
        if visitor := self._identify(request):
            request[VISITOR] = visitor
        elif request.path not in OPEN_PATHS:
            raise Problem(401, "Give a user's token, as HTTP Basic or Bearer.", _CHALLENGE)
        return await handler(request)

    def _check_host(self, request: web.Request) -> None:
        """Another site can point its own name at this address, and would then count as us."""
        host = _as_url(f"//{request.headers.get('Host', 'localhost')}").host or ""
        if host not in self._names:
            try:
                ipaddress.ip_address(host)
            except ValueError:
                text = (
                    f"This worker is not known as {host}. If it should be, add that to web.hosts."
                )
                raise Problem(403, text) from None

    def _check_origin(self, request: web.Request) -> None:
        origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site")
        is_link = request.path == "/" and request.headers.get("Sec-Fetch-Mode") == "navigate"
        if site in ("cross-site", "same-site") and not is_link:
            raise Problem(403, "Another site's page may not use this one.")
        # Only the browser sets `same-origin`, and it knows best if a proxy has changed the Host.
        if origin and site != "same-origin" and _as_url(origin).raw_authority != request.host:
            raise Problem(403, "The Origin is another site, whose pages may not use this one.")

    def _identify(self, request: web.Request) -> Visitor | None:
        if not self._settings.users:
            named = self._settings.auth and request.headers.get(PROXY_USER, "")[:100]
            return Visitor(named if named and named.isprintable() else "anonymous", True)
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        given = credentials.strip().encode(errors="surrogateescape")
        is_basic = scheme.lower() == "basic"
        try:
            given = b64decode(given) if is_basic else given
        except ValueError:
            return None
        for user in self._settings.users if is_basic or scheme.lower() == "bearer" else ():
            token = user.token.get_secret_value()
            if hmac.compare_digest(given, (f"{user.name}:{token}" if is_basic else token).encode()):
                return Visitor(user.name, user.role == "operator")
        return None


def _as_url(text: str) -> URL:
    try:
        url = URL(text)
        return url if url.host else URL()
    except ValueError:
        return URL()
