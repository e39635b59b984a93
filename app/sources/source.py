"""What all sources have: a key for their records, a pause, counts and a last error."""

import logging
from collections import deque
from typing import NamedTuple

from metroline.config.model import Config
from metroline.core import clock, logs
from metroline.core.errors import Failure
from metroline.core.run_context import Hold
from metroline.flow.templates import Template
from metroline.kafka.records import Outgoing
from metroline.message import Headers, Message, as_bytes

RATE_SECONDS = 10
_rarely = logs.Rarely(logging.getLogger(__name__))

#: Each with its topic.
Records = list[tuple[str, Outgoing]]


class Arrival(NamedTuple):
    """What a case or `metroline send` plays: a request, a file, a message or a reading."""

    content: bytes
    #: Of the file, the MQTT topic or the node.
    name: str | None
    headers: dict[str, str]


class Source:
    def __init__(self, name: str, config: Config) -> None:
        """Raises a ValueError if its key is no template."""
        self.name, self.config = name, config
        self.settings = settings = config.sources[name]
        self._key = Template(settings.key) if settings.key else None
        self.pause = Hold()
        #: Whether this worker listens for it, or has its partition.
        self.is_here = False
        #: Whether it has reached its input since it came here, or was resumed.
        self.is_open = False
        #: What keeps it from working now.
        self.trouble: str | None = None
        #: With its time, in seconds since 1970. It quotes no payload.
        self.last_error: tuple[str, float] | None = None
        #: Of this worker: the records that Kafka has confirmed, and the requests, files and rows
        #: that were refused.
        self.written = self.refused = 0
        self._recent: deque[list[int]] = deque(maxlen=RATE_SECONDS + 1)

    @property
    def place(self) -> str:
        """Where its input comes from."""
        raise NotImplementedError

    def play(self, arrival: Arrival) -> Records:
        """What it would write for that. Raises a Failure if it would refuse it."""
        raise NotImplementedError

    def record(self, key: bytes | None, value: bytes, headers: Headers) -> Outgoing:
        """`key` is the default, and what a template sees as `key`. Raises a Failure."""
        if self._key:
            namespaces = self.config.xml_namespaces
            message = Message(key, value, headers, flow=self.name, xml_namespaces=namespaces)
            try:
                key = as_bytes(self._key.render(message))
            except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
                failure = Failure.of(error)
                failure.add_context("its key failed")
                raise failure from None
        return Outgoing(key, value, headers)

    def reading(self, key: bytes, value: bytes, headers: Headers = ()) -> tuple[str, Outgoing]:
        """A reading cannot be sent back, so it is written even if its key fails."""
        try:
            return self.settings.to, self.record(key, value, headers)
        except Failure as failure:
            self.note_error(f"a record has the default key, as {failure.discreet}")
            return self.settings.to, Outgoing(key, value, headers)

    def note_written(self, count: int) -> None:
        self.written += count
        second = int(clock.monotonic())
        if not self._recent or self._recent[-1][0] != second:
            self._recent.append([second, 0])
        self._recent[-1][1] += count

    @property
    def rate(self) -> float:
        now = int(clock.monotonic())
        return (
            sum(count for at, count in self._recent if 0 < now - at <= RATE_SECONDS) / RATE_SECONDS
        )

    def note_error(self, text: str) -> None:
        self.last_error = (text, clock.time())
        _rarely.error(f"The source {self.name}: {text}.")
