"""The letters within one transaction, with their keys and the causes' counts kept right."""

from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.causes import cause_id, cause_of
from metroline.tables.dead_letters.commands import (
    Add,
    Event,
    LetterContent,
    Settle,
    read_add,
    read_settle,
)
from metroline.tables.dead_letters.keys import Cause, State, Summary
from metroline.tables.dead_letters.summaries import Preview, preview_of
from metroline.tables.format import moment
from metroline.tables.storage.transaction import Transaction

KEEP_RESOLVED_MS = 30 * 86_400_000
LONGEST_HISTORY = 100


class Letters:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    def find(self, letter: bytes | None) -> Summary | None:
        key = letter and self._transaction.get(keys.ID + letter)
        return keys.read_summary(self._transaction.get(key)) if key else None

    def body(self, summary: Summary) -> Add:
        return read_add(self._transaction.get(keys.BODY + summary.key[keys.PLACE]))

    def head(self, summary: Summary) -> Preview:
        place = summary.key[keys.PLACE]
        new = self._transaction.changes.get(keys.BODY + place)
        return Preview.of(read_add(new)) if new else preview_of(self._transaction.store, place)

    def add(self, add: Add, stored: bytes) -> None:
        """A message that has failed is open afterwards, unless this failure was known."""
        replays = add.origin.replays
        if not (known := self._of_its_group(add, replays)):
            usual, spare = add.ids(replays)
            earlier = self._of_its_group(add, replays - 1) if replays else None
            self._open(spare if self.find(usual) else usual, add, stored, earlier)
        elif not self._is_known(add, known):
            later = self._of_its_group(add, replays + 1)
            if known.state == "open" or (later and later.state == "open"):
                self.change(known, known.state, add.event, known.queued_in)
            else:
                self.purge(known)
                self._open(known.id, add, stored, known)

    def _of_its_group(self, add: Add, replays: int) -> Summary | None:
        """After names were swapped, one message can fail in two groups under one name."""
        found = filter(None, map(self.find, add.ids(replays)))
        return next((one for one in found if self.head(one).add.group == add.group), None)

    def _is_known(self, add: Add, known: Summary) -> bool:
        event = add.event
        if any(step.at == event.at and step.action == event.action for step in known.history):
            return True
        if event.action == "skipped" or (add.origin.replays and not add.run):
            return False
        if add.location == self.head(known).add.location and add.content:
            return True  # A record with no timestamp gets another time whenever it is read.
        # A first delivery that was repeated, and failed before the operator came, is dealt with.
        return known.state != "open" and event.at <= known.changed_at

    def _open(self, letter: bytes, add: Add, stored: bytes, earlier: Summary | None) -> None:
        error = (add.error_type, add.error_message)
        cause = cause_id(add.consumer, add.error_type, cause_of(*error))
        history = [*(earlier.history[-LONGEST_HISTORY:] if earlier else ()), add.event]
        summary = Summary(letter, add.consumer, "open", add.event.at, *error, cause, history)
        self._transaction.put(keys.BODY + summary.key[keys.PLACE], stored)
        self._store(summary)
        if add.run and (early := self._transaction.get(keys.SETTLED + letter)):
            self._transaction.delete(keys.SETTLED + letter)
            self.settle(read_settle(early))

    def settle(self, settle: Settle) -> None:
        """Whatever an operator has done to the letter meanwhile, this is what its run has done."""
        letter, event = settle.letter, settle.event
        summary, is_cancelled = self.find(letter), event.action == "discarded"
        if is_cancelled or not summary:
            self._transaction.put(keys.SETTLED + letter, settle.encode())
            expiry = keys.SETTLED_EXPIRY + moment(event.at + KEEP_RESOLVED_MS) + letter
            self._transaction.put(expiry, b"")
        if summary and (is_cancelled or summary.state != "replayed"):
            self.change(summary, "discarded" if is_cancelled else "replayed", event)

    def is_final(self, letter: bytes) -> bool:
        """Its run was cancelled, so it cannot be reopened."""
        return self._transaction.get(keys.SETTLED + letter) is not None

    def change(self, summary: Summary, state: State, event: Event, queued_in: bytes = b"") -> None:
        self._unstore(summary)
        summary.state, summary.queued_in = state, queued_in
        summary.history = [*summary.history[-LONGEST_HISTORY:], event]
        self._store(summary)

    def keep_edit(self, summary: Summary, edit: LetterContent | None) -> None:
        if edit:
            self._transaction.put(keys.EDIT + summary.id, edit.encode())
        elif self._transaction.get(keys.EDIT + summary.id):
            self._transaction.delete(keys.EDIT + summary.id)

    def purge(self, summary: Summary) -> None:
        self.keep_edit(summary, None)
        if self.is_final(summary.id):
            self._transaction.delete(keys.SETTLED + summary.id)
        self._unstore(summary)
        self._transaction.delete(keys.BODY + summary.key[keys.PLACE])
        self._transaction.delete(keys.ID + summary.id)

    def _store(self, summary: Summary) -> None:
        self._transaction.put(summary.key, summary.encode())
        self._transaction.put(keys.ID + summary.id, summary.key)
        if summary.state == "open":
            self._count(summary, 1)
        else:
            self._transaction.put(_purge_key(summary), b"")

    def _unstore(self, summary: Summary) -> None:
        self._transaction.delete(summary.key)
        if summary.state == "open":
            self._count(summary, -1)
        else:
            self._transaction.delete(_purge_key(summary))

    def _count(self, summary: Summary, change: int) -> None:
        key = keys.CAUSE + summary.cause
        if stored := self._transaction.get(key):
            cause = keys.read_cause(stored)
        else:
            text = cause_of(summary.error_type, summary.error_message)
            cause = Cause(summary.consumer, summary.error_type, text)
        cause.count += change
        cause.last_failed_at = max(cause.last_failed_at, summary.failed_at)
        self._transaction.changes[key] = cause.encode() if cause.count else None


def _purge_key(summary: Summary) -> bytes:
    return keys.PURGE + moment(summary.history[-1].at + KEEP_RESOLVED_MS) + summary.id
