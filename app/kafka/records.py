"""Records as they are read and written."""

from typing import NamedTuple, Protocol

import msgspec

from metroline.message import Headers


class Record(Protocol):
    """A record that was read. Its lane knows the topic and the partition."""

    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def timestamp_type(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class Outgoing(msgspec.Struct, gc=False):
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    #: By default the key decides.
    partition: int | None = None


class Place(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}"


class HeldUp(Exception):
    """Going on could lose or repeat something, so the partition waits until this is mended."""


class PlainRecord(NamedTuple):
    """A Record that did not come from a fetch."""

    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    offset: int = 0
    timestamp: int = 0
    timestamp_type: int = 0
