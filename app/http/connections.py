"""What aiohttp's connections do not tell or bound by themselves."""

import asyncio
from contextvars import ContextVar
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler

MOST_HEADER_BYTES = 256 << 10
MOST_HEADERS = 2000
BOUNDS: dict[str, Any] = {
    "auto_decompress": False,
    "read_bufsize": 64 << 10,
    # Above the bound on all headers, so that it is the one to be named.
    "max_field_size": 2 * MOST_HEADER_BYTES,
    "max_headers": MOST_HEADERS,
}
#: Whether the connection that this task was last given had served a request before.
was_kept_alive: ContextVar[bool] = ContextVar("was_kept_alive", default=False)


class HeadersTooLarge(aiohttp.ClientError):
    pass


async def send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A middleware. After these two errors, a session would send a PUT or a DELETE again."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError from error


class Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(limit=0, **options)
        kind: type[ResponseHandler] = _Connection
        self._factory = partial(kind, loop=asyncio.get_running_loop())


class _Connection(ResponseHandler):
    """aiohttp bounds each header and their number, but the product of the two is too much."""

    _is_used = False
    #: None once the reply's headers are whole.
    _header_bytes: int | None = 0
    #: The body of a reply that has no length, and so ends with its connection.
    _unframed: aiohttp.StreamReader | None = None

    def set_response_params(self, **options: Any) -> None:
        was_kept_alive.set(self._is_used)
        self._is_used, self._header_bytes = True, 0
        super().set_response_params(**options)

    def feed_data(self, data: Any, size: int = 0) -> None:
        head, body = data
        if head.code >= 200:
            self._header_bytes = None
            self._unframed = None if head.chunked or "Content-Length" in head.headers else body
        super().feed_data(data, size)

    def connection_lost(self, exc: BaseException | None) -> None:
        if exc and self._unframed and not self._unframed.is_eof():  # A reset is not its end.
            self._unframed.set_exception(aiohttp.ClientPayloadError())
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > MOST_HEADER_BYTES:
                self.abort()
                self.set_exception(HeadersTooLarge())
