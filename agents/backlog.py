"""Which of a lane's records may start next, so that one key's records run in order."""

from collections import deque
from collections.abc import Callable, Hashable

from metroline.kafka.records import Record

#: Records with the same key never run together. None waits for nothing.
KeyOf = Callable[[Record], Hashable | None]


class Backlog:
    def __init__(self, key_of: KeyOf, most_held: int) -> None:
        """At most `most_held` records are overtaken, since a stop has to catch up on them."""
        self._key_of = key_of
        self._most_held = most_held
        #: Not looked at yet. Each chunk is reversed.
        self.chunks: deque[list[Record]] = deque()
        #: For each key that is running or released, the records that are held behind it.
        self._behind: dict[Hashable, deque[Record] | None] = {}
        self._held = 0
        self._released: deque[Record] = deque()
        self._furthest = -1

    def add(self, chunk: list[Record]) -> None:
        self.chunks.append(chunk[::-1])

    def take(self) -> Record | None:
        if self._released:
            record = self._released.popleft()
            self._furthest = max(self._furthest, record.offset)
            return record
        chunks, behind = self.chunks, self._behind
        while chunks and self._held < self._most_held:
            record = chunks[0].pop()
            if not chunks[0]:
                chunks.popleft()
            key = self._key_of(record)
            if key not in behind:
                if key is not None:
                    behind[key] = None
                self._furthest = record.offset
                return record
            behind[key] = line = behind[key] or deque()
            line.append(record)
            self._held += 1
        return None

    @property
    def has_overtaken(self) -> bool:
        return any(record.offset < self._furthest for record in self._released)

    def take_overtaken(self) -> Record | None:
        """At a stop, only what lets the commit pass the records that have already run."""
        while self._released:
            if (record := self._released.popleft()).offset < self._furthest:
                return record
        return None

    def done(self, record: Record) -> None:
        key = self._key_of(record)
        if key is not None and (line := self._behind.pop(key)):
            self._released.append(line.popleft())
            self._behind[key] = line
            self._held -= 1
