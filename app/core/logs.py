"""The worker's log: a line per event, with no payloads, no secrets and no floods."""

import json
import logging
from datetime import UTC, datetime
from typing import Protocol

import mode

from metroline.core import clock
from metroline.core.health import REMINDER_SECONDS
from metroline.core.printable import printable
from metroline.core.redaction import redact

#: This one's number, with `worker --processes`.
process: int | None = None


class _Message(Protocol):
    @property
    def flow(self) -> str: ...
    @property
    def record_id(self) -> str: ...


def about(message: _Message) -> dict[str, str]:
    """The `extra` of a line that concerns one message."""
    return {"flow": message.flow, "id": message.record_id}


class Rarely:
    """Logs each text once, and then every few minutes."""

    MOST_TEXTS = 100

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._since = 0.0
        self._texts: set[str] = set()

    def error(self, text: str) -> None:
        if clock.monotonic() - self._since > REMINDER_SECONDS:
            self._since, self._texts = clock.monotonic(), set()
        if text not in self._texts and len(self._texts) < self.MOST_TEXTS:
            self._texts.add(text)
            self._logger.error("%s", text)


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))

    def formatMessage(self, record: logging.LogRecord) -> str:
        about = f"[{record.flow} {record.id}] " if hasattr(record, "flow") else ""  # type: ignore[attr-defined]
        about = f"(process {process}) {about}" if process else about
        return printable(f"{self.formatTime(record)} {record.levelname:7} {about}{record.message}")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "flow": getattr(record, "flow", None),
            "message-id": getattr(record, "id", None),
            "message": redact(record.getMessage()),
        }
        if process:
            line["process"] = process
        if record.exc_info:
            line["trace"] = redact(self.formatException(record.exc_info))
        return json.dumps(line)


def set_up(level: str, format: str, file: str | None = None) -> None:
    handler = logging.FileHandler(file, encoding="utf-8") if file else logging.StreamHandler()
    handler.setFormatter(_JsonLines() if format == "json" else _Lines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    mode.Service.mundane_level = "debug"  # Or each service says that it is starting.
    logging.getLogger("metroline").setLevel(level.upper())
    # It quotes a request that it cannot parse, with its credentials.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
    # These quote values, and add a traceback to each failure that is reported anyway.
    for library in ("asyncua", "asyncssh"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
