"""Requests to other systems, bounded in time and in size."""

import asyncio
import ssl
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

import aiohttp
from yarl import URL

from metroline.core.errors import Failure
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.formats import charsets
from metroline.http.budget import Body, Budget
from metroline.http.compression import PACKED, CannotUnpack, unpack
from metroline.http.connections import (
    BOUNDS,
    MOST_HEADER_BYTES,
    Connector,
    HeadersTooLarge,
    send_once,
    was_kept_alive,
)
from metroline.http.connections import MOST_HEADERS as MOST_HEADERS
from metroline.http.credentials import remember_credentials
from metroline.http.plain import NO_TIMEOUT, OWN_HEADERS, PlainSender, Response, is_plain

MAX_REPLY_BYTES = 8 << 20
#: Servers close an idle connection after two seconds or more, and may do so as we send.
IDLE_SECONDS = 1.5
#: Only these are sent again unasked. Few servers honour an Idempotency-Key.
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


class NoReply(Failure):
    """The request may have taken effect nevertheless."""


class NotConnected(NoReply):
    """No connection was made, so the request cannot have arrived."""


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
        #: By whether their connections serve one request only.
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def call(self, request: Request) -> Reply:
        url, seconds = request.url, request.seconds
        try:
            async with asyncio.timeout(seconds):
                try:
                    reply = await self._send(request, request.fresh)
                except ClosedWhileIdle:
                    if request.method not in SAFE_METHODS:
                        raise
                    reply = await self._send(request, fresh=True)  # The other idle ones are as old.
        except TimeoutError:
            raise NoReply(f"{url.origin()} did not answer within {seconds:g} s") from None
        except HeadersTooLarge:
            text = f"the reply of {url.origin()} has more than {MOST_HEADER_BYTES >> 10} KB"
            raise ReplyTooLarge(f"{text} of headers") from None
        except aiohttp.ClientConnectorError as error:
            raise NotConnected(f"{url.origin()} {_describe(error)}") from None
        except aiohttp.ClientError as error:
            raise NoReply(f"{url.origin()} {_describe(error)}") from None
        except CannotUnpack as error:
            raise NoReply(f"{url.origin()} {error}") from None
        if reply.status >= 300 and reply.status not in request.expected:
            remember_credentials(url, request.headers, request.body)
        return reply

    async def _send(self, request: Request, fresh: bool) -> Reply:
        method, url, headers, body, _, tls, _, proxy, *_ = request
        session = self._sessions.get(fresh) or self._open(fresh)
        was_kept_alive.set(False)
        response: Response | aiohttp.ClientResponse
        try:
            if not (fresh or proxy) and is_plain(method, url, headers, body):
                response = await self._plain.send(method, url, headers, body, tls)
            else:
                response = await session.request(
                    method,
                    url,
                    headers=headers,
                    data=body,
                    ssl=tls or True,
                    proxy=proxy,
                    allow_redirects=False,
                )
        except aiohttp.ClientConnectionError as error:
            if was_kept_alive.get():
                raise ClosedWhileIdle(f"{url.origin()} {_describe(error)}") from None
            raise
        try:
            if response.content.at_eof():
                return Reply(response.status, b"", None, response.headers)
            content = await self._read(response, url)
            return Reply(
                response.status, content, charsets.codec(response.charset), response.headers
            )
        finally:
            response.release()

    async def _read(self, response: Response | aiohttp.ClientResponse, url: URL) -> bytes:
        with Body(self._budget, (url.raw_host, url.port)) as body:
            while max(body.size, response.content_length or 0) <= self._most_bytes:
                if response.content.at_eof():
                    content = body.whole()
                    encoding = response.headers.get("Content-Encoding", "").lower()
                    if content and encoding in PACKED:
                        content = unpack(content, encoding, self._most_bytes + 1)
                    if len(content) > self._most_bytes:
                        break
                    return content
                await body.await_room()
                body.add(await response.content.readany())
        limit = f"{self._most_bytes >> 20} MB"
        raise ReplyTooLarge(f"the reply of {url.origin()} is larger than {limit}")

    def _open(self, fresh: bool) -> aiohttp.ClientSession:
        if fresh:
            connector = Connector(force_close=True)
        else:
            connector = Connector(keepalive_timeout=IDLE_SECONDS)
            self._plain = PlainSender(connector)
        self._sessions[fresh] = session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=NO_TIMEOUT,
            headers=OWN_HEADERS,
            middlewares=(send_once,),
            **BOUNDS,
        )
        return session

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


def _describe(error: aiohttp.ClientError) -> str:
    """aiohttp's own texts quote the address, which can hold a secret or a part of the payload."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", "")
            return f"has a certificate that is not trusted ({reason}). Check ca-file"
        case aiohttp.ClientProxyConnectionError():
            return "cannot be reached, as its proxy cannot"
        case aiohttp.ClientHttpProxyError():
            return f"cannot be reached: its proxy answers {error.status}"
        case aiohttp.ClientSSLError():
            return "does not accept our TLS connection"
        case aiohttp.ClientConnectorDNSError():
            return "has a host name that cannot be found"
        case aiohttp.ClientConnectorError():
            return "cannot be reached"
        case aiohttp.ClientConnectionError() | aiohttp.ClientPayloadError():
            return "closed the connection before it had answered"
        case aiohttp.ClientResponseError() if "Too many headers" in error.message:
            return f"answers with more than {MOST_HEADERS:,} headers"
    return f"does not answer in HTTP ({type(error).__name__})"
