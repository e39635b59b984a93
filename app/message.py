"""The message that a flow works on."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import msgspec

from metroline.failure import UndecodableValue

Headers = Sequence[tuple[str, bytes | None]]


def as_text(data: bytes | None) -> str | None:
    """Read a key or a header. Bytes that are not UTF-8 become `\\xNN`, and so stay distinct."""
    return None if data is None else data.decode(errors="backslashreplace")


class Message(msgspec.Struct, frozen=True, dict=True):
    """A Kafka record on its way through a flow. On a retry, its place is the first delivery's."""

    raw_key: bytes | None
    raw_value: bytes | None
    headers: Headers
    topic: str
    partition: int
    offset: int
    #: Milliseconds since 1970.
    timestamp: int
    flow: str
    encoding: str = "utf-8"
    #: Counts from 1.
    attempt: int = 1

    @property
    def id(self) -> str:
        """The same for every delivery of this message."""
        return f"{self.topic}/{self.partition}/{self.offset}/{self.timestamp}"

    @property
    def key(self) -> str | None:
        return as_text(self.raw_key)

    @cached_property
    def value(self) -> str | None:
        """The value as text, without a byte order mark."""
        if self.raw_value is None:
            return None
        try:
            return self.raw_value.decode(self.encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            raise UndecodableValue(
                f"the value is not {self.encoding} text: byte 0x{error.object[error.start]:02X} at "
                f"position {error.start}. If its producer uses another encoding, set `encoding` "
                f"on {self.flow}"
            ) from None

    @property
    def attributes(self) -> dict[str, str | None]:
        """The headers as text. Of repeated headers the last counts."""
        return {name: as_text(value) for name, value in self.headers}

    def replace(self, *, value: str) -> Self:
        raw = value.encode(errors="backslashreplace")
        return msgspec.structs.replace(self, raw_value=raw, encoding="utf-8")

    def __repr__(self) -> str:
        return f"<Message {self.id}>"  # No payload, wherever this is printed.
