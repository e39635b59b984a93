"""HTTP/1.1 on one connection: writes a request, and reads its reply with llhttp."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Mapping
from functools import lru_cache
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from multidict import CIMultiDict
from yarl import URL

from metroline.http.compression import ACCEPTED

MOST_HEADER_BYTES = 256 << 10
MOST_HEADERS = 2000
#: The socket is not read while this much of a body waits to be taken.
BUFFER_BYTES = 64 << 10
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class BadReply(Exception):
    """Its text follows the server's address."""


class Disconnected(BadReply):
    def __init__(self) -> None:
        super().__init__("closed the connection before it had answered")


class HeadersTooLarge(BadReply):
    pass


def login_in(url: URL, header: str) -> dict[str, str]:
    """The header for the user and the password in an address, if it has them."""
    if not (url.user or url.password):
        return {}
    login = f"{url.user or ''}:{url.password or ''}".encode("latin-1")
    return {header: f"Basic {b64encode(login).decode()}"}


@lru_cache(maxsize=256)
def _usual_headers(authority: str, scheme: str) -> CIMultiDict[str]:
    url = URL.build(scheme=scheme, authority=authority, encoded=True)
    usual = {"Host": url.host_port_subcomponent or "", "User-Agent": "metroline", "Accept": "*/*"}
    return CIMultiDict(usual | {"Accept-Encoding": ACCEPTED} | login_in(url, "Authorization"))


def headers_for(
    method: str, url: URL, given: Mapping[str, str], body: bytes | None
) -> CIMultiDict[str]:
    """Ours and the caller's. Only we say where the body ends, so that it cannot be misread."""
    headers = _usual_headers(url.raw_authority, url.scheme).copy()
    headers.update(given)
    headers.popall("Transfer-Encoding", None)
    headers.popall("Content-Length", None)
    if body is not None or method not in ("GET", "HEAD", "OPTIONS", "TRACE"):
        headers["Content-Length"] = str(len(body or b""))
    if body is not None or method in ("POST", "PUT", "PATCH"):
        headers.setdefault("Content-Type", "application/octet-stream")
    return headers


def encode_head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    if _CONTROL.search("".join(lines)):
        raise ValueError("a control character in a request would allow header injection")
    return "\r\n".join(lines).encode()


class Response:
    """A reply as it arrives. The parser calls the methods whose names begin with `on_`."""

    def __init__(self, method: str) -> None:
        #: 0 until the headers are whole.
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.unread = bytearray()
        self.is_whole = self.keeps_alive = False
        self.error: BadReply | None = None
        self._method = method
        #: Since the last piece of the body, so that trailers are bounded too.
        self._header_bytes = 0
        self._parser = HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # Old servers need these.
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes) -> None:
        self._header_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.keeps_alive = False
            if not self.is_whole:
                self.error = self.error or BadReply("does not answer in HTTP")
        if self._header_bytes > MOST_HEADER_BYTES:
            self.error = HeadersTooLarge(f"has more than {MOST_HEADER_BYTES >> 10} KB of headers")

    def feed_eof(self, is_reset: bool) -> None:
        """A reply that has no length ends with its connection, unless that is reset."""
        is_chunked = "chunked" in self.headers.get("Transfer-Encoding", "").lower()
        if self.status and not (is_reset or is_chunked or "Content-Length" in self.headers):
            self.is_whole = True
        elif not self.is_whole:
            self.error = self.error or Disconnected()

    def release(self) -> None:
        del self._parser  # It refers back to us, which would leave work to the garbage collector.

    def on_message_begin(self) -> None:
        if self.status:
            raise BadReply  # Nobody has asked for a second reply. This stops the parser.

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= MOST_HEADERS:
            self.error = BadReply(f"answers with more than {MOST_HEADERS:,} headers")
            raise self.error
        if not self.status:
            self.headers.add(name.decode("latin-1"), value.strip().decode(errors="surrogateescape"))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200 and status != 101:  # The real reply follows.
            self.headers.clear()
            return
        self.status, self._header_bytes = status, 0
        self.keeps_alive = status != 101 and self._parser.should_keep_alive()
        self.is_whole = self._method in ("HEAD", "CONNECT")

    def on_body(self, piece: bytes) -> None:
        if self.is_whole:
            raise BadReply  # A reply to HEAD has no body. This stops the parser.
        self.unread += piece
        self._header_bytes = 0

    def on_message_complete(self) -> None:
        self.is_whole = bool(self.status)


class Connection(asyncio.Protocol):
    """It carries one request at a time, and never sends one by itself."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        #: On the loop's clock.
        self.idle_since = 0.0
        self._is_lost = False
        self._response: Response | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()

    @property
    def is_open(self) -> bool:
        return not (self._is_lost or self.transport.is_closing())

    def send(self, method: str, request: bytes) -> Response:
        if not self.is_open:
            raise Disconnected
        self._response = Response(method)
        self.transport.write(request)
        return self._response

    async def receive(self, response: Response) -> None:
        """Waits until more of the reply has arrived. Raises BadReply."""
        if not response.error:
            self.transport.resume_reading()
            self._waiter = self._loop.create_future()
            await self._waiter
        if response.error:
            raise response.error

    def finish(self) -> bool:
        """Ends the exchange, and says whether the connection can carry another."""
        response, self._response = self._response, None
        if not response:
            return False
        response.release()
        if response.error or not (response.is_whole and response.keeps_alive):
            return False
        # A server that answers early would take the rest of the body for the next request.
        return self.is_open and not self.transport.get_write_buffer_size()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not (response := self._response) or response.error:
            self.transport.abort()  # Such as a 408 on an idle connection, which answers nothing.
            return
        response.feed(data)
        if len(response.unread) > BUFFER_BYTES and not response.is_whole:
            self.transport.pause_reading()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        if self._response:
            self._response.feed_eof(is_reset=exc is not None)
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
