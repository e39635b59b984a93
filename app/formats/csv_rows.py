"""The rows of a CSV file as spreadsheets save it, read one at a time."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from metroline.core.errors import UndecodableValue

#: The header must end within so many lines.
HEADER_LINES = 100
LONGEST_LINE = 1 << 20
_SEPARATORS = ",;\t|"
#: The mark of UTF-32 starts like that of UTF-16, so it comes first.
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
#: How .xlsx and .ods, .xls, and a sheet that was saved as XML or as a web page start.
_WORKBOOK = re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0|(\xef\xbb\xbf)?\s*<(\?xml|html|!doc)", re.I)
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\s]*', re.IGNORECASE)
#: DOS and some mainframes end a file with this.
_END_OF_FILE = "\x1a"
_UNDECODED = re.compile("[\udc80-\udcff]")
#: Exports write ="007" so that a spreadsheet keeps the zeros.
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')


class InvalidCsv(UndecodableValue):
    """Its text never quotes a cell."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line, self.cause = line, cause


class CutOff(InvalidCsv):
    pass


class Row(NamedTuple):
    #: Where it starts in the file, from 1.
    line: int
    cells: dict[str, str]


class CsvReader:
    """The header is the first row that has the `wanted` columns, by whichever separator.

    A wanted column keeps the name that it was asked for by. Any other gets its own, in lower case
    and with `_` for spaces. Making and iterating it raise InvalidCsv.
    """

    def __init__(
        self, file: io.BufferedReader, wanted: Sequence[str], encoding: str = "utf-8"
    ) -> None:
        if _WORKBOOK.match(file.peek(64)):
            raise InvalidCsv(1, "this is a workbook, and not CSV. Save its sheet as CSV UTF-8")
        # Dropping the text would close the file.
        self._text = _as_text(file, encoding)
        lines = _lines(self._text)
        head = list(islice(lines, HEADER_LINES))
        self._header = _find_header(head, wanted)
        self._lines = chain(head[self._header.last_line :], lines)
        self._places = _places(self._header, wanted)
        self.columns = list(self._places)

    def __iter__(self) -> Iterator[Row]:
        """Empty rows are left out, and so are the spaces around a cell. A line break is LF."""
        for line, cells, fault in self.even_with_faults():
            if fault and not isinstance(fault, CutOff):  # As in a table that was typed by hand.
                raise fault
            yield Row(line, cells)

    def even_with_faults(self) -> Iterator[tuple[int, dict[str, str], InvalidCsv | None]]:
        """A row that is too wide does not keep the next from being read."""
        header, width = self._header, max(self._places.values()) + 1
        latest = ""
        lines = ((latest := one) for one in self._lines if one != _END_OF_FILE)
        rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
        line = header.last_line + 1
        try:
            for written in rows:
                cells = list(map(_cell, written))
                fault = None
                if any(cells[width:]):
                    fault = InvalidCsv(
                        line,
                        "the row has more cells than the header has names. Name each column, and "
                        f"put quotes around a cell that holds a {header.separator!r}",
                    )
                if len(cells) < width and not latest.endswith("\n"):
                    fault = CutOff(line, "the file ends in the middle of a row. Send all of it")
                if any(cells):
                    cells += [""] * (width - len(cells))
                    yield line, {name: cells[at] for name, at in self._places.items()}, fault
                line = header.last_line + rows.line_num + 1
        except csv.Error:
            raise InvalidCsv(
                line,
                "a quote is not closed at the end of its cell, or the cell has more than "
                f"{csv.field_size_limit():,} characters. Write a quote inside a cell twice",
            ) from None


def as_file(content: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(content))


def numbered_lines(file: io.BufferedReader, encoding: str) -> Iterator[tuple[int, str]]:
    """Of any text, without the blank ones and the line breaks. Raises InvalidCsv."""
    for number, line in enumerate(_lines(_as_text(file, encoding)), 1):
        if not (line.isspace() or line == _END_OF_FILE):
            yield number, line.removesuffix("\n")


class _Header(NamedTuple):
    last_line: int
    separator: str
    cells: list[str]


def _cell(written: str) -> str:
    text = written.strip()
    return kept[1] if text[:1] == "=" and (kept := _KEPT_AS_TEXT.fullmatch(text)) else text


def _folded(name: str) -> str:
    return re.sub(r"[\s_]", "", _cell(name)).casefold()


def _as_text(file: io.BufferedReader, encoding: str) -> io.TextIOWrapper:
    start = file.peek(64)
    marked = (name for marks, name in _MARKS.items() if start.startswith(marks))
    # Text is decoded ahead of the lines, so an error there could not name its line.
    return io.TextIOWrapper(file, next(marked, encoding), "surrogateescape")


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    number = 1
    with suppress(UnicodeError):  # It is explained below, like a byte that was not decoded.
        while line := text.readline(LONGEST_LINE + 1):
            if len(line) > LONGEST_LINE:
                raise InvalidCsv(number, f"it is longer than {LONGEST_LINE >> 20} MB. Shorten it")
            if "\0" in line:
                cause = "it has zero bytes, as UTF-16 has. Save the file as CSV UTF-8"
                raise InvalidCsv(number, f"{cause}, or set `encoding: utf-16-le` or `utf-16-be`")
            if not line.isascii() and _UNDECODED.search(line):
                break
            yield line
            number += 1
        else:
            return
    raise InvalidCsv(
        number,
        f"it is not {text.encoding.removesuffix('-sig')} text. Save the file as CSV UTF-8, or set "
        "its `encoding`, such as windows-1250",
    )


def _rows(lines: Iterable[str], separator: str) -> Iterator[_Header]:
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # By a wrong separator, a cell can seem to have no end.
        for cells in rows:
            yield _Header(rows.line_num, separator, cells)


def _find_header(head: list[str], wanted: Sequence[str]) -> _Header:
    named = _SEPARATOR_LINE.fullmatch(head[0]) if head else None
    rows = [row for one in (named[1] if named else _SEPARATORS) for row in _rows(head, one)]

    def missing(row: _Header) -> list[str]:
        names = set(map(_folded, row.cells))
        return [name for name in wanted if _folded(name) not in names]

    def rank(row: _Header) -> tuple[int, bool, int, int]:
        """A row with nothing but one column's name may be the title of a wider table."""
        width = sum(map(bool, row.cells))
        return len(missing(row)), width < 2, row.last_line, -width

    best = min(rows, key=rank, default=None)
    if best is None:
        raise InvalidCsv(1, "the file is empty. It needs a header that names its columns")
    if absent := missing(best):
        raise InvalidCsv(
            best.last_line,
            f"there is no header with the column {' and '.join(absent)} in the first "
            f"{HEADER_LINES} lines. Name the columns as the file does, and separate its cells by "
            "commas, semicolons, tabs or |",
        )
    return best


def _places(header: _Header, wanted: Sequence[str]) -> dict[str, int]:
    """Of the columns that have a name."""
    names = {_folded(name): name for name in wanted}
    places: dict[str, int] = {}
    for at, cell in enumerate(header.cells):
        if name := names.get(_folded(cell), "_".join(_cell(cell).lower().split())):
            if name in places:
                cause = f"columns {places[name] + 1} and {at + 1} have the same name. Rename one"
                raise InvalidCsv(header.last_line, cause)
            places[name] = at
    return places
