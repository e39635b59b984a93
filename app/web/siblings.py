"""The processes of `worker --processes` share one port, so any of them may get any request.

Each also has a Unix socket, in a folder that only their user can open. There the others ask for its
metrics and its probes, and pass on what another worker has sent to /process/N/internal/.
"""

import asyncio
import json
import re
import socket
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from ssl import SSLContext
from typing import Any, NamedTuple

import aiohttp
import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from metroline.web.access import FOLLOWED_SECONDS, VISITOR, Visitor

#: For /metrics, it is above the wait for the brokers' lags.
PATIENCE_SECONDS = {"/healthz": 2, "/readyz": 2, "/metrics": 5}
#: The worker that asks gives up sooner.
LONGEST_QUESTION_SECONDS = 2 * FOLLOWED_SECONDS
_ADDRESSED = re.compile(r"/process/([0-9]{1,4})(/internal/\w+)?/?", re.ASCII)
_FRAMING = ("content-length", "content-encoding", "transfer-encoding", "expect")
_VISITOR_HEADER = "Metroline-Visitor"
_SAMPLE = re.compile(r"([^{ ]+)\{?(.*)")


class _Answer(NamedTuple):
    status: int
    body: bytes


_HANGS = _Answer(504, b"The process hangs.")


class Siblings:
    def __init__(
        self, number: int, count: int, listeners: Sequence[socket.socket], folder: Path
    ) -> None:
        #: What this process's address has after the port.
        self.path = f"/process/{number}"
        self._number = number
        self._listeners = listeners
        self._sockets = {one: str(folder / str(one)) for one in range(1, count + 1)}

    def join(self, application: web.Application) -> None:
        application.middlewares.insert(0, self._before_the_login)
        application.middlewares.append(self._for_all)

    async def listen(self, server: web.AppRunner, tls: SSLContext | None) -> None:
        await web.UnixSite(server, self._sockets[self._number]).start()
        for listener in self._listeners:
            await web.SockSite(server, listener, ssl_context=tls).start()

    @web.middleware
    async def _before_the_login(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        here = request.get_extra_info("sockname")
        if request.path in PATIENCE_SECONDS and here == self._sockets[self._number]:
            if _VISITOR_HEADER in request.headers:  # That process has checked the user.
                sent = b64decode(request.headers[_VISITOR_HEADER])
                request[VISITOR] = msgspec.json.decode(sent, type=Visitor)
            return await request.match_info.handler(request)
        if not (found := _ADDRESSED.fullmatch(request.path)):
            return await handler(request)
        if not found[2]:
            raise web.HTTPFound("../" * (request.path.count("/") - 1))  # The console.
        # The other process checks the question's signature.
        number, seconds = int(found[1]), LONGEST_QUESTION_SECONDS
        headers = [one for one in request.headers.items() if one[0].lower() not in _FRAMING]
        options = {"headers": headers, "data": request.content}
        if answer := await self._ask(number, request.method, found[2], seconds, **options):
            return web.Response(status=answer.status, body=answer.body)
        return web.Response(status=503, text=f"Process {number} does not answer.")

    @web.middleware
    async def _for_all(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in PATIENCE_SECONDS or request.match_info.http_exception:
            return await handler(request)
        others = [one for one in self._sockets if one != self._number]
        path, seconds = request.rel_url.raw_path_qs, PATIENCE_SECONDS[request.path]
        visitor = b64encode(msgspec.json.encode(request.get(VISITOR))).decode()
        headers = {_VISITOR_HEADER: visitor} if VISITOR in request else {}
        asking = asyncio.gather(
            *(self._ask(n, "GET", path, seconds, headers=headers) for n in others)
        )
        own, answers = await asyncio.gather(handler(request), asking)
        if request.path == "/healthz":  # The parent restarts one that ends, but not one that hangs.
            return web.json_response({"alive": False}, status=503) if _HANGS in answers else own
        assert isinstance(own, web.Response) and isinstance(own.body, bytes)
        bodies: dict[int, bytes | None] = dict.fromkeys(self._sockets)
        bodies[self._number] = own.body
        for number, answer in zip(others, answers, strict=True):
            if answer and answer.status in (200, 503):
                bodies[number] = answer.body
        if request.path == "/metrics":
            own.body = await asyncio.to_thread(merge_metrics, bodies)
            return own
        merged = merge_readiness(bodies)
        shown = merged if VISITOR in request else {"ready": merged["ready"]}
        return web.json_response(shown, status=200 if merged["ready"] else 503)

    async def _ask(
        self, number: int, method: str, path: str, seconds: float, **options: Any
    ) -> _Answer | None:
        if number not in self._sockets:
            return None
        options["timeout"] = aiohttp.ClientTimeout(total=seconds)
        try:
            async with (
                aiohttp.UnixConnector(self._sockets[number]) as connector,
                aiohttp.request(
                    method, f"http://localhost{path}", connector=connector, **options
                ) as reply,
            ):
                return _Answer(reply.status, await reply.read())
        except TimeoutError:
            return _HANGS
        except aiohttp.ClientError:  # Each caller says so in its reply.
            return None


def merge_readiness(bodies: Mapping[int, bytes | None]) -> dict[str, Any]:
    """A reason that only some of the processes have says which."""
    silent: dict[str, Any] = {"ready": False, "reasons": ["It does not answer."]}
    every = {number: json.loads(body) if body else silent for number, body in bodies.items()}
    merged: dict[str, Any] = {"ready": all(one["ready"] for one in every.values())}
    for kind in ("reasons", "warnings"):
        whose = defaultdict(list)
        for number, one in every.items():
            for text in one.get(kind, ()):
                whose[text].append(str(number))
        merged[kind] = [
            text if len(numbers) == len(every) else f"Process {', '.join(numbers)}: {text}"
            for text, numbers in whose.items()
        ]
    return merged


def merge_metrics(bodies: Mapping[int, bytes | None]) -> bytes:
    """Each sample gets the label `process`. The format wants those of one family together."""
    up = "# HELP metroline_process_up 1 if the process answers.\n# TYPE metroline_process_up gauge"
    families: defaultdict[str, list[str]] = defaultdict(list)
    for number, body in bodies.items():
        text = f"\n{body.decode() if body else ''}{up}\nmetroline_process_up {int(bool(body))}"
        for family in text.split("\n# HELP ")[1:]:
            about, kind, *samples = family.split("\n")
            lines = families[f"# HELP {about}\n{kind}"]
            for name, rest in (found.groups() for found in map(_SAMPLE.match, samples) if found):
                lines.append(f'{name}{{process="{number}"{"}" if rest[0] == " " else ","}{rest}')
    return "".join("\n".join([head, *lines, ""]) for head, lines in families.items()).encode()
