"""The HTTP client, against servers that misbehave."""

import asyncio
import json
import socket
import ssl
import tracemalloc
from contextlib import asynccontextmanager, suppress

import pytest
import trustme
import uvloop
from yarl import URL

from metroline.config.services import Bpms
from metroline.connectors.engine.engine import Engine
from metroline.connectors.engine.failures import EngineDown
from metroline.http import Http, NoReply, NotConnected, ReplyTooLarge, Request

OK = b"HTTP/1.1 200 OK\r\n"
KEYED = {"Idempotency-Key": "k"}


def whole(body=b"ok", headers=b""):
    return b"%sContent-Length: %d\r\n%s\r\n%s" % (OK, len(body), headers, body)


@asynccontextmanager
async def serving(answer):
    """`answer` gets the request's line, its number on its connection, and the writer."""
    tasks = set()

    async def serve(reader, writer):
        tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            for number in range(1000):
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                await reader.readexactly(int(head.partition("Length: ")[2].split("\r")[0] or 0))
                await answer(head.partition(" HTTP")[0], number, writer)
        writer.transport.abort()

    server, http = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=256), Http()
    try:
        yield http, URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    finally:
        await http.close()
        server.close()
        for task in tasks:
            task.cancel()


def post(url, headers=KEYED):
    return Request("POST", url, headers, b"body", 60)


@pytest.mark.parametrize("how", ["close", "abort"])
@pytest.mark.parametrize("body", [b"small", bytes(100_000)], ids=["small", "large"])
@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE"])
def test_only_a_read_is_sent_again_when_a_kept_alive_connection_closes(how, method, body):
    seen = []

    async def answer(line, number, writer):
        seen.append(line)
        if number or line.endswith("/crash"):
            getattr(writer.transport, how)()
        else:
            writer.write(whole())

    async def play():
        async with serving(answer) as (http, url):
            with pytest.raises(NoReply):  # The connection was new, so the server did get it.
                await http.call(Request(method, url / "crash", KEYED, body, 60))
            await asyncio.gather(*(http.call(post(url / "first")) for _ in range(3)))
            again = http.call(Request(method, url / "again", KEYED, body, 60))
            if method == "GET":
                assert (await again).body == b"ok"
            else:
                with pytest.raises(NoReply, match="closed the connection"):
                    await again

    uvloop.run(play())
    assert seen.count(f"{method} /crash") == 1
    assert seen.count(f"{method} /again") == (2 if method == "GET" else 1)


@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_call_to_the_engine_outlives_a_closing_connection_and_takes_effect_once(has_arrived):
    effects = []

    async def answer(line, number, writer):
        if line.startswith("POST") and not line.startswith("POST /process-instance?"):  # A query.
            effects.extend([line] if has_arrived or not number else [])
            writer.transport.close() if number else writer.write(whole(b'{"id": "new"}'))
        else:
            found = [{"executionId": "e"}] if "subscription" in line else []
            writer.write(
                whole(json.dumps({"count": len(effects)} if "count" in line else found).encode())
            )

    async def play():
        async with serving(answer) as (http, url):
            engine = Engine(Bpms(url=str(url)), http)
            await engine.correlate("i", "m", {}, "marker")
            assert await engine.start("p", None, {}, "other") == "new"
            assert len(effects) == 2
            await engine.markers.is_set("i", "marker")  # This leaves a connection idle.
            with pytest.raises(EngineDown):  # With no marker, nothing tells if it has arrived.
                await Engine(Bpms(url=str(url), delivery="direct"), http).correlate(
                    "i", "m", {}, ""
                )

    uvloop.run(play())


def call_once(reply):
    async def answer(line, number, writer):
        writer.write(reply)

    async def play():
        async with serving(answer) as (http, url):
            return [(await http.call(post(url))).body for _ in range(3)]

    return uvloop.run(play())


def headers(count, size):
    return b"".join(b"X-%d: %s\r\n" % (n, b"x" * size) for n in range(count))


@pytest.mark.parametrize(("count", "size"), [(1, 9000), (140, 10), (1, 200_000), (1500, 100)])
def test_large_and_many_headers_pass(count, size):
    body = bytes(1 << 20)
    assert call_once(whole(body, headers(count, size))) == [body] * 3


@pytest.mark.parametrize(("count", "size"), [(1, 5 << 20), (1000, 5000)])
def test_headers_past_the_bound_are_named(count, size):
    with pytest.raises(ReplyTooLarge, match="more than 256 KB of headers"):
        call_once(whole(headers=headers(count, size)))


def test_headers_past_their_number_are_named():
    with pytest.raises(NoReply, match="more than 2,000 headers"):
        call_once(whole(headers=headers(2500, 1)))


