"""What Metro's commands do."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from metroline.config.metro import Line
from metroline.formats.documents import is_json
from metroline.kafka.records import Record
from metroline.tables.format import Unreadable, moment, number
from metroline.tables.metro import keys, results
from metroline.tables.metro.answers import MOST_ANSWER_BYTES, answer_to
from metroline.tables.metro.commands import (
    Asker,
    Exit,
    Get,
    Merge,
    Put,
    Wait,
    Withdraw,
    read_asker,
    read_command,
    read_put,
)
from metroline.tables.metro.drains import MOST_DRAINS, Drains
from metroline.tables.metro.lines import Lines
from metroline.tables.metro.results import DONE
from metroline.tables.metro.shortfalls import Shortfalls
from metroline.tables.metro.timers import end_partial_merges, run_timers
from metroline.tables.storage.refusals import WriteRefusal
from metroline.tables.storage.state_store import Item
from metroline.tables.storage.transaction import Transaction
from metroline.tables.unreadable import keep_unreadable

MOST_MERGED_BYTES = 16 << 20
MOST_MERGED_PARTS = 100_000
#: A get with `all` takes this many at once, and the rest as a drain.
MOST_AT_ONCE = 500


class MetroRules:
    def __init__(
        self,
        lines: Mapping[str, Line],
        timers_from: float,
        transaction: Transaction,
        lines_in: Callable[[Transaction], Lines] = Lines,
    ) -> None:
        """Nothing expires, stops waiting or is forgotten before the time is `timers_from`."""
        self._settings = lines
        self._timers_from = timers_from
        self._transaction = transaction
        self._lines = lines_in(transaction)
        self._drains = Drains(self._lines)
        self._operations: set[bytes] = set()
        self._remember_until = 0
        #: For the slots at which a merge has found too little, at most how much is there.
        self._part_counts: dict[bytes, int] = {}
        #: And for what time. For a message that was sent earlier, fewer parts have expired.
        self._counted_at: dict[bytes, int] = {}
        #: The time of a tick whose timers had more to do than fitted.
        self._behind_at: int | None = None
        self._part_bytes: dict[bytes, int] = {}
        self._shortfalls = Shortfalls(transaction.hints)

    @property
    def takes_commands(self) -> bool:
        return len(self._drains.under_way) < MOST_DRAINS

    def tick(self, now: int) -> bool:
        self._lines.now = now
        has_more = now >= self._timers_from and run_timers(self._lines, now, self._merge_the_rest)
        self._behind_at = now if has_more else None
        has_more |= self._drains.advance()
        return has_more | self._drains.exit_by_the_clock(self._settings, now)

    def apply(self, record: Record) -> None:
        stored, now = record.value or b"", record.timestamp
        try:
            command = read_command(stored)
        except Unreadable as error:
            keep_unreadable(self._transaction, "Metro", record, error)
            return
        operation = command.operation
        if operation in self._operations:
            return
        if self._transaction.store.get(keys.OPERATION + operation) is not None:
            return
        self._operations.add(operation)
        self._remember_until = max(self._remember_until, now + command.window)
        if self._behind_at is not None and self._lines.tally(command.line).waiting:
            until = min(now, self._behind_at)
            end_partial_merges(self._lines, command.slot, until, self._merge_the_rest)
        if isinstance(command, Put):
            self._put(command, stored, now)
        elif isinstance(command, Exit):
            self._lines.now = now
            self._exit(command)
        elif isinstance(command, Withdraw):
            self._withdraw(command)
        else:
            self._ask(command, stored, now)

    def close(self) -> None:
        self._lines.close()
        if self._operations:
            serial = number(self._transaction.next_number())
            key = keys.OPERATIONS + moment(self._remember_until) + serial
            self._transaction.put(key, b"".join(self._operations))

    def _put(self, put: Put, stored: bytes, now: int) -> None:
        lines, slot, at = self._lines, put.slot, min(put.sent_at, now)
        due = now + put.ttl if put.ttl else None
        serial = self._transaction.next_number()
        lines.add(keys.entry(keys.PARKED + slot, serial, now, due, put.line), put, stored)
        if slot in self._part_counts:
            self._part_counts[slot] += 1
            self._part_bytes[slot] += len(stored)
        if not lines.tally(put.line).waiting or self._shortfalls.outlasts(slot, len(stored), at):
            return
        turned_away, unserved, has_a_wait = [], [], False
        for key, waiting in lines.current(keys.WAITING + slot, at):
            asker = read_asker(waiting)
            outcome = self._serve(asker, slot, at)
            if outcome == DONE:
                lines.remove(key, asker)
                break
            if outcome != results.NOT_FOUND:
                turned_away.append((key, asker, waiting, asker.failure, outcome))
            elif isinstance(asker, Merge):  # A get has just been given a part, or turned away.
                unserved.append((asker.expect, asker.expect * len(asker.demarcator)))
            has_a_wait |= isinstance(asker, Wait)
        else:
            # A drain that stops gives its parts back, and a wait may need fewer than any merge.
            if unserved and not (self._drains.under_way or has_a_wait):
                needs, frames = zip(*unserved, strict=True)
                room = MOST_MERGED_BYTES - self._part_bytes[slot] - max(frames)
                self._shortfalls.note(slot, min(needs) - self._part_counts[slot], room, at)
        for arguments in turned_away:
            lines.turn_away(*arguments)

    def _ask(self, asker: Asker, stored: bytes, now: int) -> None:
        slot = asker.slot
        self._shortfalls.forget(slot)
        is_last_call = isinstance(asker, Merge) and asker.partial and not asker.wait
        outcome = self._serve(asker, slot, min(asker.sent_at, now), is_last_call)
        if outcome != DONE:
            serial = self._transaction.next_number()
            key = keys.entry(keys.WAITING + slot, serial, now, now + asker.wait, asker.line)
            self._lines.add(key, asker, stored)
            if outcome != results.NOT_FOUND or not asker.wait:
                self._lines.turn_away(key, asker, stored, asker.failure, outcome)

    def _exit(self, exit: Exit) -> None:
        counted_as = exit.operation if exit.is_counted else b""
        if exit.only:
            self._drains.release(exit.line, exit.only, exit.to, counted_as)
        elif self._lines.tally(exit.line).parked:
            slot = None if exit.correlation is None else exit.slot
            self._drains.begin_exit(exit.line, slot, exit.to, exit.before, counted_as)

    def _withdraw(self, withdraw: Withdraw) -> None:
        for key, stored in self._transaction.queue(keys.WAITING + withdraw.slot):
            if withdraw.wait in stored and (asker := read_asker(stored)).operation == withdraw.wait:
                self._lines.remove(key, asker)
                return

    def _merge_the_rest(self, merge: Merge, at: int) -> str:
        return self._serve(merge, merge.slot, at, takes_any=True)

    def _serve(self, asker: Asker, slot: bytes, at: int, takes_any: bool = False) -> str:
        """Return DONE, or the reason why nothing was taken."""
        least = asker.expect if isinstance(asker, Merge) and not takes_any else 0
        is_counted = slot in self._part_counts and self._counted_at[slot] <= at
        if is_counted and self._part_counts[slot] < least:
            return results.NOT_FOUND
        parts: Iterator[Item] = iter(())
        if self._lines.tally(asker.line).parked:
            queue, start = keys.PARKED + slot, b""
            if self._drains.under_way:
                start = queue + number(self._drains.first_unclaimed(asker.line, slot))
            parts = self._lines.current(queue, at, start)
        if isinstance(asker, Merge):
            return self._merge(asker, parts, at, least)
        if isinstance(asker, Wait):
            return self._answer(asker, parts)
        return self._get(asker, parts, at)

    def _answer(self, wait: Wait, parts: Iterator[Item]) -> str:
        found, size = {}, 0
        for key, stored in islice(parts, wait.expect):
            found[key] = stored
            if (size := size + len(stored)) > MOST_ANSWER_BYTES:
                return results.TOO_LARGE
        if len(found) < wait.expect:
            return results.NOT_FOUND
        if refusal := self._lines.send(wait.line, wait.to, answer_to(wait, [*found.values()])):
            return _reason(refusal)
        for key, stored in found.items():
            self._lines.remove(key, read_put(stored))
        return DONE

    def _get(self, get: Get, parts: Iterator[Item], at: int) -> str:
        outcome = results.NOT_FOUND
        for count, (key, stored) in enumerate(parts):
            if outcome == DONE and (count >= MOST_AT_ONCE or self._transaction.is_filled()):
                self._drains.begin_get(get, int.from_bytes(key[keys.NUMBER]), at)
                break
            if count >= MOST_AT_ONCE:  # All were refused, so the asker must hear of it.
                break
            part = read_put(stored)
            if refusal := self._lines.send(get.line, get.to, results.taken(part, get)):
                outcome = DONE if outcome == DONE else _reason(refusal)
            else:
                self._lines.remove(key, part)
                outcome = DONE
            if not get.all or (refusal and not refusal.of_the_record):
                break
        return outcome

    def _merge(self, merge: Merge, parts: Iterator[Item], at: int, least: int) -> str:
        found, size = {}, 0
        for key, stored in parts:
            found[key] = stored
            size += len(stored) + len(merge.demarcator)
            if size > MOST_MERGED_BYTES or len(found) > MOST_MERGED_PARTS:
                limits = f"{MOST_MERGED_BYTES >> 20} MB or {MOST_MERGED_PARTS:,} parts"
                text = f"A merge on the line {merge.line} has more than {limits}. They stay parked."
                self._transaction.problems.add(text)
                return results.TOO_LARGE
        if len(found) < least:
            self._part_bytes[merge.slot] = size - len(found) * len(merge.demarcator)
            self._part_counts[merge.slot], self._counted_at[merge.slot] = len(found), at
            return results.NOT_FOUND
        taken = list(map(read_put, found.values()))
        for place, part in enumerate(taken if merge.only_json else (), 1):
            if part.value is not None and not is_json(part.value):
                text = f"A merge on the line {merge.line} has a part that is not JSON."
                self._transaction.problems.add(f"{text} Its parts stay parked.")
                merge.bad_part = place
                return results.UNDELIVERABLE
        if refusal := self._lines.send(merge.line, merge.to, results.merged(merge, taken)):
            return _reason(refusal)
        for key, part in zip(found, taken, strict=True):
            self._lines.remove(key, part)
        return DONE


def _reason(refusal: WriteRefusal) -> str:
    return results.TOO_LARGE if refusal.too_large else results.UNDELIVERABLE
