"""The keys of one partition that a failed message holds, and the messages behind each.

Changes gather in memory, are committed to `<topic>-held` together, and only then reach the disk.

    q NAME          Queue. NAME is the digest of the message key, in 16 bytes
    e NAME SERIAL   HeldRecord
    p NAME          how far the queue's head has come in its flow
    n               HeldCount
    t DUE NAME      on disk only, like the next
    o OFFSET NAME   by the source offset of the queue's head
"""

from collections.abc import Container, Iterator
from hashlib import blake2b
from itertools import islice
from typing import Protocol

from metroline.kafka.fetching import OVERHEAD_BYTES
from metroline.kafka.records import Record
from metroline.tables.format import (
    Reader,
    Stored,
    StoredHeaders,
    load_headers,
    moment,
    number,
    store_headers,
)
from metroline.tables.storage.state_store import Changes, Indexes, Item, end_of

QUEUE, ENTRY, TALLY, BY_DUE, BY_OFFSET = b"q", b"e", b"n", b"t", b"o"
PROGRESS = b"p"
NAME_BYTES = 16
#: Every key on the topic starts with this, and then with the digest of its group.
MARK = b"\xc1MH"
#: Of one transaction, roughly. Each partition can have one under way, and gather the next.
MOST_CHANGES = 500
MOST_BYTES = 1 << 20


class HeldRecord(Stored):
    key: bytes | None
    value: bytes | None
    headers: StoredHeaders
    offset: int
    timestamp: int
    timestamp_type: int


class Queue(Stored):
    """One key's messages have the serials from `first` up to `next`. The first is its head."""

    first: int = 0
    next: int = 0
    #: The next five describe the head. Times are milliseconds since 1970.
    offset: int = 0
    attempt: int = 1
    due: int = 0
    failed_at: int = 0
    #: Its type and its text.
    error: tuple[str, str] | None = None
    #: How far the source has been taken in, so that what Kafka delivers again is held once.
    topic_id: str = ""
    last_offset: int = -1
    newest: int = -1
    #: Of the head. It has a key of its own, since a queue is written again for each new message.
    has_progress: bool = False

    def __len__(self) -> int:
        return self.next - self.first


class HeldCount(Stored):
    group: str
    keys: int = 0
    messages: int = 0


read_entry, read_queue = Reader[HeldRecord](HeldRecord).read, Reader[Queue](Queue).read
read_tally = Reader[HeldCount](HeldCount).read


def name_of(key: bytes | None) -> bytes:
    return blake2b(key or b"", digest_size=NAME_BYTES).digest()


def namespace_of(group: str) -> bytes:
    return MARK + blake2b(group.encode(), digest_size=8).digest()


def _indexes(key: bytes, value: bytes) -> tuple[Item, ...]:
    if key[:1] != QUEUE or not value:
        return ()
    queue, name = read_queue(value), key[1:]
    return (BY_DUE + moment(queue.due) + name, b""), (BY_OFFSET + number(queue.offset) + name, b"")


INDEXES = Indexes(_indexes, by_value=QUEUE, changing=QUEUE)


class Readable(Protocol):
    """What held keys read of a state store."""

    def get(self, key: bytes) -> bytes | None: ...
    def head(self, prefix: bytes) -> Iterator[Item]: ...
    def items(self, start: bytes, end: bytes) -> Iterator[Item]: ...


def holds_messages(store: Readable) -> bool:
    return (stored := store.get(TALLY)) is not None and read_tally(stored).messages > 0


