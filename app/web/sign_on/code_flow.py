"""The browser's way to the issuer and back: the authorization code flow, with PKCE."""

import hashlib
import logging
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web
from yarl import URL

from metroline.config.model import Config
from metroline.core import clock, logs
from metroline.core.errors import Failure
from metroline.core.printable import quoted
from metroline.http import NoReply
from metroline.web.problems import HttpProblem
from metroline.web.routes import Route
from metroline.web.sign_on.claims import BadToken, Person, person_in
from metroline.web.sign_on.cookies import Cookie, Seal, home_of
from metroline.web.sign_on.issuer import OidcIssuer
from metroline.web.sign_on.session import LOGGED_OUT, Grant, Session

LOGIN_SECONDS = 900
#: A longer place in the console would not fit into the cookie, and is forgotten.
MOST_NEXT_BYTES = 1500
log = logging.getLogger(__name__)
_rarely = logs.Rarely(log)


class Wish(msgspec.Struct):
    home: str = ""
    #: The place in the console, from its "#".
    next: str = ""


class Pending(msgspec.Struct):
    """The browser keeps it meanwhile, so it may come back to any worker."""

    home: str
    next: str
    ends: float
    state: str = msgspec.field(default_factory=secrets.token_urlsafe)
    nonce: str = msgspec.field(default_factory=secrets.token_urlsafe)
    verifier: str = msgspec.field(default_factory=secrets.token_urlsafe)

    @property
    def callback(self) -> str:
        return f"{self.home}login/callback"


class CodeFlow:
    def __init__(
        self,
        config: Config,
        issuer: OidcIssuer,
        cookie: Cookie,
        keep: Callable[[web.Request, Session], Awaitable[None]],
    ) -> None:
        self._issuer, self._settings = issuer, issuer.settings
        self._lifetime = config.web.session_lifetime.total_seconds()
        self._session_cookie, self._keep = cookie, keep
        self._cookie, self._seal = Cookie(f"metroline.login-{config.id}"), Seal(config.id, "login")
        self.routes = [
            Route("POST", "/login/sso", self._begin).definition(),
            web.get("/login/callback", self._come_back),
        ]

    async def _begin(self, request: web.Request, wish: Wish) -> dict[str, str]:
        home = home_of(request, wish.home)
        try:  # Or the browser would show its own error page.
            endpoints = (await self._issuer.look()).endpoints
        except NoReply:
            raise HttpProblem(503, "The single sign-on server does not answer.") from None
        except Failure:
            raise HttpProblem(
                503, "Single sign-on has failed. The worker's log says why."
            ) from None
        is_place = wish.next.startswith("#") and wish.next.isascii() and wish.next.isprintable()
        place = wish.next if is_place and len(wish.next) <= MOST_NEXT_BYTES else ""
        pending = Pending(home, place, clock.time() + LOGIN_SECONDS)
        self._cookie.set(request, home, await self._seal.close(self._settings.secret, pending))
        challenge = urlsafe_b64encode(hashlib.sha256(pending.verifier.encode()).digest())
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": pending.callback,
            "scope": " ".join(dict.fromkeys(["openid", *self._settings.scope.split()])),
            "state": pending.state,
            "nonce": pending.nonce,
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        if self._session_cookie.of(request) == LOGGED_OUT:
            query["prompt"] = "login"
        return {"url": str(URL(endpoints.authorization_endpoint).update_query(query))}

    async def _come_back(self, request: web.Request) -> web.Response:
        pending = await self._seal.open(self._settings.secret, self._cookie.of(request), Pending)
        if (
            not pending
            or pending.ends < clock.time()
            or pending.state != request.query.get("state")
        ):
            return _go("../login?failure=late")
        self._cookie.set(request, pending.home, "")
        failure = await self._failure_of(request, pending)
        return _go(f"../login?failure={failure}{pending.next}" if failure else f"../{pending.next}")

    async def _failure_of(self, request: web.Request, pending: Pending) -> str | None:
        """Starts the session. The login page has the words for each failure."""
        if not (code := request.query.get("code")):
            words = " ".join(request.query.get(name, "") for name in ("error", "error_description"))
            _rarely.error(f"The issuer refuses a login: {quoted(words)}")
            return "refused"
        try:
            person, session = await self._redeem(code, pending)
        except Failure as failure:
            about = "the issuer's ID token is refused, as " * isinstance(failure, BadToken)
            _rarely.error(f"A single sign-on has failed: {about}{failure.message}.")
            return "down" if isinstance(failure, NoReply) else "failed"
        if not person.groups:
            log.warning("%s may not log in: %s", person.name, person.why_no_role(self._settings))
            self._session_cookie.set(request, pending.home, LOGGED_OUT)
            return "too-many-groups" if person.has_overage else "no-role"
        await self._keep(request, session)
        log.info("%s logs in by single sign-on", session.name)
        return None

    async def _redeem(self, code: str, pending: Pending) -> tuple[Person, Session]:
        tokens = await self._issuer.exchange(
            grant_type="authorization_code",
            code=code,
            redirect_uri=pending.callback,
            code_verifier=pending.verifier,
        )
        if not tokens.id_token:
            raise BadToken("there is none. Check that the client may use the scope openid")
        wanted = {"aud": self._settings.client_id, "nonce": pending.nonce}
        person = await person_in(tokens.id_token, self._issuer, **wanted)
        grant = Grant(person.subject, person.groups, person.until, tokens.refresh_token)
        ends = clock.time() + self._lifetime
        return person, Session(name=person.name, home=pending.home, ends=ends, grant=grant)


def _go(place: str) -> web.Response:
    return web.Response(status=303, headers={"Location": place})
