"""Calls to the engine's REST API, and the failures that any of them can have."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from yarl import URL

from metroline.config.services import Bpms
from metroline.connectors.engine.failures import (
    BadCredentials,
    ConnectionClosed,
    EngineDown,
    EngineRefused,
    MissingRight,
)
from metroline.connectors.service.login import LoginRefused, fixed_login
from metroline.core.printable import excerpt
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.http import Caller, ClosedWhileIdle, NoReply, Reply, Request

#: An engine with `queryMaxResultsLimit` refuses a list that asks for more, or does not say.
PAGE = 10
# The output is ASCII, so text that a script has cut inside an emoji can still be sent.
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Refusal(EngineRefused):
    """An error in the engine's own words, which the caller may know better ones for."""

    def __init__(self, status: int, kind: str, text: str, code: int | None = None) -> None:
        super().__init__(
            f"the engine answers {status} {kind}: {excerpt(text, 1000)}", type="EngineRefused"
        )
        self.discreet = f"the engine answers {status} {kind}"
        self.status = status
        self.kind = kind
        self.text = text
        self.code = code


class Rest:
    def __init__(self, settings: Bpms, http: Caller, context: RunContext = UNSCHEDULED) -> None:
        self._settings = settings
        self._context = context
        self._http = http
        self._seconds = settings.timeout.total_seconds()
        self._headers = {"Accept": "application/json", "Content-Type": "application/json"}
        self.has_login = bool(fixed_login(settings) or settings.oauth2)

    async def get(self, *path: str, **query: str) -> Any:
        return await self._call(
            "GET", _url(self._settings.url, path).with_query(query), None, is_query=True
        )

    async def list(self, *path: str, most: int = PAGE, **query: str) -> Sequence[Any]:
        found: Sequence[Any] = await self.get(*path, maxResults=str(most), **query)
        return found

    async def count(self, *path: str, **query: str) -> int:
        return int((await self.get(*path, "count", **query))["count"])

    async def find(self, *path: str) -> Any:
        """None if the engine has no such thing."""
        try:
            return await self.get(*path)
        except Refusal as refusal:
            if refusal.status == 404:
                return None
            raise

    async def post(self, *path: str, body: Any, fresh: bool = False) -> Any:
        url = _url(self._settings.url, path)
        return await self._call("POST", url, _encode(body).encode(), fresh)

    async def search(self, *path: str, query: Any) -> Sequence[Any]:
        """The first two results of a query that is sent as JSON, and so keeps its types."""
        found: Sequence[Any] = await self.ask(*path, query=query, maxResults="2")
        return found

    async def ask(self, *path: str, query: Any, **paging: str) -> Any:
        """A POST that changes nothing, and so may be sent again."""
        url, body = _url(self._settings.url, path).with_query(paging), _encode(query).encode()
        try:
            return await self._call("POST", url, body, is_query=True)
        except ConnectionClosed:
            return await self._call("POST", url, body, fresh=True, is_query=True)

    async def _call(
        self, method: str, url: URL, body: bytes | None, fresh: bool = False, is_query: bool = False
    ) -> Any:
        tls, login = self._settings.tls, fixed_login(self._settings)
        headers = {**self._headers, "Authorization": login} if login else self._headers
        request = Request(
            method,
            url,
            headers,
            body,
            self._seconds,
            tls,
            fresh,
            context=self._context,
            is_query=is_query,
        )
        try:
            reply = await self._http.call(request)
        except ClosedWhileIdle as error:
            raise ConnectionClosed(f"the engine is down: {error}") from None
        except NoReply as error:
            raise EngineDown(f"the engine is down: {error}") from None
        except LoginRefused as error:
            raise BadCredentials(error.message) from None
        return None if reply.status == 204 else self._read(reply)

    def _read(self, reply: Reply) -> Any:
        status = reply.status
        if status == 401:
            raise BadCredentials(
                f"the engine refuses our credentials ({status}). Check the username and password, "
                "or the token, under bpms"
            )
        if status in (502, 503, 504):
            raise EngineDown(f"the engine is down: {self._settings.url} answers {status}")
        try:
            content = json.loads(reply.body)
        except ValueError:
            content = None
        if status == 200 and isinstance(content, dict | list):
            return content
        if status == 403:
            raise MissingRight(_name_the_right(content))
        # A path that the engine does not have is NotFoundException; a missing instance is not.
        if isinstance(content, dict) and content.get("type") not in (None, "NotFoundException"):
            text = str(content.get("message") or "")
            raise Refusal(status, str(content["type"]), text, content.get("code"))
        raise EngineRefused(
            f"{self._settings.url} answers {status}, but not as a process engine would. "
            "Check bpms.url, which usually ends in /engine-rest"
        )


def _name_the_right(content: Any) -> str:
    """Any one of those that the engine lists would do. The ids of instances are left out."""
    missing = content.get("missingAuthorizations") if isinstance(content, dict) else None
    if not missing:
        return (
            "the engine, or a gateway before it, forbids the call (403) and names no right. "
            "Check what the user under bpms may do"
        )
    rights = (
        f"{one['permissionName']} on {one['resourceName']} "
        + ((one["resourceId"] or "*") if one["resourceName"] == "ProcessDefinition" else "*")
        for one in missing
    )
    return f"the engine's user lacks a right (403). Grant {' or '.join(rights)}"


@lru_cache(maxsize=64)
def _url(base: str, path: tuple[str, ...]) -> URL:
    if {".", ".."} & set(path):
        raise EngineRefused("an id or a key cannot be only dots")
    segments = (quote(segment, safe="", errors="replace") for segment in path)
    return URL("/".join([base, *segments]), encoded=True)
