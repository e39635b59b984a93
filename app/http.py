"""Requests to other systems, bounded in time and in size."""

import asyncio
import ssl
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import aiohttp
from yarl import URL

from metroline.failure import Failure

MAX_REPLY_BYTES = 8 << 20


class NoReply(Failure):
    """The request may have taken effect nevertheless."""


class ReplyTooLarge(Failure):
    pass


class Request(NamedTuple):
    method: str
    url: URL
    headers: Mapping[str, str]
    body: bytes | None
    seconds: float
    tls: ssl.SSLContext | None = None


class Reply(NamedTuple):
    status: int
    body: bytes
    charset: str = "utf-8"


class Caller(Protocol):
    async def call(self, request: Request) -> Reply:
        """Any status is a reply. Raises NoReply or ReplyTooLarge."""


class Http:
    """Follows no redirect and keeps no cookie. The flows' concurrency bounds its connections."""

    def __init__(self, most_bytes: int = MAX_REPLY_BYTES) -> None:
        self._most_bytes = most_bytes
        self._session: aiohttp.ClientSession | None = None

    async def call(self, request: Request) -> Reply:
        method, url, headers, body, seconds, tls = request
        session = self._session or self._open()
        try:
            async with (
                asyncio.timeout(seconds),
                session.request(
                    method, url, headers=headers, data=body, ssl=tls or True, allow_redirects=False
                ) as response,
            ):
                if response.content.at_eof():
                    return Reply(response.status, b"")
                content = await _read(response, self._most_bytes)
                return Reply(response.status, content, response.charset or "utf-8")
        except TimeoutError:
            raise NoReply(f"{url.origin()} did not answer within {seconds:g} s") from None
        except aiohttp.ClientError as error:
            raise NoReply(f"{url.origin()} {_describe(error)}") from None

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            headers={"User-Agent": "metroline"},
        )
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()


async def _read(response: aiohttp.ClientResponse, most_bytes: int) -> bytes:
    body = bytearray()
    while max(len(body), response.content_length or 0) <= most_bytes:
        if not (piece := await response.content.readany()):
            return bytes(body)
        body += piece
    limit = f"{most_bytes >> 20} MB"
    raise ReplyTooLarge(f"the reply of {response.url.origin()} is larger than {limit}")


def _describe(error: aiohttp.ClientError) -> str:
    """aiohttp's own texts quote the address, which can hold a secret or a part of the payload."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", "")
            return f"has a certificate that is not trusted ({reason}). Check ca-file"
        case aiohttp.ClientSSLError():
            return "does not accept our TLS connection"
        case aiohttp.ClientConnectorDNSError():
            return "has a host name that cannot be found"
        case aiohttp.ClientConnectorError():
            return "cannot be reached"
        case aiohttp.ClientConnectionError() | aiohttp.ClientPayloadError():
            return "closed the connection before it had answered"
    return f"does not answer in HTTP ({type(error).__name__})"