class HeldKeys:
    """Reads see all changes, whether or not they have been confirmed."""

    def __init__(self, store: Readable, group: str, topic_id: str) -> None:
        self.tally = read_tally(stored) if (stored := store.get(TALLY)) else HeldCount(group)
        #: False only if no key is held, and the changelog knows that too.
        self.may_hold = self.tally.keys > 0
        #: How many transactions have been started, and how many confirmed.
        self.taken = self.confirmed = 0
        self._store = store
        self._topic_id = topic_id
        self._queues: dict[bytes, Queue | None] = {}
        self._entries: dict[bytes, bytes | None] = {}
        self._bytes = 0
        #: The changes of the transaction that is under way.
        self._sent_queues: dict[bytes, Queue | None] = {}
        self._sent_entries: dict[bytes, bytes | None] = {}

    # Reading.

    def queue(self, name: bytes) -> Queue | None:
        if name in self._queues:
            return self._queues[name]
        if name in self._sent_queues:
            return self._sent_queues[name]
        return read_queue(stored) if (stored := self._store.get(QUEUE + name)) else None

    def is_unconfirmed(self, name: bytes) -> bool:
        return name in self._queues or name in self._sent_queues

    def records(self, name: bytes, queue: Queue) -> Iterator[Record]:
        """From the head on, as they came from the source."""
        for serial in range(queue.first, queue.next):
            stored = self._entry(ENTRY + name + number(serial))
            entry = read_entry(stored)
            content = (entry.key, entry.value, load_headers(entry.headers))
            size = len(stored or b"") + OVERHEAD_BYTES * (1 + len(entry.headers))
            yield Record(*content, entry.offset, entry.timestamp, entry.timestamp_type, size)

    def progress(self, name: bytes, queue: Queue) -> bytes | None:
        return self._entry(PROGRESS + name) if queue.has_progress else None

    def _entry(self, key: bytes) -> bytes | None:
        return self._entries.get(key) or self._sent_entries.get(key) or self._store.get(key)

    def due(self, now: int, busy: Container[bytes], most: int) -> tuple[list[bytes], int | None]:
        """The names that are due, and when to look again unless a transaction ends before."""
        names: list[bytes] = []
        for index, _ in self._store.head(BY_DUE):
            due, name = int.from_bytes(index[1:-NAME_BYTES]), index[-NAME_BYTES:]
            if due > now or len(names) == most:
                return names, due
            if name not in busy and (queue := self.queue(name)) and queue.due <= now:
                names.append(name)
        return names, None

    def by_offset(self, start: int, most: int) -> list[tuple[int, bytes]]:
        """The heads of the queues from this source offset on, with their names."""
        changed = self._sent_queues | self._queues
        items = self._store.items(BY_OFFSET + number(start), end_of(BY_OFFSET))
        stored = ((int.from_bytes(key[1:-NAME_BYTES]), key[-NAME_BYTES:]) for key, _ in items)
        heads = list(islice((head for head in stored if head[1] not in changed), most))
        heads += [
            (one.offset, name) for name, one in changed.items() if one and one.offset >= start
        ]
        return sorted(heads)[:most]

    # Changing.

    def add(self, name: bytes, queue: Queue | None, record: Record) -> Queue | None:
        """Put it at the end, or begin a queue. None if the key has had this record already."""
        if queue is None:
            queue = Queue(offset=record.offset)
            self.tally.keys += 1
            self.may_hold = True
        # A new topic, or a log that was cut short, gives old offsets to new records.
        elif (
            record.offset <= queue.last_offset
            and record.timestamp <= queue.newest
            and queue.topic_id == self._topic_id
        ):
            return None
        key, value, headers, *place, _ = record
        stored = HeldRecord(key, value, store_headers(headers), *place).encode()
        self._entries[ENTRY + name + number(queue.next)] = stored
        self._bytes += len(stored)
        queue.next += 1
        queue.topic_id, queue.last_offset = self._topic_id, record.offset
        queue.newest = max(queue.newest, record.timestamp)
        self.tally.messages += 1
        self._queues[name] = queue
        return queue

    def go_on(self, name: bytes, queue: Queue, progress: bytes | None, attempt: int) -> None:
        """Where the head's next attempt begins, and its number."""
        if progress != self.progress(name, queue):
            self._entries[PROGRESS + name] = progress
            self._bytes += len(progress or b"")
        queue.has_progress, queue.attempt = bool(progress), attempt
        self._queues[name] = queue

    def fail(self, name: bytes, queue: Queue, error: tuple[str, str], now: int, due: int) -> None:
        queue.error, queue.failed_at = error, now
        self._bytes += len(error[1])
        self.set_due(name, queue, due)

    def set_due(self, name: bytes, queue: Queue, due: int) -> None:
        queue.due = due
        self._queues[name] = queue

    def pop(self, name: bytes, queue: Queue, now: int) -> None:
        """The head has ended, and the next is due."""
        self._entries[ENTRY + name + number(queue.first)] = None
        if queue.has_progress:
            self._entries[PROGRESS + name], queue.has_progress = None, False
        queue.first += 1
        self.tally.messages -= 1
        if queue:
            queue.offset = next(self.records(name, queue)).offset
            queue.attempt, queue.failed_at, queue.error = 1, 0, None
            self.set_due(name, queue, now)
        else:
            self._queues[name] = None
            self.tally.keys -= 1

    # Committing.

    @property
    def has_changes(self) -> bool:
        return bool(self._queues)

    @property
    def has_room(self) -> bool:
        return len(self._queues) + len(self._entries) < MOST_CHANGES and self._bytes < MOST_BYTES

    def take_changes(self) -> Changes:
        """Call `confirm` once they are on the disk."""
        self._sent_queues, self._sent_entries = self._queues, self._entries
        self._queues, self._entries, self._bytes = {}, {}, 0
        self.taken += 1
        queues = {QUEUE + n: one.encode() if one else None for n, one in self._sent_queues.items()}
        return {**queues, **self._sent_entries, TALLY: self.tally.encode()}

    def confirm(self) -> None:
        self._sent_queues, self._sent_entries = {}, {}
        self.confirmed = self.taken
        self.may_hold = bool(self.tally.keys or self._queues)
