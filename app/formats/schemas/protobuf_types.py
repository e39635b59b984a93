"""The Protobuf messages that stand for one plain value."""

from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

from google.protobuf import json_format

from metroline.formats.documents import read_json, write_json
from metroline.formats.exact_float import ExactFloat
from metroline.formats.schemas import scalars
from metroline.formats.schemas.codec import Damaged, Misfit

_BILLION = 10**9


class Known(NamedTuple):
    show: Callable[[Any], Any]
    fill: Callable[[Any, Any], None]


def _show_googles(message: Any) -> Any:
    try:
        return read_json(write_json(json_format.MessageToDict(message)).decode())
    except (json_format.Error, ValueError):
        raise Damaged(f"a {message.DESCRIPTOR.name} in it is out of range") from None


def _fill_googles(message: Any, value: Any) -> None:
    try:
        json_format.ParseDict(value, message)
    except (json_format.Error, TypeError, ValueError, AttributeError):
        raise Misfit(f"must be a {message.DESCRIPTOR.full_name}") from None


def _fill_timestamp(message: Any, value: Any) -> None:
    ticks = scalars.to_ticks(9, "Z", value)
    if not isinstance(scalars.show_moment(9, "Z", ticks), str):
        raise Misfit("is outside the years 1 to 9999")
    message.seconds, message.nanos = divmod(ticks, _BILLION)


def _fill_confluents(message: Any, value: Any) -> None:
    message.scale = max(-int(scalars.to_decimal(value).as_tuple().exponent), 0)
    units = scalars.to_units(value, message.scale)
    message.value, message.precision = scalars.complement_of(units), len(str(abs(units)))


def _show_decimal(message: Any) -> Any:
    try:
        return ExactFloat.of(scalars.to_decimal(message.value or "0"))
    except Misfit:
        return message.value


def _fill_decimal(message: Any, value: Any) -> None:
    message.value = f"{scalars.to_decimal(value):f}"


def _fill_date(message: Any, value: Any) -> None:
    if not isinstance(text := scalars.show_date(scalars.to_days(value)), str):
        raise Misfit("is outside the years 1 to 9999")
    day = date.fromisoformat(text)
    message.year, message.month, message.day = day.year, day.month, day.day


def _show_time(message: Any) -> str:
    fraction = f".{message.nanos:09}" if message.nanos else ""
    return f"{message.hours:02}:{message.minutes:02}:{message.seconds:02}{fraction}"


def _fill_time(message: Any, value: Any) -> None:
    seconds, message.nanos = divmod(scalars.to_ticks_of_day(9, scalars.to_text(value)), _BILLION)
    message.hours, message.minutes, message.seconds = (
        seconds // 3600,
        seconds // 60 % 60,
        seconds % 60,
    )


KNOWN = {
    **{
        f"google.protobuf.{name}": Known(_show_googles, _fill_googles)
        for name in ("Duration", "FieldMask", "Struct", "Value", "ListValue")
    },
    "google.protobuf.Timestamp": Known(_show_googles, _fill_timestamp),
    "google.type.Decimal": Known(_show_decimal, _fill_decimal),
    "google.type.Date": Known(lambda d: f"{d.year:04}-{d.month:02}-{d.day:02}", _fill_date),
    "google.type.TimeOfDay": Known(_show_time, _fill_time),
    "confluent.type.Decimal": Known(
        lambda message: scalars.show_decimal(message.scale, message.value), _fill_confluents
    ),
}
