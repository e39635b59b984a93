"""A table's partition with no Kafka behind it, for flow cases."""

from collections.abc import Callable, Sequence
from pathlib import Path

from metroline.kafka.records import Outgoing, Record
from metroline.tables.storage.refusals import RefusalCache
from metroline.tables.storage.state_store import Indexes, StateStore
from metroline.tables.storage.transaction import Rules, Transaction


class OfflineTask:
    def __init__(self, path: Path, rules: Callable[[Transaction], Rules], indexes: Indexes) -> None:
        self.store = StateStore(path, indexes)
        self.refusals = RefusalCache()
        self.problems: set[str] = set()
        self._rules = rules
        self.last_number = 0
        self._hints: dict[str, bytes] = {}

    def run(self, now: int, commands: Sequence[Record] = ()) -> list[tuple[str, Outgoing]]:
        """Do all that is due by `now`, apply the commands, and return what that sends."""
        sent: list[tuple[str, Outgoing]] = []
        has_more = True
        while commands or has_more:
            transaction, applied, has_more = self.prepare(now, commands)
            sent += self.commit(transaction)
            commands = commands[applied:]
        return sent

    def begin(self) -> Transaction:
        return Transaction(self.store, self.refusals, self.last_number, self._hints)

    def prepare(self, now: int, commands: Sequence[Record]) -> tuple[Transaction, int, bool]:
        """One transaction, how many commands it holds, and whether more may be due."""
        transaction = self.begin()
        rules = self._rules(transaction)
        has_more, applied = rules.tick(now), 0
        for command in commands:
            if not rules.takes_commands or (applied and transaction.is_filled()):
                break
            rules.apply(command)
            applied += 1
        rules.close()
        return transaction, applied, has_more or applied > 0

    def commit(self, transaction: Transaction) -> list[tuple[str, Outgoing]]:
        self.store.write(transaction.changes)
        self.last_number, self._hints = transaction.last_number, transaction.hints
        self.problems |= transaction.problems
        return [(topic, record) for topic, all in transaction.outputs.items() for record in all]
