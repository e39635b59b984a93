"""One request to a webhook. It gets 202 only once Kafka has confirmed its record."""

import asyncio
import secrets
from collections.abc import Mapping
from functools import partial
from urllib.parse import urldefrag

from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from metroline.config.model import Config
from metroline.connectors.webhook_replies import REPLY_TO, HookReply
from metroline.core.errors import Failure
from metroline.core.waiting import wait_at_most
from metroline.formats.documents import write_json
from metroline.kafka.message_ids import header_for, id_from
from metroline.kafka.producer import NotWritten, RecordTooLarge, Sender
from metroline.kafka.records import Outgoing
from metroline.sources.hook_logins import is_signed, sender_of
from metroline.sources.source import Arrival, Records, Source

#: For the next piece of a body, and for all of it.
STALL_SECONDS = 5.0
BODY_SECONDS = 30.0
CONFIRM_SECONDS = 5.0
#: Of the bodies that are being read, or that wait for Kafka. Each request counts for some more.
MOST_BYTES = 64 << 20
_OVERHEAD = 4096
_ALWAYS_KEPT = ("content-type", "traceparent", "tracestate")


class Refusal(Exception):
    def __init__(self, status: int, text: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(text)
        self.status, self.text, self.headers = status, text, headers

    def response(self) -> web.Response:
        body = write_json({"status": self.status, "detail": self.text})
        return web.Response(
            status=self.status,
            body=body,
            headers=self.headers,
            content_type="application/problem+json",
        )


def _later(text: str) -> Refusal:
    return Refusal(503, f"{text} Send it again.", {"Retry-After": "5"})


class Webhook(Source):
    #: Set once it runs in a worker.
    sender: Sender

    def __init__(self, name: str, config: Config) -> None:
        super().__init__(name, config)
        assert self.settings.http
        self.http = http = self.settings.http
        self._kept = list(dict.fromkeys(one.lower() for one in (*_ALWAYS_KEPT, *http.headers)))
        self.worker_address = ""
        #: By id, the requests that wait for a `respond` step.
        self.awaiting: dict[str, asyncio.Future[HookReply | None]] = {}
        self._held_bytes = 0
        self._is_stopping = False

    @property
    def place(self) -> str:
        return f"{'https' if self.http.tls else 'http'}://{self.http.listen}{self.http.path}"

    def play(self, arrival: Arrival) -> Records:
        return [(self.settings.to, self._record(CIMultiDict(arrival.headers), arrival.content, ""))]

    def _record(self, sent: Mapping[str, str], body: bytes, user: str) -> Outgoing:
        headers: list[tuple[str, bytes | None]] = [
            (name, sent[name].encode(errors="surrogateescape"))
            for name in self._kept
            if name in sent
        ]
        if user:
            headers.append(("http.user", user.encode()))
        id = None
        if key := sent.get("Idempotency-Key", "").strip().strip('"'):
            id = id_from(f"{user}:{key}" if user else key)  # One sender cannot shadow another's.
            headers.append(header_for(self.settings.to, id))
        return self.record(id.encode() if id else None, body, headers)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            return await self._take(request)
        except Refusal as refusal:
            self.refused += 1
            if refusal.status != 503:
                self.note_error(f"a request was refused with {refusal.status}: {refusal.text[:-1]}")
            response = refusal.response()
            if not request.content.at_eof():
                response.force_close()
            return response

    async def _take(self, request: web.BaseRequest) -> web.Response:
        user = self._admit(request)
        body = await self._body_of(request)
        if (hmac := self.http.hmac) and not is_signed(hmac, request.headers[hmac.header], body):
            raise Refusal(401, f"The signature in {hmac.header} is not that of the body.")
        try:
            record = self._record(request.headers, body, user)
        except Failure as failure:
            raise Refusal(422, f"The body cannot be used: {failure.discreet}.") from None
        if not (within := self.http.reply_within):
            await self._write(record)
            return web.Response(status=202)
        id, worker = secrets.token_hex(12), urldefrag(self.worker_address).fragment
        record.headers = [*record.headers, (REPLY_TO, f"{worker} {id}".encode())]
        self.awaiting[id] = awaited = asyncio.Future[HookReply | None]()
        try:
            await self._write(record)
            await wait_at_most(0 if self._is_stopping else within.total_seconds(), awaited)
        finally:
            del self.awaiting[id]
        if not awaited.done() or awaited.cancelled() or not (reply := awaited.result()):
            return web.Response(status=202)
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)

    def _admit(self, request: web.BaseRequest) -> str:
        """All that can be refused before the body is read."""
        http, headers = self.http, request.headers
        if request.method not in ("POST", "PUT"):
            raise Refusal(405, "Send it with POST.", {"Allow": "POST, PUT"})
        if (user := sender_of(http, headers.get("Authorization", ""))) is None:
            challenge = {"WWW-Authenticate": 'Basic realm="webhook", Bearer realm="webhook"'}
            raise Refusal(401, "The token is missing or wrong.", challenge)
        if http.hmac and http.hmac.header not in headers:
            raise Refusal(401, f"The header {http.hmac.header} is missing.")
        if not http.has_login and "Origin" in headers:  # Any site can make a browser call loopback.
            raise Refusal(403, "A webhook with no login takes nothing from a web page.")
        if headers.get("Content-Encoding", "identity").lower() != "identity":
            raise Refusal(415, "Send the body with no Content-Encoding.")
        if (request.content_length or 0) > http.max_body:
            raise self._too_large()
        if self.pause.reason:
            raise _later("It is paused, or is starting.")
        return user

    def _too_large(self) -> Refusal:
        return Refusal(413, f"A body may have up to {self.http.max_body:,} bytes.")

    async def _body_of(self, request: web.BaseRequest) -> bytes:
        content, pieces, size = request.content, [], 0
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0  # Or the response would count as begun.
        now = asyncio.get_running_loop().time
        deadline = now() + BODY_SECONDS
        try:
            while not content.at_eof():
                if not (piece := content.read_nowait()):
                    async with asyncio.timeout_at(min(now() + STALL_SECONDS, deadline)):
                        piece = await content.readany()
                pieces.append(piece)
                size += len(piece)
                self._held_bytes += len(piece)
                if size > self.http.max_body:
                    raise self._too_large()
                if self._held_bytes > MOST_BYTES:
                    raise _later("Too many requests are waiting.")
        except TimeoutError:
            raise Refusal(408, "The body came too slowly.") from None
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise Refusal(400, "The body was cut off.") from None
        finally:
            self._held_bytes -= size
        return b"".join(pieces)

    async def _write(self, record: Outgoing) -> None:
        if self._held_bytes > MOST_BYTES:
            raise _later("Too many requests are waiting.")
        self._held_bytes += (size := len(record.value or b"") + _OVERHEAD)
        ended = asyncio.Future[None]()
        written = self.sender.send(self.settings.to, record)
        written.add_done_callback(partial(self._on_report, size, ended))
        timer = ended.get_loop().call_later(CONFIRM_SECONDS, _end, ended)
        await ended
        timer.cancel()
        if not written.done():
            self._fail("Kafka does not confirm its records")
        elif isinstance(written.exception(), RecordTooLarge):
            raise Refusal(413, "The body is larger than its topic takes.")
        elif not written.exception():
            return
        raise _later("Kafka has not confirmed it.")

    def _on_report(
        self, size: int, ended: asyncio.Future[None], written: asyncio.Future[None]
    ) -> None:
        """The producer holds the record until now, however long its sender has waited."""
        self._held_bytes -= size
        if not (refusal := written.exception()):
            self.trouble = None
            self.note_written(1)
        elif isinstance(refusal, NotWritten) and not isinstance(refusal, RecordTooLarge):
            self._fail(refusal.discreet)
        _end(ended)

    def _fail(self, cause: str) -> None:
        self.trouble = cause
        self.note_error(cause)

    def answer(self, id: str, reply: HookReply | None) -> None:
        if (awaited := self.awaiting.get(id)) and not awaited.done():
            awaited.set_result(reply)

    def stop_waiting(self) -> None:
        self._is_stopping = True
        for id in self.awaiting:
            self.answer(id, None)


def _end(waiting: asyncio.Future[None]) -> None:
    if not waiting.done():
        waiting.set_result(None)
