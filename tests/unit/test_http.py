"""The HTTP client, against servers that misbehave."""

import asyncio
import json
import tracemalloc
from contextlib import asynccontextmanager, suppress

import pytest
import uvloop
from yarl import URL

from metroline.config.model import Bpms
from metroline.connectors.engine.engine import Engine
from metroline.connectors.engine.failures import EngineDown
from metroline.http import Http, NoReply, ReplyTooLarge, Request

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


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE"])
def test_a_plain_request_is_sent_and_repeated_as_a_session_would(method, monkeypatch):
    own = {"accept": "a/b", "Host": "other", "User-Agent": "x", "Content-Type": "c/d", "X": "ż"}
    cases = [(sent, body) for sent in ({}, own) for body in (None, b"", b"body")]

    async def serve(reader, writer):
        with suppress(asyncio.IncompleteReadError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                size = int(head.partition(b"Length: ")[2].split(b"\r")[0] or 0)
                seen.append((sorted(head.lower().split(b"\r\n")), await reader.readexactly(size)))
                if b"/crash" in head:
                    break
                kind = b"Content-Type: text/plain; charset=iso-8859-2\r\n"
                early = b"HTTP/1.1 103 Early Hints\r\n\r\n"
                writer.write(b"nonsense\r\n\r\n" if b"/odd" in head else early + whole(b"ok", kind))
        writer.close()

    async def calls(url):
        http = Http()
        for path in ("crash", "a b/ż?c=d e#f", "crash", "odd"):
            for sent, body in cases:
                try:
                    seen.append(
                        (await http.call(Request(method, URL(url + path), sent, body, 60)))[:3]
                    )
                except NoReply as failure:
                    seen.append((type(failure), failure.message))
        with pytest.raises(ValueError, match="header injection"):
            await http.call(Request(method, URL(url), {"X": "a\r\nb: c"}, None, 60))
        await http.close()

    async def play():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
            with monkeypatch.context() as patch:
                if method != "GET":  # That is repeated through a session.
                    patch.delattr("aiohttp.ClientSession.request")
                await calls(url)
            plain = seen[:]
            seen.clear()
            monkeypatch.setattr("metroline.http.is_plain", lambda *_: False)
            await calls(url)
            assert plain == seen

    seen = []
    uvloop.run(play())
    assert (200, b"ok", "iso8859-2") in seen
