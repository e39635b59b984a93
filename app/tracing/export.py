"""Sends spans from a thread. What the collector does not take in time is dropped, and counted."""

import asyncio
import logging
import math
import os
import ssl
from collections.abc import Sequence
from threading import Thread
from urllib.parse import unquote

import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

from metroline.config.secrets import of_header
from metroline.config.tracing import Tracing
from metroline.core.health import REMINDER_SECONDS, Health
from metroline.core.printable import quoted
from metroline.core.redaction import Secret, remember

log = logging.getLogger(__name__)

MOST_WAITING = 4096
EVERY_SECONDS = 1.0
TIMEOUT_SECONDS = 5.0
#: For the last spans, at a stop.
FLUSH_SECONDS = 1.0


class Exporter(OTLPSpanExporter):
    def __init__(self, settings: Tracing) -> None:
        _hide_the_login()
        session = requests.Session()
        session.trust_env = False  # Or REQUESTS_CA_BUNDLE would overrule OpenTelemetry's variable.
        super().__init__(settings.url, timeout=TIMEOUT_SECONDS, session=session)
        if session.verify is True:  # Whom the system trusts, as for all other calls.
            session.verify = ssl.get_default_verify_paths().cafile or True
        self.taken = self.lost = 0
        #: Why the last batch was lost, if it was.
        self.trouble: str | None = None
        self._url = settings.url
        self._last_words = ""
        # It tells a cause only to its log, and there for each try of each batch.
        library = logging.getLogger(OTLPSpanExporter.__module__)
        library.filters = [self._note]

    def _note(self, record: logging.LogRecord) -> bool:
        if not (self._last_words and "max retries" in str(record.msg)):
            self._last_words = record.getMessage()
        return False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.taken, self._last_words = self.taken + len(spans), ""
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self.trouble = None
        else:
            self.lost += len(spans)
            self.trouble = f"The collector {self._url} {_cause_in(self._last_words)}."
        return result


def _hide_the_login() -> None:
    for variable in ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"):
        secrets = []
        for header in os.environ.get(variable, "").split(","):
            name, _, value = map(unquote, header.partition("="))
            secrets += [*of_header(name.strip(), value), Secret(value, False)]
        remember(variable, secrets)
    logging.getLogger("opentelemetry.util.re").filters = [_without_the_header]


def _without_the_header(record: logging.LogRecord) -> bool:
    """The library quotes a header that it cannot read."""
    record.msg = "A header in OTEL_EXPORTER_OTLP_HEADERS is left out. Write it as name=value."
    record.args = ()
    return True


def _cause_in(words: str) -> str:
    """The library's texts differ from try to try, so each would count as new trouble."""
    silence = f"does not answer within {TIMEOUT_SECONDS:g} s"
    for sign, cause in (
        ("CERTIFICATE_VERIFY", "is not trusted. Set OTEL_EXPORTER_OTLP_CERTIFICATE"),
        ("code: 401", "refuses our login (401). Check OTEL_EXPORTER_OTLP_HEADERS"),
        ("code: 403", "refuses our login (403). Check OTEL_EXPORTER_OTLP_HEADERS"),
        ("code: 404", "does not know that path (404). Check tracing.endpoint"),
        ("Connection aborted", "gives no reply. Name its port for OTLP over HTTP, not gRPC"),
        ("Failed to establish", "cannot be reached"),
        ("Failed to resolve", "has a host name that cannot be found"),
        ("timed out", silence),
        ("due to timeout", silence),
    ):
        if sign in words:
            return cause
    return f"takes no spans: {quoted(words.partition(' encountered while')[0])}"


class Outbox(BatchSpanProcessor):
    def __init__(self, settings: Tracing) -> None:
        self._sender = Exporter(settings)
        super().__init__(self._sender, MOST_WAITING, EVERY_SECONDS * 1000)
        self._given = 0
        #: For lack of room.
        self.dropped = 0

    @property
    def room(self) -> int:
        return MOST_WAITING - (self._given - self._sender.taken)

    def on_end(self, span: ReadableSpan) -> None:
        if self.room > 0:
            self._given += 1
            super().on_end(span)
        else:
            self.dropped += 1

    async def watch(self, health: Health) -> None:
        condition, told, told_at = health.condition(), 0, -math.inf
        while True:
            await asyncio.sleep(EVERY_SECONDS)
            if trouble := self._sender.trouble:
                condition.report(f"{trouble} Spans are dropped, and the flows go on.")
                continue
            condition.resolve()
            lost, now = self.dropped + self._sender.lost, asyncio.get_running_loop().time()
            if lost > told and now - told_at > REMINDER_SECONDS:
                text = "%d spans were dropped, as the collector was away or they came too fast"
                log.warning(text, lost - told)
                told, told_at = lost, now

    async def close(self) -> None:
        """The library would wait 30 s, and so would a thread of the loop's own at exit."""
        if self._sender.trouble:
            return
        flushing = Thread(target=self.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, FLUSH_SECONDS)
