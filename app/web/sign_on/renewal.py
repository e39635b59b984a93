"""When what the issuer has said of a session's user runs out, it is asked again."""

import asyncio
import logging

from metroline.core import clock
from metroline.core.errors import Failure
from metroline.web.sign_on.claims import BadToken, groups_in, person_in
from metroline.web.sign_on.issuer import GrantRefused, OidcIssuer
from metroline.web.sign_on.session import Grant

MOST_KEPT = 1000
log = logging.getLogger(__name__)


class Renewals:
    """A page sends several requests with one cookie, and they share one renewal."""

    def __init__(self, issuer: OidcIssuer) -> None:
        self._issuer = issuer
        #: By the session's id, oldest first.
        self._last: dict[str, asyncio.Task[Grant | None]] = {}

    async def renewed(self, session_id: str, grant: Grant) -> Grant | None:
        """None if the issuer has ended it. Raises a Failure if the issuer cannot say."""
        task = self._last.pop(session_id, None)
        if task and task.done():
            last = None if task.cancelled() or task.exception() else task.result()
            if not (last and last.until > clock.time()):
                task, grant = None, last if last and last.until > grant.until else grant
        self._last[session_id] = task = task or asyncio.create_task(self._renew(grant))
        if len(self._last) > MOST_KEPT:
            del self._last[next(iter(self._last))]
        return await asyncio.shield(task)

    async def _renew(self, grant: Grant) -> Grant | None:
        if not (token := grant.refresh_token):
            return None
        try:
            tokens = await self._issuer.exchange(grant_type="refresh_token", refresh_token=token)
        except GrantRefused:
            return None
        settings, token = self._issuer.settings, tokens.refresh_token or token
        if not tokens.id_token:  # An issuer need not give a new one, and the old groups are stale.
            claims = await self._issuer.user_info(tokens.access_token)
            if claims.get("sub") != grant.subject:
                log.info("A session ends, as the issuer renews it with no ID token or user info")
                return None
            until = clock.time() + tokens.expires_in
            return Grant(grant.subject, groups_in(claims, settings), until, token)
        try:
            person = await person_in(
                tokens.id_token, self._issuer, aud=settings.client_id, sub=grant.subject
            )
        except BadToken as bad:
            raise Failure(f"the issuer's ID token is refused, as {bad.message}") from None
        if not person.groups:
            log.warning("The session of %s ends: %s", person.name, person.why_no_role(settings))
        return Grant(grant.subject, person.groups, person.until, token)
