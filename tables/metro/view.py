"""What operators see of Metro."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Literal

import msgspec

from metroline.core import clock
from metroline.tables import browse
from metroline.tables.browse import Bytes, Header, Rows, Shown, Stores, Window, as_time
from metroline.tables.format import moment
from metroline.tables.matching import holds
from metroline.tables.metro import keys, results
from metroline.tables.metro.commands import (
    Asker,
    Merge,
    Put,
    Wait,
    partition_of,
    read_asker,
    read_put,
    slot_of,
)
from metroline.tables.metro.lines import read_tally
from metroline.tables.storage.state_store import StateStore, end_of

Kind = Literal["parked", "get", "merge", "run"]
#: Of one correlation, a Faust table gives the oldest so many.
MOST_READ = 1000
_KINDS: dict[type, Kind] = {Put: "parked", Merge: "merge", Wait: "run"}
_ENDS = {
    results.NOT_FOUND: "Its wait has ended",
    results.TOO_LARGE: "Its result is too large",
    results.UNDELIVERABLE: "Its result cannot be delivered",
    results.EXPIRED: "It has expired",
}


class LineSize(msgspec.Struct):
    parked: int = 0
    bytes: int = 0
    waiting: int = 0
    stuck: int = 0
    #: When the oldest was parked, in milliseconds since 1970.
    oldest: int | None = None

    def __add__(self, other: "LineSize") -> "LineSize":
        times = [time for time in (self.oldest, other.oldest) if time is not None]
        return LineSize(
            self.parked + other.parked,
            self.bytes + other.bytes,
            self.waiting + other.waiting,
            self.stuck + other.stuck,
            min(times, default=None),
        )


class Entry(Shown):
    """A parked message, or a get or merge that waits. If `cut`, only its start is shown.

    A get or merge sends `to` a topic. A merge `has` so many of the parts that it `expects`.
    So does a `run` at its `wait-for`. `reason` says why one is stuck.
    """

    kind: Kind
    correlation: str | None
    since: datetime
    #: When it expires, or stops waiting.
    until: datetime | None
    stuck: bool
    key: Bytes | None
    value: Bytes | None
    headers: list[Header]
    cut: bool = False
    id: str | None = None
    to: str | None = None
    has: int | None = None
    expects: int | None = None
    reason: str | None = None
    run: str | None = None


#: What a search may look in, of an entry whose line has a mask.
Masked = Callable[[Entry], list[bytes]]


class Choice(msgspec.Struct):
    line: str
    correlation: str | None = None
    kind: Literal["parked", "waiting", "stuck"] | None = None
    #: In the correlation, the key or the value.
    text: bytes | None = None


def sizes(stores: Sequence[StateStore]) -> dict[str, LineSize]:
    """Reads one record and seeks once for each line, however much is parked."""
    found: dict[str, LineSize] = {}
    for store in stores:
        for key, stored in store.under(keys.TALLY):
            line, tally = key[1:].decode(), read_tally(stored)
            first = next(store.head(keys.by_age(keys.PARKED, line)), None) if tally.parked else None
            oldest = int.from_bytes(first[1][keys.SINCE]) if first else None
            size = LineSize(tally.parked, tally.bytes, tally.waiting, tally.stuck, oldest)
            found[line] = found.get(line, LineSize()) + size
    return found


async def count(stores: Stores, partitions: Sequence[int], line: str, correlation: str) -> int:
    queue = keys.PARKED + slot_of(line, correlation)
    scans = (browse.scan(stores, partition, queue, end_of(queue)) for partition in partitions)
    return sum([len(items) for scan in scans async for items in scan])


async def entries(
    stores: Stores,
    partitions: Sequence[int],
    window: Window,
    choice: Choice,
    causes: Mapping[str, str],
    masked: Masked | None = None,
) -> Rows[Entry]:
    """Oldest first. `causes` are why topics have last refused a record."""
    line, correlation = choice.line, choice.correlation
    only = {"parked": [keys.PARKED], "waiting": [keys.WAITING]}
    kinds = only.get(choice.kind or "", [keys.PARKED, keys.WAITING])
    if correlation is not None:
        prefixes = [kind + slot_of(line, correlation) for kind in kinds]
    else:
        prefixes = [keys.STUCK] if choice.kind == "stuck" else [keys.by_age(k, line) for k in kinds]

    def own_key(key: bytes, value: bytes) -> bytes:
        return value if correlation is None else key

    rows = await browse.page(
        stores,
        partitions,
        window,
        [(prefix, end_of(prefix)) for prefix in prefixes],
        lambda store, key, value: _order_if_wanted(choice, masked, store, own_key(key, value)),
        lambda store, key, value: _load(store, own_key(key, value), causes),
    )
    await _count_parts(stores, [(row.stream // len(prefixes), row.item) for row in rows.rows])
    return rows


async def whole_entry(
    stores: Stores, partition: int, line: str, id: bytes, causes: Mapping[str, str]
) -> Entry | None:
    store = browse.store_of(stores, partition)
    found = [key for kind in (keys.PARKED, keys.WAITING) for key, _ in store.under(kind + id)]
    for key in found:
        if key[keys.LINE] == line.encode() and (entry := _load(store, key, causes, is_whole=True)):
            await _count_parts(stores, [(partition, entry)])
            return entry
    return None


def _order_if_wanted(
    choice: Choice, masked: Masked | None, store: StateStore, key: bytes
) -> bytes | None:
    is_left_out = choice.kind == "stuck" and not key[keys.STUCK_AT]
    if is_left_out or key[keys.LINE] != choice.line.encode():
        return None
    if choice.text:
        if not (message := _message(store, key)):
            return None
        parts = ((message.correlation or "").encode(), message.key, message.value)
        if not any(holds(part, choice.text) for part in parts if part):
            return None
        entry = masked and _load(store, key, is_whole=True)
        if masked and entry and not any(holds(part, choice.text) for part in masked(entry)):
            return None
    return key[keys.SINCE]


async def _count_parts(stores: Stores, found: Sequence[tuple[int, Entry]]) -> None:
    counts: dict[bytes, int] = {}
    now = moment(clock.time_ns() // 1_000_000)
    for partition, entry in found:
        if entry.expects is not None and entry.id:
            queue = (keys.PARKED + bytes.fromhex(entry.id))[keys.QUEUE]
            if queue not in counts:
                scan = browse.scan(stores, partition, queue, end_of(queue))
                current = [sum(keys.is_current(k, now) for k, _ in items) async for items in scan]
                counts[queue] = sum(current)
            entry.has = counts[queue]


def under(line: str, stores: Stores, partitions: int, correlation: str) -> list[Entry]:
    slot = slot_of(line, correlation)
    store = browse.store_of(stores, partition_of(slot, partitions))
    items = (item for kind in (keys.PARKED, keys.WAITING) for item in store.under(kind + slot))
    return [entry for key, _ in islice(items, MOST_READ) if (entry := _load(store, key))]


def correlations(line: str, stores: Stores) -> Iterator[str]:
    seen = set()
    for kind, read in ((keys.PARKED, read_put), (keys.WAITING, read_asker)):
        for partition, key in browse.keys_under(stores, kind):
            is_new = key[keys.LINE] == line.encode() and (slot := key[keys.QUEUE][1:]) not in seen
            if is_new and (stored := browse.store_of(stores, partition).get(key)):
                seen.add(slot)
                yield read(stored).correlation or ""


def _message(store: StateStore, key: bytes) -> Put | Asker | None:
    if (stored := store.get(key)) is None:
        return None
    return read_put(stored) if key.startswith(keys.PARKED) else read_asker(stored)


def _why_stuck(key: bytes, message: Put | Asker, causes: Mapping[str, str]) -> str:
    end = _ENDS[results.REASONS[key[keys.STUCK_AT] - 1]]
    if isinstance(message, Merge) and message.bad_part:
        end = f"Its part {message.bad_part} is not JSON"
    topic = message.expired if isinstance(message, Put) else message.failure
    return f"{end}, and {topic} refuses it{f': {causes[topic]}' if topic in causes else ''}."


def _load(
    store: StateStore, key: bytes, causes: Mapping[str, str] = {}, is_whole: bool = False
) -> Entry | None:
    if not (message := _message(store, key)):
        return None
    content, correlation = (message.key, message.value, message.headers), message.correlation
    its_key, value, headers, is_cut = (*content, False)
    if not is_whole:
        its_key, value, headers, is_cut = browse.cut(*content, browse.LISTED_BYTES)
        correlation = correlation and correlation[: browse.LISTED_BYTES]
    return Entry(
        _KINDS.get(type(message), "get"),
        correlation,
        as_time(int.from_bytes(key[keys.SINCE])),
        None if key[keys.DUE] == keys.NEVER else as_time(int.from_bytes(key[keys.DUE])),
        bool(key[keys.STUCK_AT]),
        Bytes.of(its_key),
        Bytes.of(value),
        Header.list_of(headers),
        is_cut or correlation != message.correlation,
        key[1 : keys.NUMBER.stop].hex(),
        None if isinstance(message, Put | Wait) else message.to,
        expects=message.expect if isinstance(message, Merge | Wait) else None,
        run=message.run.hex() if isinstance(message, Wait) else None,
        reason=_why_stuck(key, message, causes) if key[keys.STUCK_AT] else None,
    )
