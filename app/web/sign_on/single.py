"""Single sign-on: visitors for whom the issuer speaks, by a session or by a bearer token."""

import asyncio
import logging

from aiohttp import web
from msgspec.structs import replace

from metroline.config.model import Config
from metroline.config.web import Group, Permission
from metroline.core import clock, logs
from metroline.core.errors import Failure
from metroline.core.health import Health
from metroline.http import NoReply
from metroline.operations.access.rights import Rights
from metroline.web.access import Visitor
from metroline.web.problems import HttpProblem
from metroline.web.sign_on.claims import BadToken, person_in
from metroline.web.sign_on.code_flow import CodeFlow
from metroline.web.sign_on.cookies import Cookie, Seal
from metroline.web.sign_on.issuer import OidcIssuer
from metroline.web.sign_on.renewal import Renewals
from metroline.web.sign_on.session import Session

#: A key that the issuer has withdrawn counts for this long.
LOOK_SECONDS = 60.0
LOOK_AGAIN_SECONDS = 5.0
#: A browser drops a cookie of more than 4,096 bytes, with its name.
MOST_COOKIE_BYTES = 3800
_TAG = "sso"
_LEAST = Rights.of([Permission(role="monitor", flows=())])
_rarely = logs.Rarely(logging.getLogger(__name__))


class SingleSignOn:
    def __init__(
        self, config: Config, cookie: Cookie, health: Health, application: web.Application
    ) -> None:
        assert config.web.oidc
        self._settings = config.web.oidc
        self._issuer = issuer = OidcIssuer(self._settings, health.optional().condition())
        self._renewals = Renewals(issuer)
        self._cookie = cookie
        purpose = (config.id, self._settings.issuer, self._settings.client_id)
        self._sessions = Seal(*purpose, "session")
        application.add_routes(CodeFlow(config, issuer, cookie, self._keep).routes)

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._issuer.look()
                except Failure:  # It is among the worker's warnings.
                    await asyncio.sleep(LOOK_AGAIN_SECONDS)
                else:
                    await asyncio.sleep(LOOK_SECONDS)
        finally:
            await self._issuer.close()

    async def open(self, cookie: str) -> tuple[Session, Visitor] | None:
        """The visitor is good only for logging out, until `confirm` has had its say."""
        tag, _, sealed = cookie.partition(".")
        secret = self._settings.secret
        session = await self._sessions.open(secret, sealed, Session) if tag == _TAG else None
        return (session, Visitor(session.name, _LEAST, has_session=True)) if session else None

    async def confirm(self, request: web.Request, session: Session) -> Visitor | None:
        if (grant := session.grant) and grant.until <= clock.time():
            try:
                grant = await self._renewals.renewed(session.id, grant)
            except Failure as failure:
                raise _trouble("Your login cannot be renewed", failure) from None
            if grant and grant.groups:
                await self._keep(request, replace(session, grant=grant))
        if not (grant and (groups := self._named(grant.groups))):
            return None
        return Visitor(session.name, Rights.of(groups), has_session=True)

    async def visitor(self, scheme: str, credentials: str) -> Visitor | None:
        """By the two parts of an Authorization header."""
        settings = self._settings
        if scheme != "bearer" or credentials.count(".") != 2 or not credentials.isascii():
            return None
        try:
            audience = settings.audience or settings.client_id
            person = await person_in(credentials, self._issuer, aud=audience)
        except BadToken as bad:
            raise HttpProblem(401, f"The token is refused: {bad.message}.") from None
        except Failure as failure:
            raise _trouble("The token cannot be checked", failure) from None
        if person.is_id_token:
            raise HttpProblem(401, "The token is refused: it is an ID token. Send an access token.")
        if not person.groups:
            why = person.why_no_role(settings)
            raise HttpProblem(403, f"{person.name} may not use this worker: {why}.")
        return Visitor(person.name, Rights.of(self._named(person.groups)))

    async def _keep(self, request: web.Request, session: Session) -> None:
        sealed = await self._sessions.close(self._settings.secret, session)
        if len(sealed) > MOST_COOKIE_BYTES and session.grant:
            _rarely.error("A refresh token is too long for a cookie, so its session ends early.")
            session = replace(session, grant=replace(session.grant, refresh_token=None))
            sealed = await self._sessions.close(self._settings.secret, session)
        self._cookie.set(request, session.home, f"{_TAG}.{sealed}")

    def _named(self, names: list[str]) -> list[Group]:
        return [group for group in self._settings.all_groups if group.name in names]


def _trouble(what: str, failure: Failure) -> HttpProblem:
    _rarely.error(f"Single sign-on does not work: {failure.message}.")
    if isinstance(failure, NoReply):
        return HttpProblem(503, f"{what}, as the single sign-on server does not answer.")
    return HttpProblem(503, f"{what}, as single sign-on has failed. The worker's log says why.")