async def pour(writer, megabytes):
    writer.write(OK + b"\r\n")
    piece = bytes(1 << 16)
    for _ in range(megabytes * 16):
        writer.write(piece)
        await writer.drain()
        await asyncio.sleep(0)


def test_replies_that_never_end_share_one_bound():
    async def answer(line, number, writer):
        await pour(writer, 1000)

    async def play():
        async with serving(answer) as (http, url):
            calls = (http.call(post(url)) for _ in range(64))
            return await asyncio.gather(*calls, return_exceptions=True)

    tracemalloc.start()
    try:
        ends = uvloop.run(play())
        _, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [type(end) for end in ends] == [ReplyTooLarge] * 64
    assert most < 120 << 20


def test_good_replies_pass_while_others_hold_the_budget_and_when_they_exceed_it_together():
    large = bytes(7 << 20)

    async def stall(line, number, writer):
        if line == "POST /small":
            return writer.write(whole(bytes(200_000)))
        await pour(writer, 7)
        return await asyncio.Event().wait()

    async def answer(line, number, writer):
        writer.write(whole(large))

    async def size_of(call):
        return len((await call).body)

    async def play():
        async with serving(stall) as (http, bad), serving(answer) as (_, good):
            stalled = [asyncio.create_task(http.call(post(bad))) for _ in range(16)]
            async with asyncio.timeout(60):
                while not http._budget.overdrafts:
                    await asyncio.sleep(0.01)
            calls = [post(bad / "small")] * 8 + [post(good)] * 8
            sizes = await asyncio.gather(*(size_of(http.call(one)) for one in calls))
            assert sizes == [200_000] * 8 + [len(large)] * 8
            assert not any(task.done() for task in stalled)
            for task in stalled:
                task.cancel()
            await asyncio.wait(stalled)
            assert (http._budget.spent, http._budget.overdrafts) == (0, set())

    uvloop.run(play())


