"""How commands change jobs and the audit log."""

from itertools import islice

from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import Audit, JobProgress, Reprocess
from metroline.tables.format import Reader
from metroline.tables.storage.state_store import end_of
from metroline.tables.storage.transaction import Transaction

KEEP_AUDIT_MS = 400 * 86_400_000

read_reprocess = Reader[Reprocess](Reprocess).read


def start(transaction: Transaction, job: Reprocess) -> None:
    if not job.is_done and transaction.get(keys.REPROCESS + job.id) is None:
        transaction.put(keys.REPROCESS + job.id, job.encode())


def advance(transaction: Transaction, progress: JobProgress) -> None:
    """A former owner's report can arrive late, so progress never moves backwards."""
    key = keys.REPROCESS + progress.id
    if stored := transaction.get(key):
        job = read_reprocess(stored)
        job.done = max(job.done, progress.done)
        for number, (start, stop) in job.ranges.items():
            job.ranges[number] = (max(start, progress.offsets.get(number, 0)), stop)
        transaction.delete(key) if job.is_done else transaction.put(key, job.encode())


def cancel(transaction: Transaction, id: bytes, by: str) -> None:
    if transaction.get(keys.REPROCESS + id):
        transaction.delete(keys.REPROCESS + id)
    elif stored := transaction.get(keys.JOB + id):
        job = keys.read_job(stored)
        job.cancelled_by = by
        transaction.put(keys.JOB + id, job.encode())


def audit(transaction: Transaction, entry: Audit) -> None:
    transaction.put(keys.AUDIT + keys.age(entry.at) + entry.id, entry.encode())
    old = transaction.store.items(
        keys.AUDIT + keys.age(entry.at - KEEP_AUDIT_MS), end_of(keys.AUDIT)
    )
    for key, _ in list(islice(old, 10)):
        transaction.delete(key)
