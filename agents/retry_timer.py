"""Releases the records of a retry topic when they are due.

One topic has one delay, so its records are due in order and only the first is ever waited for.
Three things break that order. Jitter does a little, so records are sorted once their plain delay
has passed. Our own retries from before the delay was shortened get the new delay.
Spring's with a longer delay keep their time, and go to the back when one of ours is behind them.
"""

import asyncio
import heapq
import logging
import math
from collections import deque
from collections.abc import AsyncIterator
from typing import NamedTuple

from metroline.config.retry import LONGEST_DELAY, retry_number
from metroline.core import clock
from metroline.core.health import Health
from metroline.delivery.attempts import HOLD_SECONDS, Attempts
from metroline.delivery.retry_now import LONGEST_SLEEP_SECONDS, RetryNow
from metroline.kafka import retry_headers
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten
from metroline.kafka.records import Outgoing, Record

log = logging.getLogger(__name__)

#: By timestamp type. A broker's clock is not the one that gave the due time.
SLACK_SECONDS = (0.1, 60.0)
#: How far to read past a retry with a longer delay.
LOOK_AHEAD_RECORDS = 1000
LOOK_AHEAD_BYTES = 16 << 20
#: How many are sorted by their jitter. Those behind can be late by as much as it adds.
SORTED_RECORDS = 5000
SORTED_BYTES = 4 << 20


def seconds_until(due: int | None, now: float) -> float:
    """A time that no policy gives counts as absent, or it would hold its partition for ever."""
    seconds = 0 if due is None else due / 1000 - now
    return seconds if seconds <= LONGEST_DELAY.total_seconds() else 0


def shortened(record: Record, due: float, delay: float) -> float:
    """When one of our own retries is due, given today's delay of its topic. In seconds."""
    by_today = record.timestamp / 1000 + delay
    return by_today if due > by_today + SLACK_SECONDS[record.timestamp_type] else due


class PendingRetry(NamedTuple):
    record: Record
    due: float
    is_ours: bool
    #: What is left of its jitter at `due`.
    jitter: float = 0.0