@asynccontextmanager
async def recording(*replies, tls=None):
    """Sends the replies in turn, and keeps the head of each request with its connection."""
    seen, left = [], list(replies)

    async def serve(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                seen.append(((await reader.readuntil(b"\r\n\r\n")).decode(), writer))
                writer.write(left.pop(0))
                if seen[-1][0].startswith("CONNECT") and left:
                    await writer.start_tls(tls)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        http = Http()
        yield http, f"127.0.0.1:{server.sockets[0].getsockname()[1]}", seen
        await http.close()


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE", "MERGE"])
def test_a_request_is_sent_as_written_with_no_cookie_and_past_the_environments_proxy(
    method, monkeypatch
):
    kind = b"Content-Type: text/plain; charset=iso-8859-2\r\nSet-Cookie: a=b\r\n"
    reply = b"HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n" + whole(b"ok", kind)
    own = {"accept": "a/b", "Content-Type": "c/d", "X": "ż", "Content-Length": "9"}

    async def play():
        async with recording(reply, reply) as (http, host, seen):
            monkeypatch.setenv("http_proxy", f"http://{host}")
            request = Request(method, URL(f"http://u:p@{host}/a b/ż?c=d e#f"), own, b"", 60)
            for _ in range(2):
                answer = await http.call(request)
                assert answer[:3] == (200, b"ok", "iso8859-2") and "link" not in answer.headers
            with pytest.raises(ValueError, match="header injection"):
                await http.call(request._replace(headers={"X": "a\r\nb: c"}))
        assert seen[0] == seen[1] and len(seen) == 2
        assert seen[0][0].split("\r\n")[:-2] == [
            f"{method} /a%20b/%C5%BC?c=d+e HTTP/1.1",
            f"Host: {host}",
            "User-Agent: metroline",
            "accept: a/b",
            "Accept-Encoding: gzip, deflate",
            "Authorization: Basic dTpw",
            "Content-Type: c/d",
            "X: ż",
            "Content-Length: 0",
        ]

    uvloop.run(play())


@pytest.mark.parametrize(
    ("method", "first", "body", "is_kept"),
    [
        ("HEAD", OK + b"Content-Length: 99999999\r\n\r\n", b"", True),
        ("HEAD", whole(), b"", False),
        ("GET", b"HTTP/1.1 204 X\r\n\r\n", b"", True),
        ("GET", b"HTTP/1.1 304 X\r\nContent-Length: 5\r\n\r\n", b"", True),
        ("GET", b"HTTP/1.1 101 X\r\nUpgrade: a\r\nConnection: upgrade\r\n\r\n", b"", False),
        ("GET", b"HTTP/1.1 200 OK\nContent-Length: 1\nX: a\n b\n\na", b"a", True),
        ("GET", OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX: y\r\n\r\n", b"a", True),
        ("GET", whole(b"a", b"Connection: close\r\n"), b"a", False),
        ("GET", whole(b"a") + whole(b"unasked"), b"a", False),
        ("GET", whole(b"a") + b"more", b"a", False),
    ],
)
def test_no_part_of_a_reply_is_taken_for_the_next(method, first, body, is_kept):
    async def play():
        async with recording(first, whole(b"next")) as (http, host, seen):
            request = Request(method, URL(f"http://{host}"), {}, None, 60)
            assert (await http.call(request)).body == body
            assert (await http.call(request._replace(method="POST"))).body == b"next"
        assert (seen[0][1] is seen[1][1]) == is_kept

    uvloop.run(play())


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_proxy_gets_its_login_and_the_server_behind_its_tunnel_does_not(run):
    authority, trust = trustme.CA(), ssl.create_default_context()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(trust)
    large, tunnel, refusal = bytes(1 << 20), OK + b"\r\n", b"HTTP/1.1 407 X\r\n\r\n"
    replies = (whole(), tunnel, whole(large), whole(), tunnel, refusal)

    async def play():
        async with recording(*replies, tls=tls) as (http, host, seen):
            plain = Request("GET", URL(f"http://{host}/a"), {}, None, 60, trust)
            plain = plain._replace(proxy=f"http://u:p@{host}")
            secure = plain._replace(url=URL(f"https://{host}/a"))
            bodies = [(await http.call(one)).body for one in (plain, secure, secure)]
            assert bodies == [b"ok", large, b"ok"]
            for words in ("not trusted", "its proxy answers 407"):
                with pytest.raises(NotConnected, match=words):
                    await http.call(secure._replace(tls=None))
        lines = [f"GET http://{host}/a", f"CONNECT {host}", "GET /a", "GET /a"]
        assert [head.partition(" HTTP")[0] for head, _ in seen[:4]] == lines
        logins = ["Proxy-Authorization: Basic dTpw" in head for head, _ in seen[:4]]
        assert logins == [True, True, False, False]

    run(play())


def test_only_a_request_that_was_never_written_is_not_connected(monkeypatch):
    async def failure(url, seconds=60, **options):
        with pytest.raises(NoReply) as raised:
            await Http().call(Request("POST", URL(url), {}, None, seconds, **options))
        assert raised.value.type == "NoReply"
        return type(raised.value), raised.value.message.partition(" ")[2]

    def unknown(*_, **__):
        raise socket.gaierror

    async def play():
        with socket.socket() as silent:
            silent.bind(("127.0.0.1", 0))
            host = f"127.0.0.1:{silent.getsockname()[1]}"
            url = f"http://{host}"
            assert await failure(url) == (NotConnected, "cannot be reached")
            assert (await failure(url, proxy=url))[0] is NotConnected
            silent.listen()
            assert await failure(f"https://{host}", 0.1) == (
                NotConnected,
                "did not answer within 0.1 s",
            )
            assert await failure(url, 1) == (NoReply, "did not answer within 1 s")
        async with recording(b"nonsense\r\n\r\n") as (_, host, _):
            kind, words = await failure(f"http://{host}")
            assert kind is NoReply and words.startswith("does not answer in HTTP (Expected HTTP/")
        monkeypatch.setattr(socket, "getaddrinfo", unknown)
        assert await failure(url) == (NotConnected, "has a host name that cannot be found")

    asyncio.run(play())


def test_a_read_that_cannot_be_sent_again_may_have_arrived_the_first_time():
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(whole())
        await reader.readuntil(b"\r\n\r\n")
        writer.close()

    async def play():
        server, http = await asyncio.start_server(serve, "127.0.0.1", 0), Http()
        url = URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        await http.call(request := Request("GET", url, {}, None, 60))
        server.close()
        with pytest.raises(NoReply, match="cannot be reached") as raised:
            await http.call(request)
        assert not isinstance(raised.value, NotConnected)

    uvloop.run(play())


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("size", [1, 3 << 20])
def test_a_server_may_end_each_connection_with_or_without_saying_so(run, scheme, size):
    authority, trust = trustme.CA(), ssl.create_default_context()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(trust)
    body = bytes(size)
    replies = [whole(body), OK + b"\r\n" + body] * 2

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(replies.pop())
        writer.close()

    async def play():
        secure, http = tls if scheme == "https" else None, Http()
        async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=secure) as server:
            url = URL(f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            for _ in range(4):
                assert (await http.call(Request("GET", url, {}, None, 20, trust))).body == body
            await http.close()

    run(play())
