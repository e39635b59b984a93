"""Reading a table page by page, without stalling the flows that share the event loop."""

import asyncio
import heapq
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Generic, Literal, Self, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from metroline.message import size_of
from metroline.tables.format import StoredHeaders
from metroline.tables.storage.state_store import Item, StateStore, end_of

T = TypeVar("T")
Stores = Mapping[int, StateStore]
Range = tuple[bytes, bytes]

ITEMS_PER_TURN = 250
#: A page ends early once its JSON reaches this.
PAGE_BYTES = 4 << 20
#: Of a message's key, value and headers, a list shows no more than this.
LISTED_BYTES = 64 << 10
MOST_LISTED_HEADERS = 200


class Shown(msgspec.Struct, rename="kebab"):
    """What the API shows or is sent."""


class Bytes(Shown, forbid_unknown_fields=True):
    """Text if the bytes are UTF-8, and otherwise base64.

    Of a schema registry's record there is also its JSON text in `decoded`, or why not in
    `undecoded`. An edit gives that JSON as `text`. If it is `masked`, *** stands for the hidden.
    """

    text: str | UnsetType = UNSET
    base64: str | UnsetType = UNSET
    decoded: str | UnsetType = UNSET
    undecoded: str | UnsetType = UNSET
    masked: Literal["fields", "whole"] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if (self.text is UNSET) == (self.base64 is UNSET):
            raise ValueError("Expected either `text` or `base64`")

    @classmethod
    def of(cls, data: bytes | None) -> Self | None:
        try:
            return None if data is None else cls(data.decode())
        except UnicodeDecodeError as error:
            return cls(base64=b64encode(error.object).decode())

    def __bytes__(self) -> bytes:
        """Raises a ValueError."""
        if isinstance(self.base64, str):
            return b64decode("".join(self.base64.split()), validate=True)
        return str(self.text).encode()


class Header(Shown):
    name: str
    value: Bytes | None

    @classmethod
    def list_of(cls, headers: Sequence[tuple[bytes, bytes | None]]) -> list[Self]:
        return [cls(name.decode(errors="backslashreplace"), Bytes.of(v)) for name, v in headers]


def cut(
    key: bytes | None,
    value: bytes | None,
    headers: StoredHeaders,
    most: int,
    most_headers: int = MOST_LISTED_HEADERS,
) -> tuple[bytes | None, bytes | None, StoredHeaders, bool]:
    """About `most` bytes of them, and whether anything is left out."""
    if len(headers) <= most_headers and size_of(key, value, headers) <= most:
        return key, value, headers, False
    kept = headers[:MOST_LISTED_HEADERS]
    share = most // 8 // max(len(kept), 1)
    kept = [(_start(name, share), data and _start(data, share)) for name, data in kept]
    return key and _start(key, most // 4), value and _start(value, most // 2), kept, True


def _start(data: bytes, size: int) -> bytes:
    """It ends between two characters, so that text stays text."""
    ends = range(size, max(size - 4, 0), -1)
    return data[: next((n for n in ends if data[n : n + 1] < b"\x80" or data[n] >= 0xC0), size)]


def as_time(millis: int) -> datetime:
    return datetime.fromtimestamp(min(max(millis, 0) / 1000, 2e11), UTC)


class Window(msgspec.Struct):
    """A stream is one range of keys in one partition."""

    #: For each stream that has been read from, the last key.
    after: dict[int, bytes]
    limit: int


class Row(msgspec.Struct, Generic[T]):
    order: bytes
    stream: int
    key: bytes
    item: T


class Rows(msgspec.Struct, Generic[T]):
    rows: list[Row[T]]
    has_more: bool


class PartitionMoved(Exception):
    pass


def store_of(stores: Stores, partition: int) -> StateStore:
    if partition not in stores:
        raise PartitionMoved
    return stores[partition]


async def scan(
    stores: Stores, partition: int, start: bytes, end: bytes
) -> AsyncIterator[list[Item]]:
    """The items of a range, a few at a time."""
    while start < end and (
        items := list(islice(store_of(stores, partition).items(start, end), ITEMS_PER_TURN))
    ):
        yield items
        start = items[-1][0] + b"\0"
        await asyncio.sleep(0)


def keys_under(stores: Stores, prefix: bytes) -> Iterator[tuple[int, bytes]]:
    """Each with its partition. The caller may await between two of them."""
    end = end_of(prefix)
    for partition in list(stores):
        start = prefix
        while items := list(islice(store_of(stores, partition).items(start, end), ITEMS_PER_TURN)):
            yield from ((partition, key) for key, _ in items)
            start = items[-1][0] + b"\0"


async def page(
    stores: Stores,
    partitions: Sequence[int],
    window: Window,
    ranges: Sequence[Range],
    order_if_wanted: Callable[[StateStore, bytes, bytes], bytes | None],
    load: Callable[[StateStore, bytes, bytes], T | None],
) -> Rows[T]:
    """`load` gives an item, or None if that has gone since it was found."""
    streams = []
    for partition in partitions:
        for index, (start, end) in enumerate(ranges):
            stream, found = partition * len(ranges) + index, []
            if stream in window.after:
                start = max(start, window.after[stream] + b"\0")
            async for items in scan(stores, partition, start, end):
                store = stores[partition]
                for key, value in items:
                    if (order := order_if_wanted(store, key, value)) is not None:
                        found.append((order, stream, key, value))
                if len(found) > window.limit:
                    break
            streams.append(found)
    rows: list[Row[T]] = []
    size = 0
    for order, stream, key, value in heapq.merge(*streams):
        if len(rows) == window.limit or size >= PAGE_BYTES:
            return Rows(rows, has_more=True)
        if item := load(store_of(stores, stream // len(ranges)), key, value):
            rows.append(Row(order, stream, key, item))
            size += len(msgspec.json.encode(item))
    return Rows(rows, has_more=any(len(found) > window.limit for found in streams))


def join(parts: Sequence[Rows[T]], window: Window) -> tuple[list[T], dict[int, bytes] | None]:
    """One page from the workers' parts, and where the next one starts."""
    items: list[T] = []
    after = dict(window.after)
    # Beyond the last row of a part that has more, rows could be missing.
    last_rows = [part.rows[-1] for part in parts if part.has_more and part.rows]
    for row in heapq.merge(*(part.rows for part in parts), key=lambda row: row.order):
        if len(items) == window.limit:
            return items, after
        items.append(row.item)
        after[row.stream] = row.key
        if any(row is last for last in last_rows):
            break
    return items, after if any(part.has_more for part in parts) else None
