"""The commands of the dead letters' table, and the replays that it sends."""

import re
import zlib
from hashlib import blake2b
from typing import Annotated, Literal

import msgspec

from metroline.kafka.records import Outgoing
from metroline.kafka.retry_headers import Origin
from metroline.tables.format import Millis, Reader, Span, Stored, StoredHeaders

_FAMILY_BYTES = 12
#: The hash of consumer and message id, and then how often the message had been replayed.
LetterId = Annotated[bytes, msgspec.Meta(min_length=16, max_length=16)]
Action = Literal["failed", "skipped", "queued", "replayed", "discarded", "reopened"]


def parse_id(text: str) -> bytes | None:
    return bytes.fromhex(text) if re.fullmatch("[0-9a-f]{32}", text) else None


def partition_of(letter: bytes, partitions: int) -> int:
    """A letter is in the partition of the one that it is a failed replay of."""
    return zlib.crc32(letter[:_FAMILY_BYTES]) % partitions


def earlier_id(letter: bytes) -> bytes | None:
    replays = int.from_bytes(letter[_FAMILY_BYTES:])
    return letter[:_FAMILY_BYTES] + (replays - 1).to_bytes(4) if replays else None


class Event(Stored):
    at: Millis
    action: Action
    by: str = ""
    note: str = ""
    #: Those of key, value and headers that a replay had changed.
    edited: list[str] = msgspec.field(default_factory=list)


class Content(Stored):
    key: bytes | None
    value: bytes | None
    headers: StoredHeaders


class Location(Stored):
    """Where the letter's own record is."""

    connection: str
    topic: str
    partition: int
    offset: int


class Add(Stored, tag=1):
    consumer: str
    origin: Origin
    group: str | None
    attempts: int | None
    event: Event
    error_type: str
    error_message: str
    error_trace: str
    location: Location
    #: None if it is too large to be kept here.
    content: Content | None

    def __post_init__(self) -> None:
        if not 0 <= self.origin.replays < 2**32:
            raise ValueError("replays")

    @property
    def id(self) -> bytes:
        name = f"{self.consumer}\0{self.origin.message_id}".encode()
        return blake2b(name, digest_size=_FAMILY_BYTES).digest() + self.origin.replays.to_bytes(4)

    def record(self, partitions: int) -> Outgoing:
        return Outgoing(None, self.encode(), (), partition_of(self.id, partitions))


class Resolve(Stored, tag=2):
    """Replays or discards those of the letters that are open."""

    #: Starts with its time. Its commands share it, and each leaves a receipt under it.
    request: Annotated[bytes, msgspec.Meta(min_length=14, max_length=14)]
    part: Span
    action: Literal["replayed", "discarded"]
    by: str
    note: str
    letters: list[LetterId]
    #: In microseconds: between two replays of this partition, and before its first.
    interval: Span = 0
    delay: Span = 0
    edit: Content | None = None
    edited: list[str] = msgspec.field(default_factory=list)


class Reopen(Stored, tag=3):
    letter: LetterId
    why: str

    def record(self, partitions: int) -> Outgoing:
        return Outgoing(None, self.encode(), (), partition_of(self.letter, partitions))


class Replay(Stored):
    letter: LetterId
    consumer: str
    origin: Origin
    location: Location
    content: Content | None


read_command = Reader[Add | Resolve | Reopen](Add | Resolve | Reopen).read
read_add = Reader[Add](Add).read
read_replay = Reader[Replay](Replay).read
