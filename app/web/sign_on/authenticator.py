"""Tells who a request is from, and serves the routes for logging in and out."""

import logging
from collections.abc import Coroutine
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import msgspec
from aiohttp import web

from metroline.cluster.peers import Peers
from metroline.config.web import Permission
from metroline.core import logs
from metroline.operations.access.rights import Rights
from metroline.runtime import Agents
from metroline.web.access import PROXY_USER, Access, Visitor, add_guards, check_sender
from metroline.web.problems import HttpProblem
from metroline.web.routes import Route
from metroline.web.sign_on.cookies import Cookie, add_cookies, home_of
from metroline.web.sign_on.logouts import Logouts
from metroline.web.sign_on.session import LOGGED_OUT, Session
from metroline.web.sign_on.users import Users

if TYPE_CHECKING:
    from metroline.web.sign_on.single import SingleSignOn

log = logging.getLogger(__name__)
_rarely = logs.Rarely(log)
_EVERYTHING = Rights.of([Permission(role="operator", reveal=True)])


class Login(msgspec.Struct):
    name: str
    password: str
    home: str = ""


class Authenticator:
    def __init__(self, agents: Agents, peers: Peers, application: web.Application) -> None:
        config = agents.config
        self._settings = config.web
        self._users, self._logouts = Users(config), Logouts(agents, peers)
        # A browser gives a cookie to every port of a host, so each deployment has its own.
        self._cookie = Cookie(f"metroline-{config.id}")
        self._single: SingleSignOn | None = None
        if config.web.oidc:
            from metroline.web.sign_on import single  # Its library is slow to import.

            self._single = single.SingleSignOn(config, self._cookie, agents.health, application)
        self.access = Access(config.web, agents.url, self._identify)
        application.middlewares.append(self.access.check)
        application.on_response_prepare.extend([add_guards, add_cookies])
        application.add_routes(
            [
                web.get("/login", self._page),
                web.get("/login/ways", self._ways),
                Route("POST", "/login", self._log_in).definition(),
                web.post("/logout", self._log_out),
            ]
        )

    def runs(self) -> list[Coroutine[Any, Any, None]]:
        return [self._logouts.run(), *([self._single.run()] if self._single else [])]

    async def _identify(self, request: web.Request) -> Visitor | None:
        if not self._settings.has_logins:
            named = self._settings.auth and request.headers.get(PROXY_USER, "")[:100]
            return Visitor(named if named and named.isprintable() else "anonymous", _EVERYTHING)
        if (found := await self._session(request)) and await self._logouts.allow(found[0]):
            check_sender(request)
            session, visitor = found
            if self._single and session.grant:
                return await self._single.confirm(request, session)
            return visitor
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        given = scheme.lower(), credentials.strip()
        if (user := self._users.visitor(request.remote or "", *given)) or not self._single:
            return user
        return await self._single.visitor(*given)

    async def _session(self, request: web.Request) -> tuple[Session, Visitor] | None:
        cookie = self._cookie.of(request)
        found = await self._users.open(cookie)
        if not found and self._single:
            found = await self._single.open(cookie)
        return None if not found or found[0].is_over(self._settings.session_lifetime) else found

    async def _page(self, _: web.Request) -> web.Response:
        if not self._settings.has_logins:
            return web.Response(status=303, headers={"Location": "./"})
        page = files("metroline.web").joinpath("console", "login.html").read_bytes()
        return web.Response(body=page, content_type="text/html", charset="utf-8")

    async def _ways(self, _: web.Request) -> web.Response:
        return web.json_response(
            {"password": bool(self._settings.users), "sso": bool(self._single)}
        )

    async def _log_in(self, request: web.Request, body: Login) -> dict[str, str]:
        address, home = request.remote or "", home_of(request, body.home)
        if not (cookie := await self._users.log_in(address, body.name, body.password, home)):
            # Not the name: people type their password there.
            _rarely.error(f"A login from {address} has a wrong name or password.")
            raise HttpProblem(403, "The name or password is wrong.")
        self._cookie.set(request, home, cookie)
        log.info("%s logs in", body.name.strip())
        return {}

    async def _log_out(self, request: web.Request) -> web.Response:
        check_sender(request)
        is_complete = True
        if found := await self._session(request):
            session = found[0]
            self._cookie.set(request, session.home, LOGGED_OUT if session.grant else "")
            is_complete = await self._logouts.end(session)
            log.info("%s logs out", session.name)
        return web.json_response({"complete": is_complete})
