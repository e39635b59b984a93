"""Who is asking. It needs no other worker and no broker, so it also tells that this one lives."""

from typing import Literal

from aiohttp import web

from metroline.operations.paging import Asked
from metroline.tables.browse import Shown
from metroline.web.access import VISITOR
from metroline.web.routes import Route


class Me(Shown):
    name: str
    role: Literal["viewer", "operator"]
    #: True if it is a login to the console, which a POST to /logout ends.
    session: bool


async def me(request: web.Request, _: Asked) -> Me:
    """The user's name and role."""
    visitor = request[VISITOR]
    role: Literal["viewer", "operator"] = "operator" if visitor.is_operator else "viewer"
    return Me(visitor.name, role, visitor.has_session)


ROUTE = Route("GET", "/api/me", me)
