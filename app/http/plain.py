"""The usual request, sent on aiohttp's connections, writer and parser, but without its session.

A session spends most of a call's time on what we turn off, such as cookies, redirects and tracing.
The bytes on the wire, and the errors, are the session's.
"""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from ssl import SSLContext

import aiohttp
from aiohttp import ClientRequest, hdrs
from aiohttp.connector import Connection
from aiohttp.helpers import HeadersMixin
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from metroline.http.compression import ACCEPTED
from metroline.http.connections import BOUNDS

#: A larger one may have to wait for the socket, while the server is already answering.
MOST_BODY_BYTES = 32 << 10
NO_TIMEOUT = aiohttp.ClientTimeout(total=None)
OWN_HEADERS = {hdrs.USER_AGENT: "metroline", hdrs.ACCEPT_ENCODING: ACCEPTED}
_METHODS = frozenset(("GET", "POST", "PUT", "PATCH", "DELETE"))
#: These change how a request is sent.
_SPECIAL = frozenset(("content-length", "transfer-encoding", "expect", "upgrade"))


def is_plain(method: str, url: URL, headers: Mapping[str, str], body: bytes | None) -> bool:
    is_small = len(body or b"") <= MOST_BODY_BYTES
    return is_small and _is_plain(method, url.scheme, url.raw_authority, *headers)


@lru_cache(maxsize=256)
def _is_plain(method: str, scheme: str, authority: str, *headers: str) -> bool:
    names = set(map(str.lower, headers))
    return (
        method in _METHODS
        and scheme in ("http", "https")
        and bool(authority)
        and "@" not in authority
        and len(names) == len(headers)
        and _SPECIAL.isdisjoint(names)
    )


class Response(HeadersMixin):
    """As much of a ClientResponse as we use."""

    def __init__(
        self, connection: Connection, head: RawResponseMessage, content: aiohttp.StreamReader
    ) -> None:
        self.status = head.code
        self.headers = self._headers = head.headers
        self.content = content
        self.release = connection.release  # It closes one whose reply was not read to its end.


class PlainSender:
    def __init__(self, connector: aiohttp.BaseConnector) -> None:
        self._connector = connector
        self._loop = asyncio.get_running_loop()
        self._to = lru_cache(maxsize=256)(self._request_to)

    def _request_to(self, scheme: str, authority: str, tls: SSLContext | None) -> ClientRequest:
        """It is never sent. It tells the connector where to connect, and has the usual headers."""
        url = URL.build(scheme=scheme, authority=authority, encoded=True)
        return ClientRequest("GET", url, headers=OWN_HEADERS, loop=self._loop, ssl=tls or True)

    async def send(
        self,
        method: str,
        url: URL,
        given: Mapping[str, str],
        body: bytes | None,
        tls: SSLContext | None,
    ) -> Response:
        server = self._to(url.scheme, url.raw_authority, tls)
        headers = CIMultiDict(server.headers)
        headers.update(given)
        if body is not None or method != "GET":
            headers[hdrs.CONTENT_LENGTH] = str(len(body or b""))
            if body is not None or method != "DELETE":
                headers.setdefault(hdrs.CONTENT_TYPE, "application/octet-stream")
        connection = await self._connector.connect(server, [], NO_TIMEOUT)
        try:
            protocol = connection.protocol
            assert protocol is not None
            protocol.set_response_params(read_until_eof=True, **BOUNDS)
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"{method} {url.raw_path_qs} HTTP/1.1", headers)
            await writer.write_eof(body or b"")
            while True:
                head, content = await protocol.read()
                if not 100 <= head.code <= 199 or head.code == 101:
                    return Response(connection, head, content)
        except BaseException as error:
            connection.close()
            if isinstance(error, HttpProcessingError):
                raise aiohttp.ClientResponseError(
                    server.request_info, (), message=error.message
                ) from error
            if isinstance(error, OSError | aiohttp.ServerDisconnectedError):
                raise aiohttp.ClientConnectionError from error
            raise
