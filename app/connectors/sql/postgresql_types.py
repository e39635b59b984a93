"""The types of PostgreSQL that would not keep their meaning on their way to or from JSON."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format
from psycopg.types import TypeInfo
from psycopg.types.array import register_array
from psycopg.types.multirange import MultirangeInfo
from psycopg.types.range import RangeInfo
from psycopg.types.string import TextLoader

from metroline.connectors.sql.failures import ValueRefused
from metroline.connectors.sql.values import parameter
from metroline.formats.documents import write_json

#: For each type and its elements. The output function tells a type's kind, also through a domain.
OUTPUT_FUNCTIONS = """
    SELECT own.typoutput::text, element.typoutput::text
    FROM unnest(%s::oid[]) WITH ORDINALITY AS wanted (oid, place)
    JOIN pg_catalog.pg_type own ON own.oid = wanted.oid
    LEFT JOIN pg_catalog.pg_type base ON base.oid = own.typbasetype
    LEFT JOIN pg_catalog.pg_type element ON element.oid = coalesce(base.typelem, own.typelem)
    ORDER BY place"""
#: The arrays of enums and of domains, which psycopg does not know for arrays.
OWN_ARRAYS = """
    SELECT typname, coalesce(nullif(typbasetype, 0), oid), typarray
    FROM pg_catalog.pg_type WHERE typtype IN ('e', 'd') AND typarray <> 0"""
#: After the time of day, an offset or a zone's name that is not UTC.
_HAS_A_ZONE = re.compile(
    r"(?:\d:\d\d|T\d{4,6})(?:\.\d+)?\s*(?:[AP]M\s*)?(?:UTC|GMT)?"
    r"(?:[+-](?![0:]+\s*$)\d|(?!UTC|GMT|[AP]M|BC|AD\b)[A-Z]{2})",
    re.IGNORECASE,
)
_YEAR_IS_NOT_FIRST = re.compile(r"\s*\d\d?[./-]\d\d?[./-]\d")
#: The calendar repeats after these.
_CYCLE_YEARS = 400


def conversion(name: str, output: str, element_output: str | None) -> Callable[[Any], Any]:
    """Returns what makes a parameter fit for the type that has this output function."""
    if output == "array_out":
        if element_output in ("json_out", "jsonb_out"):
            return partial(_array, lambda value: write_json(value).decode(), False)
        return partial(_array, conversion(name, element_output or "", None), True)
    special = _CONVERSIONS.get(output)
    return partial(special, name) if special else parameter


def _bytea(name: str, value: Any) -> Any:
    """Rows and schemas give bytes as base64. PostgreSQL's own hex cannot be mistaken for that."""
    if not isinstance(value, str) or value.startswith("\\x"):
        return parameter(value)
    try:
        return base64.b64decode("".join(value.split()), validate=True)
    except ValueError:
        raise ValueRefused(
            f":{name} is for a bytea, and is not base64. For text, add `| b64encode`"
        ) from None


def _date(name: str, value: Any) -> Any:
    """By default PostgreSQL takes 01.02.2030 for the second of January."""
    if isinstance(value, str) and _YEAR_IS_NOT_FIRST.match(value):
        raise ValueRefused(
            f":{name} can have its day or its month first. Write it as 2030-01-15, as with "
            "`| parse_time('%d.%m.%Y', 'UTC') | format_time('%Y-%m-%d')`"
        )
    return parameter(value)


def _without_zone(name: str, value: Any) -> Any:
    if isinstance(value, str) and _HAS_A_ZONE.search(value):
        raise ValueRefused(
            f":{name} has an offset or a zone, which a type without time zone would drop. Make it "
            "a timestamptz or a timetz, or add `| format_time` for UTC"
        )
    return _date(name, value)


_CONVERSIONS = {
    "byteaout": _bytea,
    "date_out": _date,
    "timestamptz_out": _date,
    "time_out": _without_zone,
    "timestamp_out": _without_zone,
}


def _array(convert: Callable[[Any], Any], nests: bool, value: Any) -> Any:
    """As text, which the server reads as whatever type the elements have."""
    if not isinstance(value, list | tuple):
        return parameter(value)

    def element(item: Any) -> str:
        if item is None:
            return "NULL"
        if nests and isinstance(item, list | tuple):
            return str(_array(convert, nests, item))
        item = convert(item)
        text = f"\\x{item.hex()}" if isinstance(item, bytes) else str(item)
        text = text.lower() if isinstance(item, bool) else text
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(element, value)) + "}"


class _TimeLoader(Loader):
    """Python has no `infinity`, no 24:00, and no year before 1 or after 9999. They stay text."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, Format.TEXT)
        assert usual
        self._load = usual(oid, context).load

    def load(self, data: Buffer) -> Any:
        try:
            return self._load(data)
        except psycopg.DataError:
            text = re.sub(r" (?=\d)", "T", bytes(data).decode())
        if re.fullmatch(r"10000-01-01T.*\+[\d:]+", text):  # The end of 9999, seen from the east.
            early = datetime.fromisoformat(f"{10000 - _CYCLE_YEARS}{text[5:]}").astimezone(UTC)
            if early.month == 12:
                return early.replace(year=9999)
        return text


def register_loaders(connection: psycopg.Connection[Any], arrays: Iterable[Sequence[Any]]) -> None:
    """`arrays` are the rows of OWN_ARRAYS."""
    for name in ("date", "time", "timetz", "timestamp", "timestamptz"):
        connection.adapters.register_loader(name, _TimeLoader)
    # A timedelta has no months, and PostgreSQL cannot read what Python makes of a range.
    for info in psycopg.adapters.types:
        if info.name == "interval" or isinstance(info, RangeInfo | MultirangeInfo):
            connection.adapters.register_loader(info.oid, TextLoader)
    for name, element_oid, array_oid in arrays:
        register_array(TypeInfo(name, element_oid, array_oid), connection)
