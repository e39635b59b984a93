"""The letters within one transaction, with their keys and the causes' counts kept right."""

from metroline.kafka.changelog.transaction import Transaction
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.causes import cause_id, cause_of
from metroline.tables.dead_letters.commands import Add, Event, earlier_id, read_add
from metroline.tables.dead_letters.keys import Cause, State, Summary
from metroline.tables.format import moment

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

    def add(self, add: Add, stored: bytes) -> None:
        letter = add.id
        if self._transaction.get(keys.ID + letter) is not None:
            return
        earlier = self.find(earlier_id(letter))
        error = (add.error_type, add.error_message)
        cause = cause_id(add.consumer, add.error_type, cause_of(*error))
        history = [*(earlier.history if earlier else ()), add.event]
        summary = Summary(letter, add.consumer, "open", add.event.at, *error, cause, history)
        self._transaction.put(keys.BODY + summary.key[keys.PLACE], stored)
        self._store(summary)

    def change(self, summary: Summary, state: State, event: Event, queued_in: bytes = b"") -> None:
        self._unstore(summary)
        summary.state, summary.queued_in = state, queued_in
        summary.history = [*summary.history[-LONGEST_HISTORY:], event]
        self._store(summary)

    def purge(self, summary: Summary) -> None:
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
