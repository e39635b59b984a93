"""A schedule is a consumer of a topic of its own. Whoever has its one partition winds the clock."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from itertools import islice

from msgspec.structs import replace

from metroline.agents.consumer import Consumer
from metroline.config.values import MILLISECOND
from metroline.delivery.attempts import Attempts
from metroline.delivery.due_times import (
    DueTimeFilter,
    begun_record,
    due_between,
    due_record,
    owed,
    stamp_of,
)
from metroline.gate.inlet import Chunk
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.producer import NotWritten
from metroline.kafka.reader import read_range
from metroline.kafka.records import Outgoing, Record

log = logging.getLogger(__name__)

#: Far more than can follow the latest due time: repeats, and runs out of turn.
LOOK_BACK_RECORDS = 1000
#: The system's clock can be set meanwhile.
LOOK_SECONDS = 1.0
#: For a hand-over, beyond the timeouts that it may have to sit out.
SLACK_MS = 30_000
#: Of the times that were left out. Counting more would hold up the event loop.
MOST_COUNTED = 1000


class Schedule(Consumer):
    def __init__(self, attempts: Attempts, connections: Mapping[str, Connection]) -> None:
        super().__init__(attempts, connections)
        self.times = self._config.schedules[self.flow.name]
        hand_over = self.connection.broker.session_timeout + self._config.drain_timeout
        self._grace = hand_over // MILLISECOND + SLACK_MS
        self._due_filters: dict[Lane, DueTimeFilter] = {}

    @property
    def next_due(self) -> int:
        return self.times.due_after(self._now())

    def source_filter(self) -> Callable[[Record], Record | None]:
        return DueTimeFilter().passed

    def _now(self) -> int:
        return int(self.attempts.clock() * 1000)

    async def consume(self, chunks: AsyncIterator[Chunk]) -> None:
        """Runs each due time once."""
        await super().consume(self._sifted(chunks))

    async def _sifted(self, chunks: AsyncIterator[Chunk]) -> AsyncIterator[Chunk]:
        async for feed, records in chunks:
            lane, kept = feed.lane, []
            due_filter = self._due_filters.get(lane) or DueTimeFilter()
            for record in records:
                if passed := due_filter.passed(record):
                    kept.append(passed)
                    sensors = lane.on_finish.get(record.offset)
                    lane.on_finish[record.offset] = partial(_finished, lane, sensors)
                else:
                    lane.finish(record.offset)
            if kept:
                yield Chunk(feed, kept)

    async def serve(self, lane: Lane) -> None:
        admin, start = self.connection.topics.reachable_admin(), lane.start.offset
        end = await lane.unless_closed(admin.offset(lane.topic_partition, "latest"))
        earlier = await lane.unless_closed(self._before(lane, min(start, end)))
        latest = earlier if start >= end else await lane.unless_closed(self._before(lane, end))
        self._due_filters[lane] = DueTimeFilter(earlier)
        winding = asyncio.create_task(self._wind(lane, latest))
        winding.add_done_callback(lambda _: lane.stop_intake())
        try:
            await super().serve(lane)
        except LaneClosed:
            if winding.done():
                winding.result()  # It may be why the lane has closed.
            raise
        finally:
            del self._due_filters[lane]
            winding.cancel()
            await asyncio.gather(winding, return_exceptions=True)

    async def _before(self, lane: Lane, stop: int) -> list[Record]:
        admin = self.connection.topics.reachable_admin()
        first = await admin.offset(lane.topic_partition, "earliest")
        chunks = read_range(admin, lane.topic_partition, max(first, stop - LOOK_BACK_RECORDS), stop)
        return [record._replace(value=None) async for chunk in chunks for record in chunk]

    async def _wind(self, lane: Lane, latest: list[Record]) -> None:
        """Write each due time when it has come, until the lane closes."""
        times, name = self.times, self.flow.name
        group = await self.connection.group(self.attempts.group)
        joined = int((group.joined_at or self.attempts.clock()) * 1000)
        stamps = [stamp for record in latest if (stamp := stamp_of(record))]
        stamp = max(reversed(stamps), key=lambda one: one.time, default=None)
        last = stamp.time if stamp else 0
        if not stamp or stamp.rule != times.rule:  # It has missed nothing before it existed.
            if stamp:
                text = "%s had the times %s until %s. Any that it has missed since then do not run."
                log.warning(text, name, stamp.rule, times.local(last).isoformat())
            last = max(last, joined, self._now() - self._grace)
            await self._write(lane, begun_record(times, last))
        if last > self._now() + SLACK_MS:
            text = "%s has run for %s already, and waits until then. Is a worker's clock wrong?"
            log.warning(text, name, times.local(last).isoformat())
        while True:
            due = times.due_after(last)
            while (left := due - self._now()) > 0:
                await lane.sleep(min(left / 1000, LOOK_SECONDS))
            for time in owed(times, last, self._now(), joined, self._grace):
                if time > due:
                    self._report_skipped(last, time)
                await self._write(lane, due_record(name, times, time))
                last, due = time, times.due_after(time)

    def _report_skipped(self, after: int, before: int) -> None:
        times = self.times
        skipped = list(islice(due_between(times, after, before - 1), MOST_COUNTED + 1))
        self.last_skipped = latest = times.last_due(after, before - 1) or skipped[-1]
        log.warning(
            "%s has missed its times from %s to %s (%s in all). They do not run, and it goes on "
            "with %s. To run each missed time, give it `missed: all`.",
            self.flow.name,
            times.local(skipped[0]).isoformat(),
            times.local(latest).isoformat(),
            f"over {MOST_COUNTED:,}" if len(skipped) > MOST_COUNTED else len(skipped),
            times.local(before).isoformat(),
        )

    async def _write(self, lane: Lane, record: Outgoing) -> None:
        with self.connection.health.condition() as condition:
            while True:
                try:
                    await self.attempts.sender.send(lane.topic, record)
                except NotWritten as refusal:
                    if record.timestamp:  # A topic can refuse old ones. The header has the time.
                        record = replace(record, timestamp=0)
                        continue
                    condition.report(f"The schedule {self.flow.name} is held up: {refusal}.")
                    await lane.sleep(LOOK_SECONDS)
                else:
                    condition.resolve()
                    return


def _finished(lane: Lane, tell_the_sensors: Callable[[], None] | None) -> None:
    """Until the commit, a crash would repeat the run."""
    lane.commit_soon()
    if tell_the_sensors:
        tell_the_sensors()
