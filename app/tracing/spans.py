"""Makes spans, and reads and writes the headers that join them into traces."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import Attributes

from metroline.core.errors import Failure, InDoubt, Interrupted
from metroline.flow.run_signals import Cancelled, Sleeping, Waiting
from metroline.message import Headers, Message

NAMES = ("traceparent", "tracestate")
_W3C = TraceContextTextMapPropagator()
_LONGEST_HEADER = 512
_STOPS: dict[type, str] = {Sleeping: "sleeping", Waiting: "waiting", Cancelled: "cancelled"}


def context_of(headers: Headers) -> Context:
    """Empty if they name no trace, or name it wrongly."""
    found = {
        name.lower(): value.decode("latin-1")
        for name, value in headers
        if value and name.lower() in NAMES and len(value) <= _LONGEST_HEADER
    }
    return _W3C.extract(found)


def current_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    _W3C.inject(headers)
    return headers


def mark_failed(span: Span, error: BaseException) -> None:
    """Only its type: a text can quote the payload, and a script can call its error anything."""
    kind = error.type if isinstance(error, Failure) else type(error).__name__
    kind = kind if kind.isidentifier() and len(kind) <= 100 else "Error"
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, kind)


class _Ids(RandomIdGenerator):
    """A record with no `traceparent` gets a trace id that follows from its place in Kafka.

    So all its attempts share a trace and its sampling, on any worker, with nothing stored.
    """

    place = ""

    def generate_trace_id(self) -> int:
        return int.from_bytes(blake2b(self.place.encode(errors="replace"), digest_size=16).digest())


class Spans:
    def __init__(self, service: str, sample: float, processor: SpanProcessor) -> None:
        # It would quote each malformed header that a record has.
        logging.getLogger("opentelemetry.trace").setLevel(logging.CRITICAL)
        service = os.environ.get("OTEL_SERVICE_NAME") or service
        resource = Resource.create({"service.name": service, "host.name": socket.gethostname()})
        self._ids = _Ids()
        sampler = ParentBasedTraceIdRatio(sample)
        provider = TracerProvider(sampler, resource, shutdown_on_exit=False, id_generator=self._ids)
        provider.add_span_processor(processor)
        self.tracer = provider.get_tracer("metroline")

    def for_message(self, name: str, message: Message, attributes: Attributes) -> Span:
        self._ids.place = message.id.removesuffix(message.renewal)
        parent = context_of(message.headers)
        return self.tracer.start_span(name, parent, SpanKind.CONSUMER, attributes)


@contextmanager
def running(span: Span) -> Iterator[Span]:
    """It is the current span meanwhile, and then ends."""
    with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except BaseException as error:
            is_failure = isinstance(error, Exception) and not isinstance(error, Interrupted)
            if is_failure or isinstance(error, InDoubt):
                mark_failed(span, error)
            else:
                span.set_attribute("metroline.outcome", _STOPS.get(type(error), "interrupted"))
            raise
