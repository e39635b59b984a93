"""Requests to other systems, bounded in time and in size."""

import asyncio
import re
import ssl
from collections.abc import Collection, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple, Protocol

from yarl import URL

from metroline.core.call_guard import CallResult
from metroline.core.errors import Failure
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.formats import charsets
from metroline.http.budget import Body, Budget
from metroline.http.compression import CannotUnpack, unpack
from metroline.http.connection import Connection, HandshakeRefused
from metroline.http.credentials import remember_credentials
from metroline.http.pool import CannotConnect, ConnectionPool, Destination
from metroline.http.wire import (
    BadReply,
    Disconnected,
    HeadersTooLarge,
    Response,
    encode_head,
    headers_for,
    listed_in,
    login_in,
)

MAX_REPLY_BYTES = 8 << 20
#: Only these are sent again unasked. Few servers honour an Idempotency-Key.
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
#: It also matches each quoted value, so as not to look inside of one.
_CHARSET = re.compile(r'"(?:[^"\\]|\\.)*+"?|;\s*+charset\s*+=\s*+"?([^\s";]*+)', re.IGNORECASE)


class NoReply(Failure):
    """The request may have taken effect nevertheless."""


class NotConnected(NoReply):
    """No server has taken a connection for it, so the request cannot have arrived."""

    def __init__(self, message: str) -> None:
        super().__init__(message, type="NoReply")


class ClosedWhileIdle(NoReply):
    """A kept-alive connection ended with no reply. The request may or may not have arrived."""

    def __init__(self, message: str) -> None:
        super().__init__(message, type="NoReply")


class ReplyTooLarge(Failure):
    pass


class Request(NamedTuple):
    method: str
    url: URL
    headers: Mapping[str, str]
    body: bytes | None
    seconds: float
    tls: ssl.SSLContext | None = None
    #: True for a connection of its own.
    fresh: bool = False
    proxy: str | None = None
    #: Statuses that the caller has its own use for. A service takes none of them for trouble.
    expected: Collection[int] = ()
    #: The attempt that makes it, through which a service has it wait for its limits or an outage.
    context: RunContext = UNSCHEDULED
    #: Those of `expected` that count as success.
    accepted: Collection[int] = ()
    #: It only reads, so even an `at-most-once` step may repeat it.
    is_query: bool = False

    async def before_sending(self, limit: asyncio.Timeout | None = None) -> None:
        """Whoever sends it awaits this last. Raises Interrupted."""
        if guard := self.context.guard:
            await (guard.renew_lease(limit) if self.is_query else guard.before_effect(limit))

    def note_status(self, status: int | None) -> None:
        """After `before_sending`. None says that the request has not arrived."""
        if not (guard := self.context.guard) or self.is_query:
            return
        if status and (200 <= status < 300 or status in self.accepted):
            guard.note(CallResult.TOOK_EFFECT)
        elif status in (None, 301, 307, 308, 503) or 400 <= (status or 0) < 500:
            # Servers answer 302 and 303 once they have done the work.
            guard.note(CallResult.NO_EFFECT)


class Reply(NamedTuple):
    status: int
    body: bytes
    #: If its Content-Type names one that exists.
    charset: str | None = None
    #: The case of a name does not count.
    headers: Mapping[str, str] = MappingProxyType({})


class Caller(Protocol):
    async def call(self, request: Request) -> Reply:
        """Any status is a reply. Raises NoReply or ReplyTooLarge."""


