"""A table's partition with no Kafka behind it, for flow cases."""

from collections.abc import Callable, Sequence
from pathlib import Path

from metroline.kafka.changelog.disk import Disk, Indexes
from metroline.kafka.changelog.outlets import Outlets
from metroline.kafka.changelog.transaction import Rules, Transaction
from metroline.kafka.records import Outgoing, Record


class OfflinePartition:
    def __init__(self, path: Path, rules: Callable[[Transaction], Rules], indexes: Indexes) -> None:
        self.disk = Disk(path, indexes)
        self.outlets = Outlets()
        self.problems: set[str] = set()
        self._rules = rules
        self._last_number = 0
        self._hints: dict[str, bytes] = {}

    def run(self, now: int, commands: Sequence[Record] = ()) -> list[tuple[str, Outgoing]]:
        """Do all that is due by `now`, apply the commands, and return what that sends."""
        sent: list[tuple[str, Outgoing]] = []
        waiting, has_more = list(reversed(commands)), True
        while waiting or has_more:
            transaction = Transaction(self.disk, self.outlets, self._last_number, self._hints)
            rules = self._rules(transaction)
            has_more = rules.tick(now)
            while waiting and rules.takes_commands and not transaction.is_filled():
                rules.apply(waiting.pop())
                has_more = True
            rules.close()
            self.disk.write(transaction.changes)
            self._last_number, self._hints = transaction.last_number, transaction.hints
            self.problems |= transaction.problems
            sent += [(t, record) for t, all in transaction.outputs.items() for record in all]
        return sent
