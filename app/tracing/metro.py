"""A span for each wait in Metro, made once the message's leaving is committed."""

from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.trace import Link

from metroline.core import clock
from metroline.kafka.records import Outgoing
from metroline.message import Headers
from metroline.tables.format import StoredHeaders, load_headers
from metroline.tables.metro import keys
from metroline.tables.metro.commands import Carrier
from metroline.tables.metro.lines import Lines
from metroline.tables.storage.refusals import WriteRefusal
from metroline.tables.storage.transaction import Transaction
from metroline.tracing.export import Outbox
from metroline.tracing.spans import Spans, context_of

#: Of one transaction. Making them blocks the event loop, and a merge can have 100,000 parts.
MOST_WAITS = 1000


class _Wait(NamedTuple):
    key: bytes
    headers: StoredHeaders
    #: Where it has gone, and the headers of the record in which it went.
    topic: str
    result: Headers


class TracedLines(Lines):
    def __init__(self, spans: Spans, outbox: Outbox, transaction: Transaction) -> None:
        super().__init__(transaction)
        self._spans, self._outbox = spans, outbox
        self._waits: list[_Wait] = []
        self._beyond = 0
        self._sent: tuple[str, Headers] = ("", ())
        transaction.once_committed.append(self._report)

    def send(self, line: str, topic: str, record: Outgoing) -> WriteRefusal | None:
        if not (refusal := super().send(line, topic, record)):
            self._sent = (topic, record.headers)
        return refusal

    def remove(self, key: bytes, message: Carrier) -> None:
        """The rules send a message on before they remove it, unless they only mark it as stuck."""
        super().remove(key, message)
        if any(name == b"traceparent" and _is_sampled(value) for name, value in message.headers):
            if len(self._waits) < MOST_WAITS:
                self._waits.append(_Wait(key, message.headers, *self._sent))
            else:
                self._beyond += 1

    def add(self, key: bytes, message: Carrier, stored: bytes) -> None:
        super().add(key, message, stored)
        if self._waits and self._waits[-1].key[keys.NUMBER] == key[keys.NUMBER]:
            self._waits.pop()  # It is stuck, and so still here.

    def _report(self) -> None:
        room, now = max(self._outbox.room, 0), clock.time_ns()
        self._outbox.dropped += self._beyond + len(self._waits[room:])
        for wait in self._waits[:room]:
            parent = context_of(load_headers(wait.headers))
            own = trace.get_current_span(parent).get_span_context()
            if not own.is_valid:
                continue
            onward = trace.get_current_span(context_of(wait.result)).get_span_context()
            links = [Link(onward)] if onward.is_valid and onward.trace_id != own.trace_id else []
            line = wait.key[keys.LINE].decode()
            attributes = {"metroline.line": line, "messaging.destination.name": wait.topic}
            # The clock of another machine has said when it came.
            since = min(int.from_bytes(wait.key[keys.SINCE]) * 1_000_000, now)
            self._spans.tracer.start_span(
                f"wait in {line}", parent, attributes=attributes, links=links, start_time=since
            ).end(now)


def _is_sampled(traceparent: bytes | None) -> bool:
    """By the lowest bit of its last hexadecimal digit, which is quicker than parsing it."""
    return traceparent is not None and traceparent[-1:] in b"13579bdf"
