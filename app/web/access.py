"""Who is asking, and whether they may. No other site's page gets anything through a browser."""

import ipaddress
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from metroline.cluster import peers
from metroline.cluster.questions import Asker
from metroline.config.web import Role, Web
from metroline.operations.access.guard import require
from metroline.operations.access.rights import Rights
from metroline.web.problems import HttpProblem

#: For how long an action that was answered with 202 waits for Kafka, or for an attempt's end.
FOLLOWED_SECONDS = 900.0
PROBES = ("/healthz", "/readyz")
_LOGIN_ROUTES = ("/login", "/login/ways", "/login/sso", "/login/callback", "/logout")
_LOGIN_FILES = ("/console/login.css", "/console/login.js", "/console/icon.svg")
#: Where a link on another site, or the issuer of logins, may lead.
_ENTRANCES = ("/", "/login", "/login/callback")
#: With `auth: none`, a proxy can name the user for the letters' history.
PROXY_USER = "X-Forwarded-User"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Metroline", charset="UTF-8"'}
#: A browser answers `Basic` with a password box of its own.
_QUIET_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="Metroline"'}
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
    rights: Rights
    has_session: bool = False


VISITOR = web.RequestKey("visitor", Visitor)
#: Raises a Problem if it knows why there is no visitor.
Identify = Callable[[web.Request], Awaitable[Visitor | None]]


def asker_of(request: web.Request) -> Asker:
    visitor = request[VISITOR]
    is_followed = request.method == "POST" and "respond-async" in request.headers.get("Prefer", "")
    return Asker(visitor.name, waits=FOLLOWED_SECONDS if is_followed else None)


def check_sender(request: web.Request) -> None:
    """A browser adds a cookie for anyone. It lets only our own pages add this header."""
    if request.method not in ("GET", "HEAD") and not _is_from_the_console(request):
        raise HttpProblem(403, "With a session's cookie, send `X-Requested-With: metroline`.")


async def add_guards(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_GUARDS)


class Access:
    def __init__(self, settings: Web, own_url: str, identify: Identify) -> None:
        self._identify = identify
        #: They check their user's rights themselves.
        self.own_routes: set[web.AbstractRoute] = set()
        self._names = {"localhost", *(host.lower() for host in settings.hosts)}
        self._names |= {settings.bind.lower(), str(URL(own_url).host)}

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._check_host(request)
        self._check_origin(request)
        # By the route that will answer, since a user's own Faust page can match any path.
        path, resource = request.path, request.match_info.route.resource
        route = resource.canonical if resource else None
        if route == peers.PATH:  # A question's signature stands for a login.
            return await handler(request)
        if route in _LOGIN_ROUTES or (route == "/console/{name}" and path in _LOGIN_FILES):
            return await handler(request)
        try:
            if not (visitor := await self._identify(request)):
                raise HttpProblem(401, "Log in, or give a user's token as HTTP Basic or Bearer.")
            request[VISITOR] = visitor
        except HttpProblem as problem:
            is_browser = _is_from_a_browser(request)
            if path == "/" and is_browser:  # Relative, as a proxy may have taken a prefix off.
                return web.Response(status=303, headers={"Location": "login"})
            if problem.status == 401:
                problem.headers = _QUIET_CHALLENGE if is_browser else _CHALLENGE
            if route not in PROBES:
                raise
        if route is not None and request.match_info.route not in self.own_routes:
            _check_users_page(request)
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
                raise HttpProblem(403, text) from None

    def _check_origin(self, request: web.Request) -> None:
        origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site")
        is_link = request.path in _ENTRANCES and request.headers.get("Sec-Fetch-Mode") == "navigate"
        if site in ("cross-site", "same-site") and not (is_link and request.method == "GET"):
            raise HttpProblem(403, "Another site's page may not use this one.")
        # Only the browser sets `same-origin`, and it knows best if a proxy has changed the Host.
        if origin and site != "same-origin" and _as_url(origin).raw_authority != request.host:
            raise HttpProblem(403, "The Origin is another site, whose pages may not use this one.")


def _check_users_page(request: web.Request) -> None:
    """What a user's own Faust page shows or does is not known, so it is for the unlimited."""
    name, rights, _ = request[VISITOR]
    role: Role = "viewer" if request.method in ("GET", "HEAD", "OPTIONS") else "operator"
    if require(name, rights, role).is_limited:
        raise HttpProblem(403, f"{name} is limited to some flows or lines, and this page is not.")


def _is_from_the_console(request: web.Request) -> bool:
    return request.headers.get("X-Requested-With") == "metroline"


def _is_from_a_browser(request: web.Request) -> bool:
    """Over plain HTTP a browser sends no Sec-Fetch headers, and some programs say Mozilla too."""
    headers = request.headers
    is_alike = headers.get("User-Agent", "").startswith("Mozilla/") and "Accept-Language" in headers
    return is_alike or "Sec-Fetch-Dest" in headers or _is_from_the_console(request)


def _as_url(text: str) -> URL:
    try:
        url = URL(text)
        return url if url.host else URL()
    except ValueError:
        return URL()