class RetryTimer:
    def __init__(self, lane: Lane, attempts: Attempts, retry_now: RetryNow, health: Health) -> None:
        self._retry_now = retry_now
        self._lane = lane
        self._attempts = attempts
        self._condition = health.optional().condition()
        number, delays = retry_number(attempts.settings.topic, lane.topic), attempts.policy.delays
        is_written = number is not None and number < len(delays)
        #: Nothing is promised on a topic that we no longer write to.
        self._delay = delays[number or 0].total_seconds() if is_written else math.inf
        self._waiting: deque[PendingRetry] = deque()
        self._sorted: list[tuple[float, int, Record]] = []
        self._sorted_bytes = 0
        self._has_shortened = False

    async def due(self, start: int) -> AsyncIterator[list[Record]]:
        chunks, waiting = self._lane.chunks(start), self._waiting
        coming: asyncio.Future[list[Record]] | None = None
        try:
            while True:
                if released := self._release(now := clock.time()):
                    yield released
                elif not waiting and not self._sorted:
                    self._condition.resolve()
                    self._take(await (coming or anext(chunks)))
                    coming = None
                elif waiting and self._is_in_the_way():
                    await self._go_to_the_back()
                else:
                    seconds = self._seconds_to_the_next(now)
                    if waiting and not self._looks_ahead(now):
                        await self._lane.sleep(seconds, until=self._retry_now.next())
                        continue
                    coming = coming or asyncio.ensure_future(anext(chunks))
                    if (await asyncio.wait([coming], timeout=min(seconds, 1)))[0]:
                        self._take(coming.result())
                        coming = None
        finally:
            self._condition.withdraw()
            if coming:
                coming.cancel()
                await asyncio.gather(coming, return_exceptions=True)  # The lane has ended.

    def first(self) -> tuple[float, Record] | None:
        """The record that is due next, and when."""
        firsts = [(due, record) for due, _, record in self._sorted[:1]]
        if self._waiting:
            record, due, _, jitter = self._waiting[0]
            firsts.append((due + jitter, record))
        return min(firsts, key=lambda one: one[0], default=None)

    def _release(self, now: float) -> list[Record]:
        waiting, by_time, hurried = self._waiting, self._sorted, self._retry_now.at
        released = []
        while waiting and (waiting[0].due <= now or waiting[0].record.timestamp <= hurried):
            record, due, _, jitter = waiting[0]
            if due + jitter <= now or record.timestamp <= hurried:
                released.append(record)
            elif self._can_sort_more():
                heapq.heappush(by_time, (due + jitter, record.offset, record))
                self._sorted_bytes += record.size
            else:
                break
            waiting.popleft()
        while by_time and (by_time[0][0] <= now or by_time[0][2].timestamp <= hurried):
            released.append(heapq.heappop(by_time)[2])
            self._sorted_bytes -= released[-1].size
        return released

    def _can_sort_more(self) -> bool:
        return len(self._sorted) < SORTED_RECORDS and self._sorted_bytes < SORTED_BYTES

    def _seconds_to_the_next(self, now: float) -> float:
        times = [now + LONGEST_SLEEP_SECONDS, *(one[0] for one in self._sorted[:1])]
        if self._waiting:
            _, due, _, jitter = self._waiting[0]
            times.append(due if self._can_sort_more() else due + jitter)
        return max(min(times) - now, 0.001)

    def _take(self, chunk: list[Record]) -> None:
        now = clock.time()
        for record in chunk:
            retry = retry_headers.read(self._lane.topic_partition, record)
            if retry.group not in (None, self._attempts.group):
                self._lane.finish(record.offset)
                continue
            due = written = now + seconds_until(retry.due, now)
            jitter, share = 0.0, self._attempts.policy.jitter
            if is_ours := retry_headers.is_ours(record):
                due = shortened(record, written, self._delay * (1 + share))
                jitter = max(due - record.timestamp / 1000 - self._delay, 0) if share else 0
            if due < written > now and not self._has_shortened:
                self._has_shortened = True
                text = "%s: retries that were given a longer delay now get this topic's, %g s"
                log.info(text, self._lane.topic_partition, self._delay)
            if self._lane.bookmarks.of(record):  # It had begun, if only because an operator asked.
                due, jitter = now, 0.0
            self._waiting.append(PendingRetry(record, due - jitter, is_ours, jitter))

    def _is_in_the_way(self) -> bool:
        first = self._waiting[0]
        if first.is_ours or self._delay == math.inf:
            return False
        return any(one.is_ours and one.due + SLACK_SECONDS[0] < first.due for one in self._waiting)

    def _looks_ahead(self, now: float) -> bool:
        """Only while a retry that is written now would be due before the first."""
        first = self._waiting[0]
        if first.is_ours or first.due <= now + self._delay + SLACK_SECONDS[0]:
            self._condition.resolve()
            return False
        size = sum(
            len(one.record.value or b"") + sum(len(value or b"") for _, value in one.record.headers)
            for one in self._waiting
        )
        if len(self._waiting) <= LOOK_AHEAD_RECORDS and size <= LOOK_AHEAD_BYTES:
            return True
        self._report("they are too many to move. Use Spring's delays until they have run")
        return False

    async def _go_to_the_back(self) -> None:
        record, lane = self._waiting[0].record, self._lane
        headers = list(record.headers)
        # Other groups have read the original, so the copy is marked as only for this group.
        if retry_headers.read(lane.topic_partition, record).group is None:
            headers.append((retry_headers.GROUP, self._attempts.group.encode()))
        try:
            copy = Outgoing(record.key, record.value, headers, lane.partition)
            await self._attempts.sender.send(lane.topic, copy)
        except NotWritten as refusal:
            self._report(str(refusal))
            await lane.sleep(HOLD_SECONDS)
        else:
            lane.finish(self._waiting.popleft().record.offset)
            await lane.sleep(0)

    def _report(self, why: str) -> None:
        self._condition.report(
            f"New retries of {self._attempts.flow.name} on {self._lane.topic_partition} wait "
            f"longer than {self._delay:g} s, behind Spring's with a longer delay: {why}."
        )
