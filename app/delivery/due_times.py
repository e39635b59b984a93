"""A schedule's topic: what is written to it, and which of its records run.

Nothing keeps a worker that was frozen from writing a due time that its successor has written too.
So a record runs only if it is due later than all before it, on which every reader agrees.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from metroline.config.schedules import ScheduleSettings
from metroline.formats.documents import write_json
from metroline.kafka.records import Outgoing, Record

#: The headers of a due time, and of the time from which a rule holds. Each has a time and the rule.
DUE, BEGUN = "metroline_due", "metroline_begun"


class Stamp(NamedTuple):
    #: Milliseconds since 1970.
    time: int
    rule: str
    is_due: bool


def stamp_of(record: Record) -> Stamp | None:
    """None for a record that someone has sent to run the schedule out of turn."""
    for name, value in record.headers:
        time, _, rule = (value or b"").partition(b" ")
        if name in (DUE, BEGUN) and time.isdigit() and len(time) < 15:
            return Stamp(int(time), rule.decode(errors="replace"), name == DUE)
    return None


def due_record(name: str, settings: ScheduleSettings, time: int) -> Outgoing:
    """With one key for all, a run waits for the one before it."""
    value = write_json({"schedule": name, "due": settings.local(time).isoformat()})
    return Outgoing(name.encode(), value, [(DUE, f"{time} {settings.rule}".encode())], 0, time)


def begun_record(settings: ScheduleSettings, time: int) -> Outgoing:
    return Outgoing(None, None, [(BEGUN, f"{time} {settings.rule}".encode())], 0, time)


class DueTimeFilter:
    """It is given the topic's records in order."""

    def __init__(self, earlier: Iterable[Record] = ()) -> None:
        stamps = filter(None, map(stamp_of, earlier))
        self._latest = max((stamp.time for stamp in stamps if stamp.is_due), default=0)

    def passed(self, record: Record) -> Record | None:
        """As the flow is to get it, if at all."""
        if not (stamp := stamp_of(record)):
            return record
        if not stamp.is_due or stamp.time <= self._latest:
            return None
        self._latest = stamp.time
        return record._replace(headers=(), timestamp=stamp.time, timestamp_type=0)


def due_between(settings: ScheduleSettings, after: int, until: int) -> Iterator[int]:
    while (after := settings.due_after(after)) <= until:
        yield after


def owed(settings: ScheduleSettings, last: int, now: int, joined: int, grace: int) -> Iterator[int]:
    """The due times after the `last` that was written.

    Of those that were missed it gives only the last, unless the schedule has `missed: all`. None is
    missed while a worker that had `joined` only waited for a dead one's partition, which takes no
    longer than `grace`.
    """
    if settings.missed == "all":
        return due_between(settings, last, now)
    start = min(max(last, joined), max(last, now))
    if settings.due_after(start) < now - grace:
        start = now
    times = [missed] if (missed := settings.last_due(last, start)) else []
    return chain(times, due_between(settings, start, now))
