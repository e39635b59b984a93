"""Opens connections, directly or through a proxy, and keeps the idle ones for a moment."""

import asyncio
import socket
import ssl
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from aiohappyeyeballs import start_connection
from yarl import URL

from metroline.core import clock
from metroline.http.connection import Connection, HandshakeRefused
from metroline.http.wire import BadReply, encode_head, login_in

#: Servers close an idle connection after two seconds or more, and may do so as we send.
IDLE_SECONDS = 1.5
DNS_SECONDS = 10
#: A host's next address is tried as well, if one takes longer than this.
NEXT_ADDRESS_SECONDS = 0.25
_system_trust = cache(ssl.create_default_context)


class CannotConnect(Exception):
    """Its text follows the server's address."""


class Destination(NamedTuple):
    """Requests share a connection if all of this is the same, so a renewed `tls` gets new ones."""

    scheme: str
    authority: str
    tls: ssl.SSLContext | None
    proxy: str | None


class ConnectionPool:
    def __init__(self) -> None:
        #: Oldest first.
        self._idle: defaultdict[Destination, deque[Connection]] = defaultdict(deque)
        self._sweep: asyncio.TimerHandle | None = None
        self._lookups: dict[tuple[str | None, int | None], asyncio.Task[Any]] = {}

    def take(self, destination: Destination) -> Connection | None:
        idle, now = self._idle.get(destination), clock.monotonic()
        while idle and now - idle[-1].idle_since < IDLE_SECONDS:
            if (connection := idle.pop()).is_open and connection.is_quiet():
                return connection
            connection.abort()
        return None

    def keep(self, destination: Destination, connection: Connection) -> None:
        connection.idle_since = clock.monotonic()
        self._idle[destination].append(connection)
        if not self._sweep:
            loop = asyncio.get_running_loop()
            self._sweep = loop.call_later(IDLE_SECONDS, self.close_idle, IDLE_SECONDS)

    def close_idle(self, seconds: float = 0) -> None:
        """Closes those that have been idle for so long."""
        loop = asyncio.get_running_loop()
        for destination, idle in list(self._idle.items()):
            while idle and clock.monotonic() - idle[0].idle_since >= seconds:
                idle.popleft().abort()
            if not idle:
                del self._idle[destination]
        if self._sweep:
            self._sweep.cancel()
        self._sweep = loop.call_later(seconds, self.close_idle, seconds) if self._idle else None

    async def connect(self, url: URL, tls: ssl.SSLContext | None, proxy: str | None) -> Connection:
        """Raises CannotConnect."""
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise CannotConnect("is not an address that starts with http:// or https://")
        first = URL(proxy) if proxy else url
        whose = "cannot be reached: its proxy " if proxy else ""
        with _explained(whose):
            connection = await self._open(first)
        try:
            with _explained(whose):
                await _secure(connection, first, tls)
                if proxy and url.scheme == "https":
                    await _tunnel(connection, first, url)
            if proxy:
                with _explained(""):
                    await _secure(connection, url, tls)
        except BaseException:
            connection.abort()
            raise
        return connection

    async def _open(self, url: URL) -> Connection:
        addresses = await self._look_up(url.raw_host, url.port)
        sock = await start_connection(addresses, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS)
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(partial(Connection, sock), sock=sock))[1]

    async def _look_up(self, host: str | None, port: int | None) -> Any:
        """Calls share a lookup. Its answer is kept for a while, and its failure is not."""
        loop, key = asyncio.get_running_loop(), (host, port)

        def forget(done: asyncio.Task[Any]) -> None:
            if done.cancelled() or done.exception():
                del self._lookups[key]
            else:
                loop.call_later(DNS_SECONDS, self._lookups.pop, key)

        if not (lookup := self._lookups.get(key)):
            lookup = loop.create_task(loop.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            lookup.add_done_callback(forget)
            self._lookups[key] = lookup
        return await asyncio.shield(lookup)


@contextmanager
def _explained(whose: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        text = f"has a certificate that is not trusted ({error.verify_message}). Check ca-file"
    except ssl.SSLError as error:
        text = str(HandshakeRefused(error))
    except (socket.gaierror, UnicodeError):
        text = "has a host name that cannot be found"
    except (OSError, RuntimeError):  # uvloop raises the latter for a socket that has closed.
        text = "takes no connection" if whose else "cannot be reached"
    except BadReply as error:
        text = str(error)
    else:
        return
    raise CannotConnect(whose + text)


async def _secure(connection: Connection, url: URL, tls: ssl.SSLContext | None) -> None:
    if url.scheme == "https":
        await connection.start_tls(tls or _system_trust(), (url.raw_host or "").rstrip("."))


async def _tunnel(connection: Connection, proxy: URL, url: URL) -> None:
    """Has the proxy connect to the server."""
    target = f"{url.host_subcomponent}:{url.port}"
    headers = {"Host": target, **login_in(proxy, "Proxy-Authorization")}
    response = connection.send("CONNECT", encode_head("CONNECT", target, headers))
    while not response.is_whole:
        await connection.receive(response)
    connection.finish()
    if not 200 <= response.status < 300:
        raise BadReply(f"answers {response.status}")
