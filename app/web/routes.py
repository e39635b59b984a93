"""From a typed function to a route. The same types check its input and make its OpenAPI entry."""

import inspect
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, NamedTuple, get_type_hints

import msgspec
from aiohttp import web

from metroline.operations.access.guard import Guard, Operation, require
from metroline.operations.catalog import Operations
from metroline.web.access import VISITOR, asker_of
from metroline.web.problems import HttpProblem
from metroline.web.wording import explain

MOST_BODY_BYTES = 4 << 20
JSON = "application/json"


class Route(NamedTuple):
    """A GET's input is its query, and a POST's is its body."""

    method: str
    path: str
    function: Callable[[web.Request, Any], Awaitable[Any]]

    @classmethod
    def to(cls, operations: Operations, method: str, path: str, operation: Operation) -> "Route":
        """For an operation that takes the asker, each variable of the path, and the input."""
        guard = Guard(operations, operation)

        @wraps(operation)
        async def function(request: web.Request, asked: Any) -> Any:
            rights, names = request[VISITOR].rights, list(request.match_info.values())
            return await guard.call(asker_of(request), rights, names, asked)

        return cls(method, path, function)

    @property
    def types(self) -> tuple[Any, Any]:
        """Of the input and of the reply."""
        *_, asked, answered = get_type_hints(self.function).values()
        return asked, answered

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.function) or ""

    def definition(self) -> web.RouteDef:
        kind = self.types[0]

        async def handle(request: web.Request) -> web.Response:
            try:
                if self.method == "POST":
                    if visitor := request.get(VISITOR):  # Before her body is read.
                        require(visitor.name, visitor.rights, "operator")
                    asked = msgspec.json.decode(await read_body(request, JSON), type=kind)
                else:
                    query = {name: text for name, text in request.query.items() if text}
                    asked = msgspec.convert(query, kind, strict=False)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise HttpProblem(400, _explain(error)) from None
            body = msgspec.json.encode(await self.function(request, asked))
            return web.Response(body=body, content_type=JSON)

        return web.route(self.method, self.path, handle)


def _explain(error: Exception) -> str:
    if not isinstance(error, msgspec.ValidationError):
        return "body: It is not JSON in UTF-8."
    return explain(str(error))


async def read_body(request: web.Request, media_type: str) -> bytes:
    body = bytearray()
    while max(len(body), request.content_length or 0) <= MOST_BODY_BYTES:
        if piece := await request.content.readany():
            body += piece
        elif request.content_type == media_type:  # A form on another site cannot send these.
            return bytes(body)
        else:
            raise HttpProblem(415, f"Send a body with the Content-Type {media_type}.")
    raise HttpProblem(413, f"A body may be up to {MOST_BODY_BYTES >> 20} MB.")
