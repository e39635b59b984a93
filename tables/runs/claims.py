"""Makes records with one `message-id` one run, whatever their keys.

A run is on the partition of its key, since runs of one key start in order. So it first claims its
id on the partition of that id, where only the first to ask gets it.
"""

from collections.abc import Iterator

from metroline.tables.runs import keys
from metroline.tables.runs.commands import Claim, ClaimResult, Release
from metroline.tables.storage.transaction import Transaction


def apply(command: Claim | Release, transaction: Transaction) -> Iterator[ClaimResult]:
    key = keys.CLAIM + command.run
    holder = transaction.get(key)
    if isinstance(command, Claim):
        if holder is None:
            transaction.put(key, command.claimant)
        yield ClaimResult(command.claimant, holder in (None, command.claimant))
    elif holder == command.claimant:
        transaction.delete(key)
