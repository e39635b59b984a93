"""Releases the records of a retry topic when they are due.

One topic has one delay, so its records are due in order and only the first is ever waited for.
"""

import time
from collections.abc import AsyncIterator

from metroline.config.retry import LONGEST_DELAY
from metroline.kafka import retry_headers
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record

#: The wall clock can be set, and a sleep would not notice.
LONGEST_SLEEP_SECONDS = 10.0


def seconds_until(due: int | None, now: float) -> float:
    """A time that no policy gives counts as absent, or it would hold its partition for ever."""
    seconds = 0 if due is None else due / 1000 - now
    return seconds if seconds <= LONGEST_DELAY.total_seconds() else 0


async def when_due(lane: Lane, group: str) -> AsyncIterator[list[Record]]:
    async for chunk in lane.chunks():
        released: list[Record] = []
        for record in chunk:
            retry = retry_headers.read(lane.place, record)
            if retry.group not in (None, group):
                lane.finish(record.offset)
                continue
            while (seconds := seconds_until(retry.due, time.time())) > 0:
                if released:
                    yield released
                    released = []
                else:
                    await lane.sleep(min(max(seconds, 0.001), LONGEST_SLEEP_SECONDS))
            released.append(record)
        if released:
            yield released
