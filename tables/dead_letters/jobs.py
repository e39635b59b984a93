"""Reprocessing that is under way, and the audit log. They share the dead letters' table."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Literal

from metroline.tables import browse
from metroline.tables.browse import Disks, Rows, Shown, Window, as_time
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import Audit, Progress, Reprocess
from metroline.tables.format import Reader
from metroline.tables.storage.state_store import StateStore, end_of
from metroline.tables.storage.transaction import Transaction

KEEP_AUDIT_MS = 400 * 86_400_000

_read_reprocess = Reader[Reprocess](Reprocess).read
_read_audit = Reader[Audit](Audit).read


def start(transaction: Transaction, job: Reprocess) -> None:
    if not job.is_done and transaction.get(keys.REPROCESS + job.id) is None:
        transaction.put(keys.REPROCESS + job.id, job.encode())


def advance(transaction: Transaction, progress: Progress) -> None:
    """An earlier owner's word can come late, so nothing goes back."""
    key = keys.REPROCESS + progress.id
    if stored := transaction.get(key):
        job = _read_reprocess(stored)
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


def reprocessings(stores: Iterable[StateStore]) -> list[Reprocess]:
    return [_read_reprocess(stored) for store in stores for _, stored in store.head(keys.REPROCESS)]


class ShownJob(Shown):
    """`rate` is the most messages a second, if one was set. `left` is null if it is not known.

    A replay of several flows' letters has no `flow`.
    """

    id: str
    kind: Literal["replay", "reprocess"]
    flow: str | None
    by: str
    since: datetime
    done: int
    left: int | None
    rate: float | None
    as_new: bool
    cancelled: bool = False


async def under_way(stores: Disks, partitions: Sequence[int]) -> list[ShownJob]:
    """A replay has a part in each partition."""
    found = []
    for number in partitions:
        for one in reprocessings([browse.disk_of(stores, number)]):
            left = None if one.count is None else max(one.count - one.done, 0)
            head = (one.flow, one.by, _start_of(one.id), one.done, left, one.rate, one.as_new)
            found.append(ShownJob(one.id.hex(), "reprocess", *head))
        for key, stored in list(stores[number].under(keys.JOB)):
            id, job, queue = key[1:], keys.read_job(stored), keys.QUEUED + key[1:]
            left = sum([len(i) async for i in browse.scan(stores, number, queue, end_of(queue))])
            rate = 1e6 / job.interval if job.interval else None
            rest = (job.done, left, rate, job.as_new, bool(job.cancelled_by))
            found.append(
                ShownJob(id.hex(), "replay", job.flow or None, job.by, _start_of(id), *rest)
            )
    return found


def _start_of(id: bytes) -> datetime:
    return as_time(int.from_bytes(id[:6]))


class Entry(Shown):
    at: datetime
    by: str
    action: str
    #: The flow or the line, if the action is about one.
    subject: str | None
    what: str
    note: str | None


async def entries(stores: Disks, partitions: Sequence[int], window: Window) -> Rows[Entry]:
    """Newest first."""

    def load(_store: StateStore, _key: bytes, stored: bytes) -> Entry:
        one = _read_audit(stored)
        texts = (one.action, one.subject or None, one.what, one.note or None)
        return Entry(as_time(one.at), one.by, *texts)

    whole = [(keys.AUDIT, end_of(keys.AUDIT))]
    return await browse.page(stores, partitions, window, whole, lambda _, key, __: key, load)
