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
            id, job, queue = key[1:], keys.read_job(stored), keys.QUEUED + key[1:]
            left = sum([len(i) async for i in browse.scan(stores, number, queue, end_of(queue))])
            rate = 1e6 / job.interval if job.interval else None
            rest = (job.done, left, rate, job.as_new, bool(job.cancelled_by))
            shown = ShownJob(id.hex(), "replay", job.flow or None, job.by, _start_of(id), *rest)
            shown.from_, shown.skip = job.restart.at or None, job.restart.skip
            found.append(shown)
    return found


def _start_of(id: bytes) -> datetime:
    return as_time(int.from_bytes(id[:6]))


def replayed_by(stores: Stores, partitions: Sequence[int], id: bytes) -> int:
    """Also by the parts of that job that have ended."""
    counts = (browse.store_of(stores, number).get(keys.REPLAYED + id) for number in partitions)
    return sum(int.from_bytes(count) for count in counts if count)
