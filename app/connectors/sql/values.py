"""Parameters for a driver, and its rows as what JSON can hold. No digit is lost on the way."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from metroline.connectors.sql.failures import StatementFailed, TooManyRows
from metroline.connectors.sql.statement import Statement
from metroline.formats.documents import write_json
from metroline.formats.exact_float import ExactFloat


def parameter(value: Any) -> Any:
    if isinstance(value, float):
        return Decimal(repr(value))
    if isinstance(value, dict | list | tuple):
        return write_json(value).decode()
    return str(value) if isinstance(value, str) else value  # Drivers look for the exact type.


def plain(value: Any) -> Any:
    """Dates and times become ISO 8601, and bytes base64."""
    if value is None or isinstance(value, str | int | ExactFloat):
        return value
    if isinstance(value, Decimal):
        return ExactFloat.of(value) if value.is_finite() else str(value)
    if isinstance(value, float):
        return ExactFloat(repr(value)) if math.isfinite(value) else str(Decimal(value))
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, datetime) and (value.utcoffset() or timedelta()).seconds % 60:
        return value.isoformat()  # Old offsets have seconds, which msgspec would round away.
    return msgspec.to_builtins(value, enc_hook=str)


def rows_of(
    statement: Statement, columns: Sequence[str], found: Iterable[Sequence[Any]]
) -> list[dict[str, Any]]:
    """A result that is too large fails. A part of it would pass for the whole."""
    if twice := [name for name in columns if columns.count(name) > 1]:
        raise StatementFailed(f"two columns are named {twice[0]}. Rename one with AS")
    rows: list[dict[str, Any]] = []
    size = 0
    for row in found:
        if len(rows) == statement.most_rows:
            raise TooManyRows(
                f"the statement gives more than {len(rows):,} rows. Add a LIMIT, or raise max-rows"
            )
        rows.append(dict(zip(columns, map(plain, row), strict=True)))
        if (size := size + len(write_json(rows[-1]))) > statement.most_bytes:
            raise TooManyRows(
                f"the rows have more than {statement.most_bytes:,} bytes. Select less, or raise "
                "limits.record"
            )
    return rows
