"""Between the rows of a CSV file with typed columns, and JSON objects."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from metroline.core.errors import UndecodableValue
from metroline.formats.csv_cells import BadCell, ColumnType, reader_of
from metroline.formats.csv_rows import CsvReader, InvalidCsv
from metroline.formats.documents import write_json

#: A spreadsheet runs a cell that starts with one of these.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
_MOST_DIGITS = 400
#: A row that starts with one of these would have the sum of all payments paid once more.
_TOTALS = {"total", "totals", "subtotal", "grand total", "sum", "summe", "gesamt", "razem", "suma"}


class JsonRow(NamedTuple):
    #: Where it starts in the file, from 1.
    line: int
    #: If it does not fit its columns, this has its cells as texts, and `fault` says why.
    json: bytes
    fault: InvalidCsv | None = None


class CsvLayout(NamedTuple):
    columns: Mapping[str, ColumnType]
    encoding: str = "utf-8"
    decimal: str | None = None
    date_format: str | None = None
    totals: str | None = None

    def read(self, file: io.BufferedReader) -> Iterator[JsonRow]:
        """Raises InvalidCsv for what is not the fault of one row."""
        names = list(self.columns)
        typed = [
            (name, reader_of(kind, self.decimal, self.date_format))
            for name, kind in self.columns.items()
            if kind != "text"
        ]
        for line, cells, fault in CsvReader(file, names, self.encoding).even_with_faults():
            label = next(filter(None, cells.values()), "")
            if typed and label.lower().rstrip(":") in _TOTALS and self.totals != "keep":
                if self.totals:
                    continue
                fault = InvalidCsv(line, "it looks like totals. Set `totals` to skip or to keep")
            row: dict[str, Any] = {name: cells[name] for name in names}
            try:
                for name, read in typed:
                    row[name] = read(cell) if (cell := row[name]) else None
            except BadCell as bad:
                fault = fault or InvalidCsv(line, f"the cell in the column {name} {bad}")
            yield JsonRow(line, write_json(cells if fault else row), fault)

    def write(self, rows: Iterable[Any], separator: str) -> bytes:
        """With a header. Raises UndecodableValue."""
        writer = csv.writer(text := io.StringIO(), delimiter=separator)
        writer.writerow(map(_as_text, self.columns))
        for number, row in enumerate(rows, 1):
            cells = []
            for name, kind in self.columns.items():
                try:
                    cells.append(self._cell(kind, row[name]))
                except (KeyError, TypeError):
                    raise UndecodableValue(f"row {number} has no field {name}") from None
                except (ValueError, InvalidOperation):
                    raise UndecodableValue(f"{name} of row {number} is not a {kind}") from None
            writer.writerow(cells)
        try:
            return text.getvalue().encode(self.encoding)
        except UnicodeEncodeError:
            raise UndecodableValue(f"a cell has a letter that {self.encoding} lacks") from None

    def _cell(self, kind: ColumnType, value: Any) -> str:
        if value is None:
            return ""
        text = value if isinstance(value, str) else write_json(value).decode()
        if kind == "number" or (kind == "text" and isinstance(value, int | float | Decimal)):
            if kind == "text" and isinstance(value, bool):
                return text
            if not (number := Decimal(text)).is_finite() or abs(number.adjusted()) > _MOST_DIGITS:
                raise ValueError
            return f"{number:f}".replace(".", self.decimal or ".")
        if kind == "date":
            return date.fromisoformat(text).strftime(self.date_format or "%Y-%m-%d")
        if kind == "boolean" and text not in ("true", "false"):
            raise ValueError
        return _as_text(text)


def _as_text(cell: str) -> str:
    return f"'{cell}" if cell.startswith(_FORMULA) or cell.lstrip().startswith("=") else cell
