"""The runs of one flow that are due on one partition. Those that are not stay on the disk alone."""

import asyncio
from collections.abc import AsyncIterator, Callable
from itertools import count

from metroline.kafka.lane import CHUNK_BYTES, Lane
from metroline.kafka.records import Record
from metroline.tables.format import moment
from metroline.tables.runs import keys
from metroline.tables.runs.records import read_run
from metroline.tables.storage.state_store import StateStore, end_of

CHUNK_RUNS = 256
#: What a running run costs in memory besides what is stored of it. Its gate counts both.
RUNNING_BYTES = 12 << 10
#: A long sleep is taken in parts, since the system's clock can be set meanwhile.
LOOK_SECONDS = 3600.0


class DueRuns:
    """Either those that have not waited yet, in order, or the others, by their time.

    Each kind has a lane of its own, so that a backlog of starts never stands before an answer.
    """

    def __init__(
        self,
        lane: Lane,
        store: StateStore,
        prefix: bytes,
        active: set[bytes],
        now: Callable[[], int],
    ) -> None:
        self.lane = lane
        self._store = store
        self._prefix, self._is_timed = prefix, prefix.startswith(keys.TIMER)
        self._active = active
        self._now = now
        #: No entry before this is left to take, so a look need not step over the deleted ones.
        self._floor = prefix
        self._offsets = count()
        self._changed: asyncio.Future[None] | None = None

    def note(self, entry: bytes) -> None:
        """This entry of the index has been committed, or its run is no longer active."""
        self._floor = min(self._floor, entry)
        if self._changed and not self._changed.done():
            self._changed.set_result(None)

    async def chunks(self) -> AsyncIterator[list[Record]]:
        """Each record's value is a run's id."""
        while True:
            records, next_due = self._take()
            if records:
                yield records
                continue
            self._changed = changed = asyncio.get_running_loop().create_future()
            if next_due is None:
                await self.lane.wait(changed)
            else:
                seconds = (next_due - self._now()) / 1000
                await self.lane.sleep(min(seconds, LOOK_SECONDS), until=changed)

    def _take(self) -> tuple[list[Record], int | None]:
        """With the time at which the next is due, if any is."""
        records: list[Record] = []
        start, now, room = len(self._prefix), moment(self._now()), CHUNK_BYTES
        for entry, id in self._store.items(self._floor, end_of(self._prefix)):
            self._floor = entry
            if self._is_timed and (due := entry[start : start + len(now)]) > now:
                return records, int.from_bytes(due)
            if len(records) == CHUNK_RUNS or room <= 0:
                break
            self._floor = entry + b"\0"
            if id not in self._active:
                self._active.add(id)
                run = None if self._is_timed else read_run(self._store.get(keys.RUN + id))
                key = run.order_key if run else None
                kinds = (keys.MESSAGE,) if run else (keys.MESSAGE, keys.JOURNAL, keys.ANSWER)
                size = sum([len(self._store.get(kind + id) or b"") for kind in kinds])
                room -= size
                records.append(Record(key, id, (), next(self._offsets), size=size + RUNNING_BYTES))
        return records, None
