"""A cron line, as cron, Spring or Quartz writes it, and the times that it means."""

import re
from bisect import bisect_left
from calendar import monthrange
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

#: Beyond the longest gap that a line without years can have: 29 February on one weekday.
_LONGEST_GAP_YEARS = 50
_MACROS = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}
_FIELDS = (
    "five fields (minute, hour, day of month, month and day of week, as in 0 6 * * MON-FRI), "
    "six with the second before them, or seven with the year after those"
)
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_RANGE = re.compile(r"(?:\*|(\w+)(?:-(\w+))?|(?=/))(?:/([0-9]+))?")

DayRule = Callable[[date], bool]


@dataclass(frozen=True)
class _CronField:
    name: str
    least: int
    most: int
    #: Of the numbers from `least` on.
    names: tuple[str, ...] = ()

    def mistake(self, text: str) -> ValueError:
        names = f" or {self.names[0]} to {self.names[-1]}" if self.names else ""
        return ValueError(
            f"has a bad {self.name}, {text}. That field takes {self.least} to {self.most}{names}. "
            f"A line has {_FIELDS}."
        )

    def number(self, text: str) -> int:
        if text in self.names:
            return self.names.index(text) + self.least
        if not (text.isascii() and text.isdigit() and self.least <= int(text) <= self.most):
            raise self.mistake(text)
        return int(text)

    def numbers(self, text: str) -> list[int]:
        """A range can wrap around, as 22-2 and NOV-FEB do."""
        found: set[int] = set()
        for term in text.split(","):
            if not (parts := _RANGE.fullmatch(term)):
                raise self.mistake(text)
            first, last, step = parts.groups()
            start = self.number(first) if first else self.least
            stop = self.number(last) if last else start if first and not step else self.most
            size = len(self.names) or self.most - self.least + 1
            if not 0 < int(step or 1) <= size:
                raise ValueError(
                    f"has a bad {self.name}, {term}. A step counts within its field, so it is "
                    f"1 to {size}. For a longer interval, use `every`."
                )
            steps = range(start, stop + 1 + size * (stop < start), int(step or 1))
            found.update((one - self.least) % size + self.least for one in steps)
        return sorted(found)


_DAY = _CronField("day-of-month", 1, 31)
_WEEKDAY = _CronField("day-of-week", 0, 7, _WEEKDAYS)
_QUARTZ_WEEKDAY = _CronField("day-of-week for Quartz's seven fields", 1, 7, _WEEKDAYS)


@dataclass(frozen=True)
class Cron:
    #: Since midnight, in order.
    seconds: list[int]
    is_its_day: DayRule
    months: list[int]
    years: list[int] | None
    #: As in Debian's cron. Otherwise each time runs once a day, however the clocks change.
    follows_real_time: bool

    def after(self, now: datetime) -> datetime | None:
        """The first due time that is later, in UTC. `now` has the zone whose clocks count."""
        zone, start, found = now.tzinfo, now.astimezone(UTC), list[datetime]()
        # If the clocks are about to go back, times that they have shown will come again.
        back = now.replace(fold=1).astimezone(UTC) - start if self.follows_real_time else None
        for wall in self._times_from(now.replace(tzinfo=None, fold=0) - (back or timedelta())):
            first, second = (wall.replace(tzinfo=zone, fold=n).astimezone(UTC) for n in (0, 1))
            if first > second and self.follows_real_time:  # The clocks skip it.
                continue
            while first > second:
                wall = wall.replace(second=0) + timedelta(minutes=1)
                first, second = (wall.replace(tzinfo=zone, fold=n).astimezone(UTC) for n in (0, 1))
            if self.follows_real_time and second > start:
                found.append(second)
            if first > start:
                return min([first, *found])
        return min(found, default=None)

    def _times_from(self, start: datetime) -> Iterator[datetime]:
        """As a clock on the wall shows them."""
        for year in self.years or range(start.year, start.year + _LONGEST_GAP_YEARS):
            for month in self.months:
                if (year, month) < (start.year, start.month):
                    continue
                first = start.day if (year, month) == (start.year, start.month) else 1
                for day in range(first, monthrange(year, month)[1] + 1):
                    if self.is_its_day(midnight := datetime(year, month, day)):
                        passed = bisect_left(self.seconds, (start - midnight).total_seconds())
                        for index in range(passed, len(self.seconds)):
                            yield midnight + timedelta(seconds=self.seconds[index])


