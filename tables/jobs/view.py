"""Jobs, as agents and the API read them."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

import msgspec

from metroline.tables import browse
from metroline.tables.browse import Shown, Stores, as_time
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import Reprocess
from metroline.tables.jobs.rules import read_reprocess
from metroline.tables.storage.state_store import StateStore, end_of


def reprocessings(stores: Iterable[StateStore]) -> list[Reprocess]:
    return [read_reprocess(stored) for store in stores for _, stored in store.head(keys.REPROCESS)]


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
    from_: str | None = msgspec.field(default=None, name="from")
    skip: bool = False


async def under_way(stores: Stores, partitions: Sequence[int]) -> list[ShownJob]:
    """A replay has a part in each partition."""
    found = []
    for number in partitions:
        for one in reprocessings([browse.store_of(stores, number)]):
            left = None if one.count is None else max(one.count - one.done, 0)
            head = (one.flow, one.by, _start_of(one.id), one.done, left, one.rate, one.as_new)
            found.append(ShownJob(one.id.hex(), "reprocess", *head))
        for key, stored in list(stores[number].under(keys.JOB)):
            id, job = key[1:], keys.read_job(stored)
            left = await _queued(stores, number, id)
            rate = 1e6 / job.interval if job.interval else None
            rest = (job.done, left, rate, job.as_new, bool(job.cancelled_by))
            shown = ShownJob(id.hex(), "replay", job.flow or None, job.by, _start_of(id), *rest)
            shown.from_, shown.skip = job.restart.at or None, job.restart.skip
            found.append(shown)
    return found


def _start_of(id: bytes) -> datetime:
    return as_time(int.from_bytes(id[:6]))


async def _queued(stores: Stores, partition: int, id: bytes) -> int:
    chunks = browse.scan(stores, partition, keys.QUEUED + id, end_of(keys.QUEUED + id))
    return sum([len(items) async for items in chunks])


async def progress_of(stores: Stores, partitions: Sequence[int], id: bytes) -> tuple[int, int]:
    """How many letters a replay has done, also in its parts that have ended, and how many are left.

    A partition's two figures are of one moment, or a letter would count as both.
    """
    done = left = 0
    for number in partitions:
        done += int.from_bytes(browse.store_of(stores, number).get(keys.REPLAYED + id) or b"")
        left += await _queued(stores, number, id)
    return done, left
