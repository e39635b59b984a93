"""Numbers, bytes and times as JSON, and back. Nothing is ever rounded to make it fit."""

import math
import re
import struct
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from metroline.formats.exact_float import ExactFloat
from metroline.formats.schemas.codec import Damaged, Misfit, not_a

MOST_DIGITS = 1000
#: A script has no other way to hold a long number than as text.
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,9})?")
_PLAIN = re.compile(r"(-?[0-9]{1,40})\.([0-9]{1,40})")
_FRACTION = re.compile(r"[0-9]{2}[.,]([0-9]+)")
#: Python takes any character for the T, and so would read 2026-03-01+01:00 as one o'clock.
_DAY = re.compile(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}($|[Tt ])")
_YEARS_1_TO_9999 = range(-62_135_596_800, 253_402_300_800)
_NEEDS_ZONE = "For a time such as `now`, write `now | format_time('{}', ZONE)`"
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_EPOCH = datetime(1970, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)
_SECOND = timedelta(seconds=1)


def to_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    raise not_a("text", value)


def to_boolean(value: Any) -> bool:
    if type(value) is bool:
        return value
    raise not_a("true or false", value)


def show_bytes(data: bytes) -> str:
    return b64encode(data).decode()


def to_bytes(value: Any) -> bytes:
    try:
        return b64decode(to_text(value), validate=True)
    except ValueError:
        raise Misfit("must be bytes in base64") from None


def to_decimal(value: Any) -> Decimal:
    is_number = isinstance(value, int | float | Decimal) and type(value) is not bool
    if not (is_number or isinstance(value, str)) or not _NUMBER.fullmatch(text := str(value)):
        raise not_a("a number", value)
    number = Decimal(text)
    if len(text) > MOST_DIGITS or abs(number.adjusted()) > MOST_DIGITS:
        raise Misfit(f"has more than {MOST_DIGITS:,} digits")
    return number


def to_units(value: Any, scale: int) -> int:
    """The number times 10 to the power of `scale`."""
    if (
        type(value) is ExactFloat
        and (plain := _PLAIN.fullmatch(repr(value)))
        and len(plain[2]) == scale
    ):
        return int(plain[1] + plain[2])
    over, under = to_decimal(value).as_integer_ratio()
    units, rest = divmod(over * 10 ** max(scale, 0), under * 10 ** max(-scale, 0))
    if rest and scale < 0:
        raise Misfit(f"must be a multiple of {10**-scale}. Round it first")
    if rest and scale:
        raise Misfit(f"has more than {scale} decimal places. Round it first")
    if rest:
        raise Misfit("must be a whole number")
    return int(units)


def to_integer(low: int, high: int, value: Any) -> int:
    number = value if type(value) is int else to_units(value, 0)
    if low <= number <= high:
        return number
    raise Misfit(f"must be from {low} to {high}")


def show_decimal(scale: int, data: bytes) -> ExactFloat | int:
    """From the two's complement of its units."""
    if len(data) > MOST_DIGITS or abs(scale) > MOST_DIGITS:
        raise Damaged(f"it has a decimal of more than {MOST_DIGITS:,} digits")
    units = int.from_bytes(data, signed=True)
    if scale <= 0:
        return int(units * 10**-scale)
    digits = str(abs(units)).zfill(scale + 1)
    return ExactFloat(f"{'-' * (units < 0)}{digits[:-scale]}.{digits[-scale:]}")


def complement_of(units: int, size: int | None = None) -> bytes:
    return units.to_bytes(size or (units + (units < 0)).bit_length() // 8 + 1, signed=True)


def show_double(number: float) -> ExactFloat | str:
    """JSON has no number for NaN and the infinities."""
    return ExactFloat(repr(number)) if math.isfinite(number) else _NOT_FINITE[repr(number)]


def show_single(number: float) -> ExactFloat | str:
    """With the fewest digits that give the same 32 bits: 0.1, and not 0.10000000149."""
    bits = struct.pack("f", number)
    shorter = (float(f"{number:.{digits}g}") for digits in range(6, 10))
    return show_double(next((one for one in shorter if struct.pack("f", one) == bits), number))


def to_float(limit: float, value: Any) -> float:
    if isinstance(value, str) and value in _NOT_FINITE.values():
        return float(value)
    number = float(value if isinstance(value, float) else to_decimal(value))
    if abs(number) > limit:
        raise Misfit(f"must be within ±{limit:.1e}")
    return number


def show_date(days: int) -> str | int:
    """A time outside the years 1 to 9999, which some use for "never", stays a number."""
    with suppress(OverflowError):
        return (_EPOCH + timedelta(days)).date().isoformat()
    return days


def to_days(value: Any) -> int:
    """A number counts days. Milliseconds are refused, since their day depends on the zone."""
    if type(value) is int:
        if -(2**31) <= value < 2**31:
            return value
        raise Misfit(f"must be a date such as 2026-03-01. {_NEEDS_ZONE.format('%Y-%m-%d')}")
    try:
        return (date.fromisoformat(to_text(value)) - _EPOCH.date()).days
    except ValueError:
        raise Misfit("must be a date such as 2026-03-01") from None


def show_moment(places: int, zone: str, ticks: int) -> str | int:
    seconds, fraction = divmod(ticks, 10**places)
    try:
        return f"{(_EPOCH + seconds * _SECOND).isoformat()}.{str(fraction).zfill(places)}{zone}"
    except OverflowError:
        return ticks


def to_ticks(places: int, zone: str, value: Any) -> int:
    """Since 1970. A number counts milliseconds whatever the field's unit, as `now` does."""
    if type(value) is not int and not isinstance(value, float):
        return _parse_ticks(places, zone, value)
    ticks = to_units(value, places - 3)
    if ticks // 10**places in _YEARS_1_TO_9999:
        return ticks
    if type(value) is int and value // 10**places not in _YEARS_1_TO_9999:
        return value  # This is how `show_moment` shows a time such as "never".
    raise Misfit("is outside the years 1 to 9999. A number counts milliseconds since 1970")


def _parse_ticks(places: int, zone: str, value: Any, day: str = "") -> int:
    """Python's own times end at microseconds, so the fraction is read apart."""
    text, fraction = day + to_text(value), ""
    if found := _FRACTION.search(text):
        text, fraction = text[: found.start(1) - 1] + text[found.end() :], found[1].rstrip("0")
    example = "14:30:00" if day else f"2026-03-01T14:30:00{zone}"
    try:
        moment = datetime.fromisoformat(text if _DAY.match(text) else "")
    except ValueError:
        raise Misfit(f"must be a time such as {example}") from None
    if bool(moment.tzinfo) != bool(zone):
        raise Misfit(f"must {'name its' if zone else 'have no'} zone, as in {example}")
    if len(fraction) > places:
        raise Misfit(f"has more than {places} decimal places in its seconds")
    seconds = (moment - (_EPOCH_IN_UTC if zone else _EPOCH)) // _SECOND
    return int(seconds * 10**places + int(fraction.ljust(places, "0")))


def show_time(places: int, ticks: int) -> str | int:
    is_in_a_day = 0 <= ticks < 86_400 * 10**places
    return str(show_moment(places, "", ticks)).partition("T")[2] if is_in_a_day else ticks


def to_ticks_of_day(places: int, value: Any) -> int:
    """A number counts from midnight, in the field's own unit."""
    if type(value) is not int:
        return _parse_ticks(places, "", value, "1970-01-01T")
    if 0 <= value <= 86_400 * 10**places:
        return value
    raise Misfit(f"must be a time such as 14:30:00. {_NEEDS_ZONE.format('%H:%M:%S')}")
