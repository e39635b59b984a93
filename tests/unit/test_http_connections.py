"""What the HTTP client makes of the end of a connection, against servers on bare sockets."""

import asyncio
import gzip
import socket
import ssl
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import trustme
import uvloop
from yarl import URL

from metroline.http import Http, NoReply, NotConnected, Request, budget

OK = b"HTTP/1.1 200 OK\r\n"
EMPTY = OK + b"Content-Length: 0\r\n\r\n"
GZIPPED, PACKED = OK + b"Content-Encoding: gzip\r\n\r\n", gzip.compress(b"o", mtime=0)
AUTHORITY = trustme.CA()
on_both_loops = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


def as_server():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert("127.0.0.1").configure_cert(tls)
    return tls


def as_client():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(tls)
    return tls


@contextmanager
def listening(*turns, scheme="http"):
    """Each function gets one connection. They run in a thread, so also while the loop is busy."""
    tls = as_server() if scheme == "https" else None

    def serve():
        for turn in turns:
            sock = listener.accept()[0]
            sock.settimeout(20)
            with suppress(OSError), tls.wrap_socket(sock, True) if tls else sock as connection:
                turn(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(5)
        served = threads.submit(serve)
        url = URL(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}")
        yield Request("POST", url, {}, None, 20, as_client())
        served.result()


def answering(reply, seen=None, stays=False):
    def turn(sock):
        head = sock.recv(1 << 16)
        if seen is not None:
            seen.append(head)
        sock.sendall(reply)
        if stays:
            sock.recv(1)

    return turn


async def calls(*requests):
    http = Http()
    try:
        return [await http.call(request) for request in requests]
    finally:
        await http.close()


def body_of(reply):
    with listening(answering(reply)) as request:
        return uvloop.run(calls(request))[0].body


@on_both_loops
@pytest.mark.parametrize("says_goodbye", [False, True])
@pytest.mark.parametrize("length", [b"", b"Content-Length: 600000\r\n"], ids=["closed", "counted"])
def test_the_end_of_a_tls_reply_is_kept_while_it_waits_for_room(
    run, says_goodbye, length, monkeypatch
):
    is_waiting, has_closed = threading.Event(), threading.Event()

    def turn(sock):
        answering(OK + length + b"\r\n" + bytes(400_000))(sock)
        assert is_waiting.wait(20)
        for _ in range(2):
            sock.sendall(bytes(100_000))
            has_closed.wait(0.05)  # So that they are likely to be read apart.
        if says_goodbye:
            sock.setblocking(False)
            with suppress(ssl.SSLWantReadError):
                sock.unwrap()
        sock.close()
        has_closed.set()

    async def await_room(body):
        if body.size == 400_000:
            is_waiting.set()
            await asyncio.to_thread(has_closed.wait, 20)
            await asyncio.sleep(0.05)

    monkeypatch.setattr(budget.Body, "await_room", await_room)
    with listening(turn, scheme="https") as request:
        assert len(run(calls(request))[0].body) == 600_000


@on_both_loops
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("last_words", [b"", b"HTTP/1.1 408 X\r\n\r\n"], ids=["silent", "408"])
def test_a_connection_that_ended_while_the_loop_was_busy_carries_no_request(
    run, scheme, last_words
):
    is_idle, has_closed = threading.Event(), threading.Event()

    def first(sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answering(EMPTY)(sock)
        assert is_idle.wait(20)
        sock.sendall(last_words)
        sock.close()
        has_closed.set()

    async def play(request):
        http = Http()
        await http.call(request)
        is_idle.set()
        assert has_closed.wait(20)
        assert (await http.call(request)).status == 200
        await http.close()

    with listening(first, answering(EMPTY), scheme=scheme) as request:
        run(play(request))


@pytest.mark.parametrize(
    ("change", "reply"),
    [
        ({"headers": {"connection": "TE, Close"}}, EMPTY),
        ({"method": "CONNECT"}, EMPTY),
        ({}, b"HTTP/1.1 204 X\r\nContent-Length: 2\r\n\r\n"),
        ({}, b"HTTP/1.1 204 X\r\nTransfer-Encoding: chunked\r\n\r\n"),
        (
            {},
            b"HTTP/1.0 200 X\r\nConnection: keep-alive\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        ),
    ],
)
def test_a_connection_with_a_doubtful_future_is_not_kept(change, reply):
    with listening(answering(reply, stays=True), answering(EMPTY)) as request:
        assert uvloop.run(calls(request._replace(**change), request))[1].status == 200


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (OK + b"Content-Length : 9\r\n\r\nhalf", "closed the connection"),
        (OK + b"Transfer-Encoding : chunked\r\n\r\n4\r\nhalf\r\n", "closed the connection"),
        (
            OK + b"Transfer-Encoding: identity\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
            "closed the connection",
        ),
        (OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", "Transfer-Encoding"),
        (OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "Duplicate Content-Length"),
        (b"HTTP/1.1 110 X\r\nContent-Length: 5\r\n\r\nstray" + EMPTY, "interim reply"),
        (b"HTTP/1.1 000 X\r\n\r\nendless", "status 0"),
        (GZIPPED + PACKED * 1000, "more than 256 parts"),
        (GZIPPED + PACKED + PACKED[:-1], "cut short"),
        (OK + b"Content-Encoding: gzip, gzip, gzip\r\n\r\na", "more than 2 times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_reply_that_is_not_whole_or_not_clear_is_none(reply, words):
    with pytest.raises(NoReply, match=words) as raised:
        body_of(reply)
    assert not isinstance(raised.value, NotConnected)


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.0 100 Continue\r\n\r\n" + OK + b"\r\nok",
        OK + b"Content-Length: " + b"0" * 5000 + b"2\r\n\r\nok",
        OK + b"Content-Type: a/b; charset=\x00\r\n\r\nok",
        OK + b"Content-Type: a/b; charset*=\xff''\xff; charset*0=a\r\n\r\nok",
        OK + b"Content-Encoding: identity, GZIP\r\n\r\n" + gzip.compress(b"ok", mtime=0),
        OK
        + b"Content-Encoding: deflate\r\nContent-Encoding: gzip\r\n\r\n"
        + gzip.compress(zlib.compress(b"ok"), mtime=0),
        GZIPPED + PACKED + bytes(3) + gzip.compress(b"k", mtime=0) + bytes(3),
    ],
    ids=["interim", "zeros", "nul", "charset", "listed", "twice", "members"],
)
def test_an_odd_reply_is_read(reply):
    assert body_of(reply) == b"ok"


def test_a_header_of_a_reply_can_be_sent_back_and_a_login_can_be_any_text():
    seen = []
    turns = answering(OK + b"ETag: \xe9\x00a\r\n\r\n"), answering(EMPTY, seen)
    with listening(*turns) as request:
        tag = uvloop.run(calls(request))[0].headers["ETag"]
        url = request.url.with_user("u").with_password("ż")
        uvloop.run(calls(request._replace(url=url, headers={"If-Match": tag})))
    assert b"If-Match: \xe9 a\r\n" in seen[0] and b"Basic dTrFvA==\r\n" in seen[0]


@pytest.mark.parametrize(
    ("method", "path", "name"),
    [
        ("GET /other", "/", "X"),
        ("GET", "/a b", "X"),
        ("GET", "/a\tb", "X"),
        ("GET", "/", "Content-Length "),
        ("GET", "/", "Transfer-Encoding: chunked, X"),
        ("GET", "/", ""),
    ],
)
def test_text_that_would_change_the_shape_of_a_request_is_not_sent(method, path, name):
    with listening() as request, pytest.raises(ValueError, match="header injection"):
        url = request.url.with_path(path, encoded=True)
        uvloop.run(calls(Request(method, url, {name: "1"}, None, 1)))


@on_both_loops
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("has_one", [False, True])
def test_a_request_cannot_have_arrived_where_our_certificate_is_refused(run, version, has_one):
    tls = as_server()
    tls.verify_mode, tls.maximum_version = ssl.CERT_REQUIRED, version
    AUTHORITY.configure_trust(tls)

    def turn(sock):
        with suppress(ssl.SSLError):
            tls.wrap_socket(sock.dup(), True)
        while sock.recv(1 << 16):
            pass

    with listening(turn) as request, pytest.raises(NotConnected, match="cert-file"):
        if has_one:
            trustme.CA().issue_cert("stranger").configure_cert(request.tls)
        run(calls(request._replace(url=request.url.with_scheme("https"))))


@on_both_loops
def test_a_request_may_have_arrived_where_tls_breaks_after_it(run):
    def turn(sock):
        sock.recv(1 << 16)
        socket.socket.sendall(sock, b"\x17\x03\x03\x00\x20" + bytes(32))

    with listening(turn, scheme="https") as request, pytest.raises(NoReply) as raised:
        run(calls(request))
    assert not isinstance(raised.value, NotConnected)


@pytest.mark.parametrize(
    ("run", "scheme"),  # In Python 3.11.7, asyncio's own loop cannot end a failed TLS within TLS.
    [(asyncio.run, "http"), (uvloop.run, "http"), (uvloop.run, "https")],
)
def test_a_tunnel_carries_a_large_reply_and_its_failures_are_named(run, scheme):
    body, tls = bytes(2 << 20), as_server()

    def tunnel(sock):
        answering(b"HTTP/1.1 201 X\r\n\r\n")(sock)
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        inner = tls.wrap_bio(incoming, outgoing, True)
        while piece := sock.recv(1 << 16):
            incoming.write(piece)
            with suppress(ssl.SSLWantReadError):
                if inner.read().startswith(b"POST / "):
                    inner.write(OK + b"\r\n" + body)
                    sock.sendall(outgoing.read())
                    return
            sock.sendall(outgoing.read())

    failures = {
        OK + b"\r\n": "cannot be reached",
        OK + b"\r\nnonsense": "cannot be reached",
        b"": "its proxy closed the connection",
        b"nonsense": "its proxy does not answer in HTTP",
    }
    with listening(tunnel, *map(answering, failures), scheme=scheme) as request:
        request = request._replace(url=request.url.with_scheme("https"), proxy=str(request.url))
        assert run(calls(request))[0].body == body
        for words in failures.values():
            with pytest.raises(NotConnected, match=words):
                run(calls(request))


def test_a_proxy_whose_certificate_is_not_trusted_is_named():
    with (
        listening(answering(EMPTY), scheme="https") as request,
        pytest.raises(NotConnected, match="its proxy has a certificate that is not trusted"),
    ):
        uvloop.run(calls(request._replace(proxy=str(request.url), tls=None)))


@on_both_loops
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_reply_with_no_length_is_not_whole_if_its_connection_is_reset(run, scheme):
    is_asked, is_busy, has_closed = threading.Event(), threading.Event(), threading.Event()

    def turn(sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.recv(1 << 16)
        is_asked.set()
        assert is_busy.wait(20)
        sock.sendall(OK + b"\r\nhalf")
        sock.close()
        has_closed.set()

    async def play(request):
        call = asyncio.create_task(calls(request))
        await asyncio.to_thread(is_asked.wait, 20)
        is_busy.set()
        assert has_closed.wait(20)  # So the loop finds the bytes and the reset together.
        await call

    with listening(turn, scheme=scheme) as request, pytest.raises(NoReply, match="closed the"):
        run(play(request))
