"""Which of a lane's records may start next, so that one key's records run in order."""

from collections import deque
from collections.abc import Iterable
from typing import Literal

from metroline.kafka.records import Record

#: Whose records never run together. With `key`, a record that has none waits for nothing.
Order = Literal["key", "partition", "none"]


class KeyQueues:
    def __init__(self, order: Order) -> None:
        self._order = order
        #: In order, and not looked at yet.
        self.fresh: deque[Record] = deque()
        #: For each key that is running or released, the records that wait behind it.
        self._behind: dict[bytes, deque[Record] | None] = {}
        self._released: deque[Record] = deque()
        self._is_running = False

    @property
    def may_have_more(self) -> bool:
        return bool(self.fresh or self._released)

    def take(self) -> Record | None:
        if self._released:
            return self._released.popleft()
        fresh, behind = self.fresh, self._behind
        if self._order != "key":
            if self._is_running or not fresh:
                return None
            self._is_running = self._order == "partition"
            return fresh.popleft()
        while fresh:
            record = fresh.popleft()
            if (key := record.key) is None:
                return record
            if key not in behind:
                behind[key] = None
                return record
            behind[key] = line = behind[key] or deque()
            line.append(record)
        return None

    def behind(self, record: Record) -> deque[Record] | None:
        """Those that wait for it. Any that are taken out are to run with it, and after it."""
        return self._behind.get(record.key)  # type: ignore[arg-type]

    def put_back(self, key: bytes, records: list[Record]) -> None:
        """Those that were taken from `behind`, and have not begun."""
        self._behind[key] = line = self._behind[key] or deque()
        line.extendleft(reversed(records))

    def done_all(self, keys: Iterable[bytes | None]) -> None:
        behind = self._behind
        for key in keys:
            if line := behind.pop(key, None):  # type: ignore[arg-type]
                self._released.append(line.popleft())
                behind[key] = line  # type: ignore[index]

    def done(self, record: Record) -> None:
        self._is_running = False
        if (key := record.key) is not None and (line := self._behind.pop(key, None)):
            self._released.append(line.popleft())
            self._behind[key] = line
