"""Filters for times. A time is a number of milliseconds since 1970, as `timestamp` is."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from time import strptime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from metroline.flow.templates.fields import TemplateFailed, quoting, text_of
from metroline.formats.times import EPOCH, NotATime, Written, read_time

_MILLISECOND = timedelta(milliseconds=1)
#: Those that mean the same on every system, to strftime and to strptime.
_CODES = set("aAbBdfGHIjmMpSuUVwWyYzZ%")
#: What most messages have. Python reads it right, and faster than read_time does.
_USUAL = re.compile(r"....-..-..T..:..:[0-9.]+(?:Z|[+-]..:[0-5].)")
_ADJACENT = re.compile("(?:%[YymdjHIMS]){2,}")
_CHOICES = {"earlier": min, "later": max}
#: In nanoseconds.
_UNITS = {"days": 86_400 * 10**9, "hours": 3_600 * 10**9, "minutes": 60 * 10**9}
_UNITS |= {"seconds": 10**9, "millis": 10**6, "micros": 10**3, "nanos": 1}


def format_time(
    value: Any, format: str | None = None, zone: str = "UTC", unit: str = "millis"
) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        text = text_of(value, "what format_time is given")
        if text.isdigit():
            raise TemplateFailed("format_time was given digits as text. Put `| int` before it")
        value, unit = parse_time(text), "millis"
    step = min(_unit(unit), _UNITS["millis"])
    try:
        nanos = math.floor(value * (_unit(unit) // step)) * step
        time = EPOCH + timedelta(microseconds=nanos // 1000)
        # Days count dates, and a date is the same in every zone.
        time = time.replace(tzinfo=_zone(zone)) if unit == "days" else time.astimezone(_zone(zone))
    except (ArithmeticError, ValueError):
        name = "milliseconds" if unit == "millis" else unit
        raise quoting(f"{{}} is not a time in {name} since 1970", value) from None
    if format is not None:
        format = _format(format)
        if time.year < 1000:  # glibc does not pad it, and 0001-01-01 is many a table's "no date".
            format = re.sub("%.", lambda it: f"{time.year:04}" if it[0] == "%Y" else it[0], format)
        return time.strftime(format)
    if unit == "days":
        return time.date().isoformat()
    text = time.isoformat(timespec="microseconds" if step < _UNITS["millis"] else "milliseconds")
    if unit == "nanos":  # Python's times end at microseconds.
        text = re.sub(r"\.\d{6}", rf"\g<0>{nanos % 1000:03}", text)
    return text.replace("+00:00", "Z")


def parse_time(
    value: Any, format: str | None = None, zone: str | None = None, ambiguous: str | None = None
) -> int:
    text = text_of(value, "what parse_time is given").strip()
    if format is None and _USUAL.fullmatch(text):
        try:
            return _millis(datetime.fromisoformat(text))
        except ValueError:
            pass  # It is 24:00, or read_time names the cause.
    try:
        time, own_zone, abbreviation = read_time(text) if format is None else _parse(text, format)
    except NotATime as cause:
        raise quoting(f"{{}} {cause}", text) from None
    if time.tzinfo:
        return _millis(time)
    zone = own_zone or zone
    folds = [] if zone is None else [time.replace(tzinfo=_zone(zone), fold=n) for n in (0, 1)]
    both = {_millis(one) for one in folds if abbreviation in (None, one.tzname())}
    if not both and abbreviation:
        raise quoting(
            "the time {} has an abbreviation for its zone, and those can have several meanings. "
            "Give parse_time the zone that uses it, as in zone='America/Chicago'",
            text,
        )
    if not both:
        raise quoting("the time {} has no offset. Read it with parse_time(zone='...')", text)
    if len(both) > 1 and ambiguous is None:
        raise quoting(
            "the time {} comes twice or never in its zone, as the clocks change then. "
            "Give parse_time ambiguous='earlier' or 'later'",
            text,
        )
    return _choice(ambiguous or "earlier")(both)


def _parse(text: str, format: str) -> Written:
    """Python drops what %Z has matched, and lets it match the names of the machine's own zone."""
    if ("%p" in _format(format) and "%H" in format) or ("%I" in format and "%p" not in format):
        raise TemplateFailed("parse_time would lose AM or PM. Write %I with %p, or %H without it")
    # Java writes nine digits of a second and .NET seven, but %f reads six.
    short = re.sub(r"(?<=\d\d[.,]\d{6})\d{1,3}", "", text) if "%f" in format else text
    try:
        time = datetime.strptime(short, format)
        # Python lets a field have one digit, and so would guess at 2030111 for %Y%m%d.
        if not all(time.strftime(run) in short for run in _ADJACENT.findall(format)):
            raise ValueError(format)
        if time.tzinfo or "%Z" not in format or not (name := strptime(short, format).tm_zone):
            return Written(time)
        if name.upper() not in ("UTC", "GMT"):
            raise ValueError(name)
    except ValueError:
        raise quoting(f"{{}} is not a time in the format {format}", text) from None
    return Written(time.replace(tzinfo=UTC))


def _millis(time: datetime) -> int:
    return (time - EPOCH) // _MILLISECOND


@lru_cache(maxsize=1000)  # Finding one reads a file.
def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(text_of(name, "the zone"))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise quoting("there is no zone {}. Write one such as Europe/Warsaw", name) from None


def _format(format: str) -> str:
    codes = re.findall("%(.?)", text_of(format, "the format"))
    if not codes or not _CODES.issuperset(codes):
        known = " ".join(f"%{code}" for code in sorted(_CODES, key=str.swapcase))
        raise quoting(f"{{}} is no format such as %Y-%m-%d %H:%M:%S. The codes are {known}", format)
    return format


def _unit(name: str) -> int:
    if name not in _UNITS:
        raise TemplateFailed(f"the unit must be one of {', '.join(_UNITS)}")
    return _UNITS[name]


def _choice(word: str) -> Callable[[set[int]], int]:
    if word not in _CHOICES:
        raise TemplateFailed("ambiguous must be 'earlier' or 'later'")
    return _CHOICES[word]


TIME_FILTERS: dict[str, Callable[..., Any]] = {"format_time": format_time, "parse_time": parse_time}
#: Each raises a TemplateFailed, so constants can be checked at load.
TIME_ARGUMENTS: dict[str, Callable[[Any], Any]] = {
    "format": _format,
    "zone": _zone,
    "ambiguous": _choice,
    "unit": _unit,
}