class Http:
    """Follows no redirect and keeps no cookie. The flows' concurrency bounds its connections."""

    def __init__(self, most_bytes: int = MAX_REPLY_BYTES) -> None:
        self._most_bytes = most_bytes
        self._budget = Budget()
        self._pool = ConnectionPool()

    async def call(self, request: Request) -> Reply:
        url, seconds, guard = request.url, request.seconds, request.context.guard
        # An idle connection can be closed just as we send, and nobody could tell if that arrived.
        is_once = bool(guard and guard.is_at_most_once and not request.is_query)
        #: The connections that it was written to. While there is none, it cannot have arrived.
        sent_on: list[Connection] = []
        try:
            async with asyncio.timeout(seconds) as limit:
                try:
                    reply = await self._send(request, request.fresh or is_once, sent_on, limit)
                except ClosedWhileIdle:
                    if request.method not in SAFE_METHODS:
                        raise
                    # On a new connection, since the other idle ones are as old.
                    reply = await self._send(request, True, sent_on, limit)
        except HeadersTooLarge as error:
            raise ReplyTooLarge(f"the reply of {url.origin()} {error}") from None
        except (TimeoutError, CannotConnect, BadReply, CannotUnpack) as error:
            is_late = isinstance(error, TimeoutError)
            why = f"did not answer within {seconds:g} s" if is_late else error
            raise (NoReply if sent_on else NotConnected)(f"{url.origin()} {why}") from None
        if guard:
            request.note_status(reply.status)
        if reply.status >= 300 and reply.status not in request.expected:
            remember_credentials(url, request.headers, request.body)
        return reply

    async def _send(
        self, request: Request, fresh: bool, sent_on: list[Connection], limit: asyncio.Timeout
    ) -> Reply:
        url, tls, proxy = request.url, request.tls, request.proxy
        encoded, is_last = _encode(request, fresh)
        destination = Destination(url.scheme, url.raw_authority, tls, proxy)
        idle = None if fresh else self._pool.take(destination)
        connection = idle or await self._pool.connect(url, tls, proxy)
        try:
            if request.context.guard:
                await request.before_sending(limit)
            try:
                response = connection.send(request.method, encoded)
                sent_on.append(connection)
                while not response.status:
                    await connection.receive(response)
            except HandshakeRefused:
                sent_on.remove(connection)
                request.note_status(None)
                raise
            except Disconnected as error:
                if connection not in sent_on:
                    request.note_status(None)
                    if idle:  # It has ended while the run's lease was renewed.
                        return await self._send(request, True, sent_on, limit)
                if idle:
                    raise ClosedWhileIdle(f"{url.origin()} {error}") from None
                raise
            if response.is_whole and not response.unread:
                return Reply(response.status, b"", None, response.headers)
            content = await self._read(connection, response, url)
            charset = _charset_in(response.headers.get("Content-Type", ""))
            return Reply(response.status, content, charset, response.headers)
        finally:
            if connection.finish() and not is_last:
                self._pool.keep(destination, connection)
            else:
                connection.abort()

    async def _read(self, connection: Connection, response: Response, url: URL) -> bytes:
        length = response.headers.get("Content-Length", "").lstrip("0")
        announced = int(length) if length.isdecimal() else 0
        with Body(self._budget, (url.raw_host, url.port)) as body:
            while max(body.size + len(response.unread), announced) <= self._most_bytes:
                body.add(response.unread)
                response.unread.clear()
                if response.is_whole:
                    codings = listed_in(response.headers, "Content-Encoding")
                    content = unpack(body.whole(), codings, self._most_bytes + 1)
                    if len(content) > self._most_bytes:
                        break
                    return content
                await body.await_room()
                if not (response.unread or response.is_whole):
                    await connection.receive(response)
        limit = f"{self._most_bytes >> 20} MB"
        raise ReplyTooLarge(f"the reply of {url.origin()} is larger than {limit}")

    async def close(self) -> None:
        self._pool.close_idle()


def _encode(request: Request, fresh: bool) -> tuple[bytes, bool]:
    """Also says whether it is the last on its connection."""
    url, target = request.url, request.url.raw_path_qs
    headers = headers_for(request.method, url, request.headers, request.body)
    if fresh:
        headers["Connection"] = "close"
    if request.proxy and url.scheme == "http":  # With https, the proxy sees only a tunnel.
        target = f"http://{url.host_port_subcomponent}{target}"
        headers.update(login_in(URL(request.proxy), "Proxy-Authorization"))
    encoded = encode_head(request.method, target, headers) + (request.body or b"")
    return encoded, "close" in listed_in(headers, "Connection")


@lru_cache(maxsize=64)
def _charset_in(content_type: str) -> str | None:
    return charsets.codec(next(filter(None, _CHARSET.findall(content_type)), None))
