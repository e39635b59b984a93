"""Records as they are read and written."""

from typing import NamedTuple

import msgspec

from metroline.message import Headers

#: The header of a record that stands for one which could not be unpacked. It holds the limit.
NOT_UNPACKED = "metroline_not-unpacked"


class Record(NamedTuple):
    """A record that was read. Its lane knows the topic and the partition."""

    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    offset: int = 0
    timestamp: int = 0
    timestamp_type: int = 0
    #: What it costs in memory.
    size: int = 0


def not_unpacked(headers: Headers) -> int:
    """For a stand-in, the bytes that its batch has passed. Otherwise 0."""
    name, value = headers[0] if headers else ("", None)
    return int.from_bytes((value or b"")[:8]) if name == NOT_UNPACKED else 0


def require_unpacked(record: Record) -> None:
    """For a reader that has nowhere to set a record aside, and so must not pass a stand-in."""
    if most := not_unpacked(record.headers):
        raise HeldUp(
            f"the batch at offset {record.offset} is damaged, or unpacks to more than the "
            f"{most >> 20}MB of max-batch. Raise max-batch"
        )


class Outgoing(msgspec.Struct, gc=False):
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    #: By default the key decides.
    partition: int | None = None
    #: Milliseconds since 1970. By default, now.
    timestamp: int = 0


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}"


class HeldUp(Exception):
    """Going on could lose or repeat something, so the partition waits until this is mended."""