@lru_cache(maxsize=1000)
def read_cron(line: str) -> Cron:
    """Raises a ValueError that says what to write."""
    fields = _MACROS.get(line.strip().upper(), line).upper().split()
    if fields and fields[0].startswith("@"):
        raise ValueError(f"knows only {', '.join(_MACROS).lower()}. For an interval, use `every`.")
    if not 5 <= len(fields) <= 7:
        raise ValueError(f"must have {_FIELDS}.")
    second, minute, hour, day, month, weekday, *year = fields if fields[5:] else ["0", *fields]
    hours, minutes = (
        _CronField("hour", 0, 23).numbers(hour),
        _CronField("minute", 0, 59).numbers(minute),
    )
    seconds = _CronField("second", 0, 59).numbers(second)
    cron = Cron(
        [h * 3600 + m * 60 + s for h in hours for m in minutes for s in seconds],
        months=_CronField("month", 1, 12, _MONTHS).numbers(month),
        is_its_day=_days(day, weekday, len(fields)),
        years=None if year in ([], ["*"]) else _CronField("year", 1970, 2199).numbers(year[0]),
        follows_real_time=minute.startswith("*") or hour.startswith("*"),
    )
    # Not from now on, or a worker could not start once the line's last year is over.
    if not cron.after(datetime(1970, 1, 1, tzinfo=UTC)):
        raise ValueError("has a bad day-of-month: it is never due. Check its days and months.")
    return cron


def _days(day: str, weekday: str, fields: int) -> DayRule:
    """Five fields are cron's, seven are Quartz's, and six are Spring's or Quartz's."""
    # Quartz wants a ? for just one of the two, and has no day 0.
    may_be_quartz = (day == "?") != (weekday == "?") and not re.search(r"(^|[,-])0(?!\d)", weekday)
    day, weekday = ("*" if one == "?" else one for one in (day, weekday))
    has_numbers = weekday != "1-7" and re.search(r"(^|[,-])\d|/", weekday)
    if fields == 6 and may_be_quartz and has_numbers:
        raise ValueError(
            f"is ambiguous: in the day of week {weekday}, 1 is Monday for Spring and Sunday for "
            "Quartz. Write the days' names, as in MON-FRI, FRI#2 or FRIL."
        )
    if fields == 7 and "*" not in (day, weekday):
        raise ValueError("has both a day of month and a day of week. Quartz wants ? for one.")
    if fields == 6:  # Spring's week starts on Monday.
        weekday = re.sub(r"\*/", "1/", weekday).replace("SUN/", "7/")
    if fields > 5 and weekday == "L":
        weekday = "SAT"
    field = _QUARTZ_WEEKDAY if fields == 7 else _WEEKDAY
    of_month = [_day_of_month(term) for term in day.split(",")]
    of_week = [_day_of_week(term, field) for term in weekday.split(",")]
    either = fields == 5 and not (day.startswith("*") or weekday.startswith("*"))
    combine = any if either else all
    return lambda at: combine(any(rule(at) for rule in rules) for rules in (of_month, of_week))


def _day_of_month(term: str) -> DayRule:
    if not (parts := re.fullmatch(r"L(?:-([0-9]+))?W?|([0-9]+)W", term)):
        days = _DAY.numbers(term)
        return lambda at: at.day in days
    before_last, fixed = (_DAY.number(one) if one else 0 for one in parts.groups())

    def matches(at: date) -> bool:
        last = monthrange(at.year, at.month)[1]
        if not 1 <= (day := fixed or last - before_last) <= last:
            return False
        if term.endswith("W"):  # The nearest of Monday to Friday, within the month.
            moves = {6: 2 if day == 1 else -1, 7: -2 if day == last else 1}
            day += moves.get(at.replace(day=day).isoweekday(), 0)
        return at.day == day

    return matches


def _day_of_week(term: str, field: _CronField) -> DayRule:
    if not (parts := re.fullmatch(r"(\w+)(?:L|#([1-5]))", term)):
        days = [(number - field.least) % 7 for number in field.numbers(term)]
        return lambda at: at.isoweekday() % 7 in days
    day = (field.number(parts[1]) - field.least) % 7
    if nth := int(parts[2] or 0):
        return lambda at: at.isoweekday() % 7 == day and (at.day + 6) // 7 == nth
    return lambda at: at.isoweekday() % 7 == day and (at + timedelta(7)).month != at.month
