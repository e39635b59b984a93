"""Times as ISO 8601, XML Schema, Java, .NET and HTTP write them."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_OFFSET = r"[+-]\d\d(?::?[0-5]\d(?::[0-5]\d)?)?"
#: Python's own reader takes any character for the T, and so a date's offset for its time.
_ISO = re.compile(
    r"(?P<date>\d{4}(?:-\d\d-\d\d|\d{4}|-?W\d\d-?\d))"
    r"(?:[T ](?P<time>\d\d(?::?\d\d(?::?\d\d(?:[.,]\d+)?)?)?))?"
    rf"(?: ?(?P<offset>Z|UTC|GMT|{_OFFSET}))?(?:\[(?P<zone>[^\]]+)\])?",
    re.ASCII | re.IGNORECASE,
)
#: The number is in UTC. An offset only tells where it was written.
_DOTNET = re.compile(r"\\?/Date\((-?\d{1,15})(?:[+-]\d{4})?\)\\?/", re.ASCII)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})"
_CLOCK = rf"(?P<time>\d\d:\d\d(?::\d\d)?) (?:(?:GMT)?(?P<offset>{_OFFSET})|(?P<name>[A-Za-z]+))"
_IN_WORDS = (
    re.compile(rf"\w{{3}} {_MONTH} (?P<day>\d\d) {_CLOCK} (?P<year>\d{{4}})"),  # Date.toString
    re.compile(rf"(?:\w{{3}}, )?(?P<day>\d\d?) {_MONTH} (?P<year>\d{{4}}) {_CLOCK}"),  # RFC 1123
)
#: Each of these has one meaning. CST, IST and many others have several.
_OFFSETS = {"Z": "Z", "UTC": "Z", "GMT": "Z", "WET": "Z", "WEST": "+01", "CET": "+01"}
_OFFSETS |= {"CEST": "+02", "EET": "+02", "EEST": "+03"}
_CAUSES = (
    (r"[+-]\d{4,}-\d\d-\d\d.*|\d{5,}-\d\d-\d\d.*|0000-.*", "has a year outside 1 to 9999"),
    (r"-?\d+(\.\d+)?", "is only a number. If it is milliseconds since 1970, use `| int` instead"),
    (r"T?\d\d:\d\d.*", "has no date. Put one before it"),
    (rf"(\d{{4}}(-\d\d)?|--[\d-]+)(Z|{_OFFSET})?", "is only a part of a date"),
    (
        r"\d\d?[./-]\d\d?[./-]\d+.*",
        "can have its day or its month first. Give parse_time a format, such as '%d.%m.%Y %H:%M'",
    ),
)


class NotATime(ValueError):
    """Its text says why, as the rest of a sentence about the time, and does not quote that."""


class Written(NamedTuple):
    #: With its offset, if it has one.
    time: datetime
    #: As in Java's [Europe/Warsaw].
    zone: str | None = None
    #: One such as CST, which only a zone can explain.
    abbreviation: str | None = None


def read_time(text: str) -> Written:
    try:
        if parts := _ISO.fullmatch(text):
            return Written(_time(*parts.group("date", "time", "offset")), parts["zone"])
        if parts := _DOTNET.fullmatch(text):
            return Written(EPOCH + timedelta(milliseconds=int(parts[1])))
        if parts := _IN_WORDS[0].fullmatch(text) or _IN_WORDS[1].fullmatch(text):
            date = f"{parts['year']}-{_MONTHS.index(parts['month']) + 1:02}-{int(parts['day']):02}"
            offset = parts["offset"] or _OFFSETS.get(parts["name"])
            time = _time(date, parts["time"], offset)
            return Written(time, abbreviation=None if offset else parts["name"])
    except (ValueError, OverflowError):
        raise NotATime("is not a time: its year, month, day or time is out of range") from None
    causes = (cause for pattern, cause in _CAUSES if re.fullmatch(pattern, text))
    cause = next(causes, "is not a time in the format of ISO 8601. Give parse_time its format")
    raise NotATime(cause)


def _time(date: str, time: str | None, offset: str | None) -> datetime:
    offset = _OFFSETS.get(offset.upper(), offset) if offset else ""
    if time and time.startswith("24") and not time[2:].strip("0:.,"):  # The end of the day.
        return _time(date, None, offset) + timedelta(days=1)
    return datetime.fromisoformat(f"{date}T{time or '00'}{offset}")
