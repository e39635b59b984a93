"""What is parked and what waits, within one transaction, with each line's tally kept right."""

from collections.abc import Iterator

from metroline.kafka.records import Outgoing
from metroline.tables.format import Reader, Stored, moment
from metroline.tables.metro import departures, keys, results
from metroline.tables.metro.commands import Carrier, Merge, Put
from metroline.tables.storage.refusals import WriteRefusal
from metroline.tables.storage.state_store import Item, end_of
from metroline.tables.storage.transaction import Transaction

#: The share of a transaction that is not left to its commands.
SHARE = 0.5
MOST_REFUSED_BYTES = 1 << 20


class Tally(Stored):
    parked: int = 0
    #: Of the parked keys and values.
    bytes: int = 0
    waiting: int = 0
    #: Those of both that are due but cannot be delivered.
    stuck: int = 0


read_tally = Reader[Tally](Tally).read


class Lines:
    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        #: The time of the tick or the command that is being applied.
        self.now = 0
        #: Finding that a record is too large takes time, but fills no transaction.
        self.refused_bytes = 0
        self._tallies: dict[str, Tally] = {}

    def sweep(self, prefix: bytes, most: int) -> Iterator[bytes]:
        """The keys in an index. Each sweep goes on where the last one ran out of room."""
        transaction, name, self.refused_bytes = self.transaction, prefix.hex(), 0
        resume, store = transaction.hints.pop(name, None), transaction.store
        items = store.items(resume, end_of(prefix)) if resume else store.head(prefix)
        for count, (place, key) in enumerate(items):
            if (
                count == most
                or transaction.is_filled(SHARE)
                or self.refused_bytes > MOST_REFUSED_BYTES
            ):
                transaction.hints[name] = place
                return
            yield key

    def tally(self, line: str) -> Tally:
        if line not in self._tallies:
            stored = self.transaction.get(keys.TALLY + line.encode())
            self._tallies[line] = read_tally(stored) if stored else Tally()
        return self._tallies[line]

    def add(self, key: bytes, message: Carrier, stored: bytes) -> None:
        self.transaction.append(key[keys.QUEUE], key, stored)
        self._count(key, message, 1)

    def remove(self, key: bytes, message: Carrier) -> None:
        self.transaction.delete(key)
        self._count(key, message, -1)

    def _count(self, key: bytes, message: Carrier, change: int) -> None:
        tally = self.tally(message.line)
        if isinstance(message, Put):
            tally.parked += change
            tally.bytes += change * message.size
        else:
            tally.waiting += change
        if key[keys.STUCK_AT]:
            tally.stuck += change

    def current(self, queue: bytes, at: int, start: bytes = b"") -> Iterator[Item]:
        """Those of a queue whose time has not run out. The others are left to the timers."""
        now = moment(at)
        for item in self.transaction.queue(queue, start):
            if keys.is_current(item[0], now):
                yield item

    def send(self, line: str, topic: str, record: Outgoing) -> WriteRefusal | None:
        if refusal := self.transaction.refusal(topic, record):
            text = f"Metro cannot send a message of the line {line} to {topic}: {refusal.cause}."
            self.transaction.problems.add(f"{text} Nothing is lost.")
            self.refused_bytes += len(record.value or b"")
        else:
            self.transaction.emit(topic, record)
        return refusal

    def turn_away(
        self, key: bytes, message: Carrier, stored: bytes, topic: str, reason: str
    ) -> bool:
        """Send an entry to its `expired` or `failure` topic, or keep it until that is possible."""
        if not self.send(message.line, topic, results.turned_away(message, reason)):
            self.remove(key, message)
            if isinstance(message, Put):
                departures.note(self.transaction, key, message, topic, self.now)
            return True
        if not key[keys.STUCK_AT]:
            self.remove(key, message)
            if isinstance(message, Merge) and message.bad_part:
                stored = message.encode()
            self.add(keys.as_stuck(key, results.REASONS.index(reason)), message, stored)
        return False

    def close(self) -> None:
        for line, tally in self._tallies.items():
            key, stored = keys.TALLY + line.encode(), tally.encode() if tally != Tally() else None
            if stored != self.transaction.get(key):
                self.transaction.changes[key] = stored
