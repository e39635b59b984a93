"""How commands and stored values are written: a mark, a version, and a MessagePack array.

Fields may be added at the end of an array, with a default. Anything else needs a new version.
So does a field that an earlier release would do harm by ignoring, whenever it is filled.
"""

from typing import Annotated, Any, Generic, TypeVar

import msgspec

from metroline.message import Headers
from metroline.tables.storage.checkpoint import VERSION, NewerFormat

T = TypeVar("T")
#: A header's name need not be UTF-8.
StoredHeaders = list[tuple[bytes, bytes | None]]
Millis = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Span = Annotated[int, msgspec.Meta(ge=0, le=2**44)]

_MARK = b"\xc1ML"  # No text and no MessagePack starts like this.
_HEAD = _MARK + bytes([VERSION])
#: Laid out like version 1, but a release before 0.3.0 holds its partition, and does not read it.
_GUARDED_HEAD = _MARK + bytes([VERSION + 1])
_pack = msgspec.msgpack.Encoder().encode


class Stored(msgspec.Struct, array_like=True, gc=False):
    def encode(self) -> bytes:
        return _HEAD + _pack(self)


class Guarded(Stored):
    """Has fields that a release before 0.3.0 must not ignore, as it would run a step again."""

    @property
    def needs_guard(self) -> bool:
        return True

    def encode(self) -> bytes:
        return (_GUARDED_HEAD if self.needs_guard else _HEAD) + _pack(self)


class Unreadable(Exception):
    pass


class Reader(Generic[T]):
    def __init__(self, type: Any) -> None:
        self._unpack = msgspec.msgpack.Decoder(type).decode

    def read(self, data: bytes | None) -> T:
        if not data or not data.startswith((_HEAD, _GUARDED_HEAD)):
            if data and data.startswith(_MARK) and data[3:] and data[3] > VERSION:
                raise NewerFormat(data[3])
            raise Unreadable("Metroline did not write it")
        try:
            content: T = self._unpack(data[4:])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Unreadable("it is damaged") from error
        return content


def store_headers(headers: Headers) -> StoredHeaders:
    return [(name.encode(errors="surrogateescape"), value) for name, value in headers]


def load_headers(headers: StoredHeaders) -> list[tuple[str, bytes | None]]:
    return [(name.decode(errors="surrogateescape"), value) for name, value in headers]


def number(value: int) -> bytes:
    """A part of a key, so that keys sort by it."""
    return value.to_bytes(8)


def moment(millis: int) -> bytes:
    """Likewise, for a time."""
    return (millis if 0 <= millis < 2**48 else 0 if millis < 0 else 2**48 - 1).to_bytes(6)
