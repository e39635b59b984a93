"""What a cell of a CSV file means, however a spreadsheet has spelled it."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache, partial
from typing import Any, Literal

from msgspec import Raw

ColumnType = Literal["text", "number", "date", "boolean"]

_SIGNED = re.compile(r"\((.+)\)|[-\N{MINUS SIGN}] ?(.+)|(.+)-")
_GROUPING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
#: By decimal mark. Thousands are grouped by threes or as in India, and then have no exponent.
_NUMBERS = {
    mark: re.compile(
        rf"\+?(?=[{mark}]?[0-9])(?P<whole>[0-9]*|(?!.*[eE])(?:"
        rf"[1-9][0-9]{{0,2}}(?P<gap>[{other}{_GROUPING}])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
        rf"|[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}}))"
        rf"(?:[{mark}](?P<fraction>[0-9]+))?(?P<exponent>[eE][-+]?[0-9]{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}
#: Most cells are JSON as they stand, and cannot be thousands either.
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]{1,2})?")
_LONGEST_NUMBER = 100
_MIDNIGHT = re.compile(r"[ T]0?0:00(:00(\.0+)?)?$| 12:00(:00)? AM$")
_YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
_UNMISTAKABLE: tuple[str, ...] = (*_YEAR_FIRST, "%d.%m.%Y", "%d. %m. %Y", "%d-%b-%Y")
_UNMISTAKABLE += ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_EITHER_WAY = ("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y")
_TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "0"), False)


class BadCell(Exception):
    """Its text goes on from the cell's place, and never quotes it."""


def reader_of(
    kind: ColumnType, decimal: str | None, date_format: str | None
) -> Callable[[str], Any]:
    """For cells that are not empty. It raises BadCell."""
    readers: dict[str, Callable[[str], Any]] = {
        "text": str,
        "number": partial(_number, decimal),
        "date": lru_cache(4096)(partial(_date, date_format)),
        "boolean": _boolean,
    }
    return readers[kind]


def _number(mark: str | None, cell: str) -> Raw:
    """With every digit that the cell has."""
    if len(cell) > _LONGEST_NUMBER:
        raise BadCell(f"is longer than the {_LONGEST_NUMBER} characters of a number")
    if _PLAIN_NUMBER.fullmatch(cell) and (mark != "," or "." not in cell):
        return Raw(cell)
    sign = ""
    if signed := _SIGNED.fullmatch(cell):
        sign, cell = "-", signed[signed.lastindex or 0]
    readings = set()
    for one in mark or _NUMBERS:
        if parts := _NUMBERS[one].fullmatch(cell):
            whole = int(re.sub("[^0-9]", "", parts["whole"]) or 0)
            fraction = f".{parts['fraction']}" if parts["fraction"] else ""
            readings.add(f"{sign}{whole}{fraction}{parts['exponent'] or ''}")
    if len(readings) > 1:
        raise BadCell('can have a decimal mark or thousands. Set `decimal: "."` or `decimal: ","`')
    if not readings:
        raise BadCell(f'is not a number with `decimal: "{mark}"`' if mark else "is not a number")
    return Raw(readings.pop())


def _date(given: str | None, cell: str) -> str:
    """As ISO 8601 writes it."""
    days, day = set(), _MIDNIGHT.sub("", cell)
    tries = [(cell, given)] if given else []
    tries += [(day, one) for one in ((given, "%Y-%m-%d") if given else _UNMISTAKABLE + _EITHER_WAY)]
    for text, format in tries:
        with suppress(ValueError):  # It is written in another way.
            days.add(datetime.strptime(text, format).date())
        if days and format not in _EITHER_WAY:
            break
    if not (days or given) and re.fullmatch(r"(19|20)[0-9]{6}", day):
        with suppress(ValueError):
            days.add(date.fromisoformat(day))
    if len(days) > 1:
        raise BadCell("can have its day or its month first. Set `date-format`, such as dd/MM/yyyy")
    if not days and given:
        raise BadCell("is not a date in the `date-format`")
    if not days:
        raise BadCell("is not a date with its whole year. If it is a date, set `date-format`")
    return days.pop().isoformat()


def _boolean(cell: str) -> bool:
    if (truth := _TRUTHS.get(cell.lower())) is None:
        raise BadCell("is none of true, false, yes, no, 1 and 0")
    return truth
