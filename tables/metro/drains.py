"""Taking more messages than one transaction holds: an exit, or a get with `all`.

A drain claims its messages at once, so that no later get sees them, and then moves them in chunks.
While its topic takes nothing it is stopped and claims none, as that may last for ever. It goes on
with those that are left.
"""

from collections.abc import Iterator, Mapping

from metroline.config.metro import Line
from metroline.config.values import MILLISECOND
from metroline.tables.format import Reader, Stored, moment, number
from metroline.tables.metro import departures, keys, results
from metroline.tables.metro.commands import Get, read_put
from metroline.tables.metro.lines import SHARE, Lines

#: Every other command of the partition waits for a chunk's transaction.
CHUNK = 300
#: With this many under way, commands wait.
MOST_DRAINS = 100
#: With more than this many stopped, the oldest are given up.
MOST_STOPPED = 100


class Drain(Stored):
    line: str
    #: None for the whole line.
    slot: bytes | None
    to: str
    #: The numbers of the messages that it has yet to look at.
    start: int
    stop: int
    asker: Get | None = None
    #: The asker takes nothing that had expired by then.
    asked_at: int = 0
    #: An operator is told that it was refused, so it must not go on later.
    ends_if_stopped: bool = False
    #: The operation of an operator's exit, under which what it sends is counted.
    counted_as: bytes = b""


read_drain = Reader[Drain](Drain).read


class Drains:
    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._transaction = transaction = lines.transaction
        self.under_way: dict[bytes, Drain] = {}
        self._stopped: dict[bytes, Drain] = {}
        for key, value in transaction.store.head(keys.DRAIN):
            self._file(key, read_drain(value))

    def _file(self, key: bytes, drain: Drain) -> None:
        is_stopped = self._transaction.refusal_of_all(drain.to)
        (self._stopped if is_stopped else self.under_way)[key] = drain

    def first_unclaimed(self, line: str, slot: bytes) -> int:
        mine = (d for d in self.under_way.values() if d.line == line and d.slot in (None, slot))
        return max((drain.stop for drain in mine), default=0)

    def begin_exit(
        self, line: str, slot: bytes | None, to: str, before: int = 0, counted_as: bytes = b""
    ) -> None:
        serial = self._transaction.next_number()
        drain = Drain(
            line, slot, to, 0, min(before or serial, serial), None, 0, bool(before), counted_as
        )
        key = keys.DRAIN + number(serial)
        on_line = {k: d for k, d in (self.under_way | self._stopped).items() if d.line == line}
        if on_line and not before:  # The same exit again only extends one that has not started.
            last = on_line[max(on_line)]
            if (last.slot, last.to, last.start, last.asker) == (slot, to, 0, None):
                key = max(on_line)
        self._begin(key, drain)

    def release(self, line: str, place: bytes, to: str, counted_as: bytes = b"") -> None:
        """One message, unless a drain has claimed it."""
        for key, _ in list(self._transaction.store.under(keys.PARKED + place))[:1]:
            unclaimed = self.first_unclaimed(line, key[keys.QUEUE][1:])
            if key[keys.LINE] == line.encode() and int.from_bytes(key[keys.NUMBER]) >= unclaimed:
                self._move(key, to, None, counted_as)

    def begin_get(self, get: Get, start: int, at: int) -> None:
        stop = self._transaction.next_number()
        drain = Drain(get.line, get.slot, get.to, start, stop, get, at)
        self._begin(keys.DRAIN + number(stop), drain)

    def _begin(self, key: bytes, drain: Drain) -> None:
        self._file(key, drain)
        self._transaction.put(key, drain.encode())

    def advance(self) -> bool:
        """Before the commands, since it relies on the indexes. Return whether more is left."""
        self._review_the_stopped()
        busy_lines = set()
        for key, drain in list(self.under_way.items()):
            if drain.line in busy_lines or self._transaction.is_filled(SHARE):
                busy_lines.add(drain.line)
            elif self._move_a_chunk(drain):
                del self.under_way[key]
                self._transaction.delete(key)
            else:
                busy_lines.add(drain.line)
                self._transaction.put(key, drain.encode())
        return bool(self.under_way)

    def _review_the_stopped(self) -> None:
        room, problems = MOST_STOPPED, self._transaction.problems
        for key, drain in reversed(list(self._stopped.items())):
            refusal = self._transaction.refusal_of_all(drain.to)
            if refusal and not drain.ends_if_stopped and next(self._claimed(drain), None):
                kind = "A get" if drain.asker else "An exit"
                text = (
                    f"{kind} from the line {drain.line} to {drain.to} has stopped: {refusal.cause}."
                )
                if room:
                    room -= 1
                    problems.add(f"{text} It goes on when the topic takes messages.")
                    continue
                limit = f"{MOST_STOPPED} later ones have stopped too"
                problems.add(f"{text} It is given up, as {limit}. Its messages stay parked.")
            del self._stopped[key]
            self._transaction.delete(key)

    def _move_a_chunk(self, drain: Drain) -> bool:
        """Return whether the drain has ended. A message that its topic refuses stays parked."""
        asked_at = moment(drain.asked_at)
        for count, key in enumerate(self._claimed(drain)):
            if count == CHUNK or self._transaction.is_filled(SHARE):
                return False
            drain.start = int.from_bytes(key[keys.NUMBER]) + 1
            if not drain.asker or keys.is_current(key, asked_at):
                self._move(key, drain.to, drain.asker, drain.counted_as)
        return True

    def _claimed(self, drain: Drain) -> Iterator[bytes]:
        store = self._transaction.store
        prefix = keys.PARKED + drain.slot if drain.slot else keys.by_age(keys.PARKED, drain.line)
        items = store.items(prefix + number(drain.start), prefix + number(drain.stop))
        return (key if drain.slot else value for key, value in items)

    def _move(self, key: bytes, to: str, asker: Get | None, counted_as: bytes = b"") -> bool:
        """Return False if the topic takes nothing."""
        if (stored := self._transaction.get(key)) is None:
            return True
        part = read_put(stored)
        if refusal := self._lines.send(part.line, to, results.taken(part, asker)):
            return refusal.of_the_record
        self._lines.remove(key, part)
        if not asker:
            departures.note(self._transaction, key, part, to, self._lines.now)
        if counted_as:
            departures.count_sent(self._transaction, counted_as, 1)
        return True

    def exit_by_the_clock(self, lines: Mapping[str, Line], now: int) -> bool:
        """At each multiple of `every`, all that was parked before it leaves."""
        has_more, busy_lines = False, {drain.line for drain in self.under_way.values()}
        for name, line in lines.items():
            if line.exit and name not in busy_lines:
                boundary = moment(now - now % (line.exit.every // MILLISECOND or 1))
                has_more |= self._exit_before(name, line.exit.to, boundary)
        return has_more

    def _exit_before(self, line: str, to: str, boundary: bytes) -> bool:
        """Return whether any left, and so more may follow."""
        tally = self._lines.tally(line)
        before = tally.parked
        for key in self._lines.sweep(keys.by_age(keys.PARKED, line), CHUNK) if before else ():
            if key[keys.SINCE] >= boundary or not self._move(key, to, None):
                break
        return tally.parked < before
