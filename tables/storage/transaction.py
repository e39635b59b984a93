"""What one batch of commands changes and emits. Dropping it undoes everything."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Protocol

from metroline.kafka.records import Outgoing, Record
from metroline.tables.storage.refusals import RefusalCache, WriteRefusal
from metroline.tables.storage.state_store import Item, StateStore, end_of

#: The rules block the event loop, and their work stays in memory until it is committed.
MOST_RECORDS = 6000
MOST_BYTES = 4 << 20
LISTING_AFTER_SEEKS = (64, 512)
#: So many are listed in the time of one seek.
KEYS_PER_SEEK = 16


class Transaction:
    def __init__(
        self, store: StateStore, refusals: RefusalCache, last_number: int, hints: dict[str, bytes]
    ) -> None:
        self.store = store
        self.last_number = last_number
        #: Handed on to the next transaction, but never stored.
        self.hints = dict(hints)
        self.changes: dict[bytes, bytes | None] = {}
        self.outputs: dict[str, list[Outgoing]] = defaultdict(list)
        #: For the log, once this is committed.
        self.problems: set[str] = set()
        self.once_committed: list[Callable[[], None]] = []
        self.refusal: Callable[[str, Outgoing], WriteRefusal | None] = refusals.refusal
        self._records = 0
        self._bytes = 0
        self._most_bytes = MOST_BYTES * refusals.size_factor
        #: For each queue, the keys that have been appended to it here.
        self._appended: dict[bytes, deque[bytes]] = {}
        self._new_keys: set[bytes] = set()
        #: For each queue, where to go on in the disk. None if nothing is left there.
        self._resume: dict[bytes, bytes | None] = {}
        #: By the first byte of the queues.
        self._seeks: dict[bytes, int] = defaultdict(int)
        self._on_disk: dict[bytes, set[bytes]] = {}

    def is_filled(self, share: float = 1.0) -> bool:
        return self._records >= MOST_RECORDS * share or self._bytes >= self._most_bytes * share

    def next_number(self) -> int:
        """Orders a partition's keys by arrival. Offsets cannot: a new topic repeats them."""
        self.last_number += 1
        return self.last_number

    def refusal_of_all(self, topic: str) -> WriteRefusal | None:
        refusal = self.refusal(topic, Outgoing(b"", b""))
        return None if refusal is None or refusal.of_the_record else refusal

    def emit(self, topic: str, record: Outgoing) -> None:
        """Ask `refusal` first, or a record that its topic refuses holds up the partition."""
        self.outputs[topic].append(record)
        self._records += 1
        self._bytes += len(record.key or b"") + len(record.value or b"")
        for name, value in record.headers:
            self._bytes += len(name) + len(value or b"")

    def get(self, key: bytes) -> bytes | None:
        return self.changes[key] if key in self.changes else self.store.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        self.changes[key] = value
        self._records += 1
        self._bytes += len(value)

    def delete(self, key: bytes) -> None:
        if key in self._new_keys:
            self._new_keys.remove(key)
            del self.changes[key]
        else:
            self.changes[key] = None
            self._records += 1

    def append(self, queue: bytes, key: bytes, value: bytes) -> None:
        """Put a new key at the end of a queue, which is all the keys with one prefix."""
        self.put(key, value)
        self._new_keys.add(key)
        if queue in self._appended:
            self._appended[queue].append(key)
        else:
            self._appended[queue] = deque([key])

    def queue(self, queue: bytes, start: bytes = b"") -> Iterator[Item]:
        """Its items in order, from `start`. Do not append to it or scan it again meanwhile."""
        changes = self.changes
        # Resuming keeps many takes from one long queue linear.
        if self._may_be_on_disk(queue) and (resume := self._resume.get(queue, queue)) is not None:
            at_front = start <= resume
            for item in self.store.items(max(start, resume), end_of(queue)):
                if item[0] not in changes:
                    if at_front:
                        at_front, self._resume[queue] = False, item[0]
                    yield item
            if at_front:
                self._resume[queue] = None
        if keys := self._appended.get(queue):
            while keys and keys[0] not in changes:
                keys.popleft()
            for key in keys:
                if key >= start and (value := changes.get(key)) is not None:
                    yield key, value

    def _may_be_on_disk(self, queue: bytes) -> bool:
        """Most seeks find nothing. After many, one pass over the keys is cheaper, if they are few.

        All queues that start with one byte have one length.
        """
        if (queues := self._on_disk.get(kind := queue[:1])) is not None:
            return queue in queues
        self._seeks[kind] += 1
        if (seeks := self._seeks[kind]) in LISTING_AFTER_SEEKS:
            most, items = KEYS_PER_SEEK * seeks, self.store.items(kind, end_of(kind), False)
            if len(found := [key[: len(queue)] for key, _ in islice(items, most)]) < most:
                self._on_disk[kind] = set(found)
        return True


class Rules(Protocol):
    """Made anew for each transaction. That can be dropped, so they must touch nothing else."""

    @property
    def takes_commands(self) -> bool:
        """False while it has to catch up on work of its own."""

    def tick(self, now: int) -> bool:
        """Comes first, with a time by which every command has been applied. True: more is due."""

    def apply(self, command: Record) -> None: ...
    def close(self) -> None: ...
