"""One connection to a server, with or without TLS."""

import asyncio
import socket
import ssl
from typing import cast

from metroline.http.wire import BadReply, Disconnected, Response

#: The socket is not read while this much of a body waits to be taken.
BUFFER_BYTES = 64 << 10


class HandshakeRefused(BadReply):
    """The server has read nothing of what was written."""

    def __init__(self, error: ssl.SSLError) -> None:
        reason = (error.reason or "no reason given").lower().replace("_", " ")
        advice = ". If it asks for a certificate, check cert-file" if "alert" in reason else ""
        super().__init__(f"does not accept our TLS connection ({reason}){advice}")


class Connection(asyncio.Protocol):
    """It carries one request at a time, and never sends one by itself."""

    #: Only this is ever paused. uvloop's TLS drops what it holds if it is paused at the end.
    _tcp: asyncio.Transport
    #: `_tcp`, or the TLS on top of it.
    _transport: asyncio.Transport

    def __init__(self, sock: socket.socket) -> None:
        #: On the monotonic clock.
        self.idle_since = 0.0
        self._socket = sock
        self._has_ended = False
        self._lost_by: Exception | None = None
        #: In TLS 1.3 our handshake is over before the server has seen our certificate.
        self._awaits_acceptance = False
        self._response: Response | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()

    @property
    def is_open(self) -> bool:
        return not (self._has_ended or self._tcp.is_closing())

    def is_quiet(self) -> bool:
        """Asks the socket, since a busy loop has not yet seen that an idle connection has ended."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def start_tls(self, tls: ssl.SSLContext, name: str) -> None:
        """Raises OSError."""
        secured = self.is_open and await self._loop.start_tls(
            self._transport, self, tls, server_hostname=name
        )
        if not (secured and self.is_open):
            raise self._lost_by or ConnectionError
        self._transport = secured
        self._awaits_acceptance = secured.get_extra_info("ssl_object").version() == "TLSv1.3"

    def send(self, method: str, request: bytes) -> Response:
        """Raises Disconnected only if it has written nothing."""
        if not self.is_open:
            raise Disconnected
        self._response = Response(method)
        self._transport.write(request)
        return self._response

    async def receive(self, response: Response) -> None:
        """Waits until more of the reply has arrived. Raises BadReply."""
        if not response.error:
            self._tcp.resume_reading()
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
        if response.error or not (response.is_whole and response.keeps_alive and self.is_open):
            return False
        # A server that answers early would take the rest of the body for the next request.
        return not (self._tcp.get_write_buffer_size() or self._transport.get_write_buffer_size())

    def abort(self) -> None:
        self._tcp.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._awaits_acceptance = False
        if not (response := self._response) or response.error:
            self.abort()  # Such as a 408 on an idle connection, which answers nothing.
            return
        response.feed(data)
        if len(response.unread) > BUFFER_BYTES and not response.is_whole:
            self._tcp.pause_reading()
        self._wake()

    def eof_received(self) -> None:
        self.connection_lost(None)  # The loop would first write the rest, which nobody may read.

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_ended, self._lost_by = True, exc
        if response := self._response:
            if self._awaits_acceptance and isinstance(exc, ssl.SSLError) and _is_about_us(exc):
                response.error = HandshakeRefused(exc)
            response.feed_eof(is_reset=exc is not None)
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


def _is_about_us(error: ssl.SSLError) -> bool:
    """An alert about our certificate. TLS 1.3 has none after the handshake, unless we offer it."""
    alert = (error.reason or "").partition("_ALERT_")[2]
    return "CERTIFICATE" in alert or alert == "UNKNOWN_CA"
