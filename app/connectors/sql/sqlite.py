"""SQLite, which has no decimal type."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from decimal import Decimal
from functools import lru_cache
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    exc,
)

from metroline.config.databases import DatabaseSettings
from metroline.connectors.sql import values
from metroline.connectors.sql.driver import (
    SHARED_SECONDS,
    Driver,
    Parameters,
)
from metroline.connectors.sql.failures import (
    DatabaseDown,
    DatabaseUnavailable,
)
from metroline.connectors.sql.statement import Statement
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.formats.exact_float import ExactFloat

#: What SQLite keeps of a number with a point, also when it makes text of it.
_REAL_DIGITS = 15
_ENDS_A_VALUE = re.compile(r"\s*($|[,);]|(?!(between|in|is|not)\b)[a-z])")
#: A column's name in quotes is blank here.
_STARTS_A_VALUE = re.compile(
    r"""( \b(set|where|and|or|on|not)\b[\s(]* | ,\s* ) ([a-z_][\w.]*)? \s* (==?|!=|<>) \s*$
    | \b[a-z_][\w.]*\s+in\s*\( ([^(]*,)? \s*$
    | ^[^(]* \binto\b [^(]* \bvalues\b [\s~,]* \( ([^(]*,)? \s*$
    | ^[^(]* \bselect\b ([^(]*,)? \s*$
    | \bcast\s*\( \s*$""",
    re.VERBOSE,
)
_NAMES_A_CONSTRAINT = re.compile("CONSTRAINT_(CHECK|NOTNULL|UNIQUE|PRIMARYKEY|FOREIGNKEY|DATATYPE)")
_NAMES_A_MISTAKE = re.compile(
    r'no such \w+: (?:main\.)?(.+)|near "(.*)": syntax error'
    r"|table (\S+) has (?:no column named (.+)|\d+ columns but \d+ values were supplied)"
)


class Sqlite(Driver):
    rolls_back = True
    _DOWN = ("BUSY", "READONLY", "IOERR", "CORRUPT", "FULL", "CANTOPEN", "NOTADB")
    #: Of SQLite's machine, between looks at the clock.
    _STEPS = 100_000

    def __init__(self, url: URL, settings: DatabaseSettings) -> None:
        options = {"timeout": settings.timeout.total_seconds(), "isolation_level": None}
        super().__init__(url, settings, connect_args=options)

    def set_up(self, connection: Connection, cleanup: ExitStack) -> Callable[[], None]:
        connection.exec_driver_sql("PRAGMA foreign_keys = ON")
        connection.exec_driver_sql("PRAGMA schema_version").close()  # It may be no database.
        connection.commit()
        return super().set_up(connection, cleanup)

    def begin(self, connection: Connection, is_shared: bool) -> None:
        own: Any = connection.connection.driver_connection
        seconds = min(SHARED_SECONDS, self.seconds) if is_shared else self.seconds
        deadline = clock.monotonic() + seconds
        own.set_progress_handler(None, 0)
        connection.exec_driver_sql("BEGIN")
        own.set_progress_handler(lambda: clock.monotonic() > deadline, self._STEPS)

    def bind(
        self, connection: Connection, statement: Statement, parameters: Parameters
    ) -> tuple[str, Parameters]:
        text, uses = _uses_in(statement)
        return text, [
            {key: convert(one[name]) for key, name, convert in uses} for one in parameters
        ]

    def _kind_of(self, error: exc.StatementError) -> type[Failure]:
        if (code := _code_of(error)).startswith(self._DOWN):
            return DatabaseDown
        return DatabaseUnavailable if code == "INTERRUPT" else super()._kind_of(error)

    def words(self, error: BaseException) -> str:
        is_late = _code_of(error) == "INTERRUPT"
        return f"the statement takes over {self.seconds:g} s" if is_late else super().words(error)

    def _discreet(self, error: exc.StatementError) -> str:
        """A trigger's RAISE and a full-text search can quote a value."""
        words, code = self.words(error), _code_of(error)
        if code.startswith(("INTERRUPT", *self._DOWN)) or _NAMES_A_CONSTRAINT.fullmatch(code):
            return words
        named = _NAMES_A_MISTAKE.fullmatch(words) if code == "ERROR" else None
        if named and all(name in (error.statement or "") for name in named.groups("")):
            return words
        return f"SQLITE_{code}" if code else super()._discreet(error)


def _code_of(error: BaseException) -> str:
    name: str = getattr(getattr(error, "orig", None), "sqlite_errorname", "")
    return name.removeprefix("SQLITE_")


def _number(value: Any) -> Any:
    """For comparing and computing, where text would count as more than every number."""
    value = values.parameter(value)
    is_wide = isinstance(value, int) and not -(2**63) <= value < 2**63
    return float(Decimal(value)) if is_wide or isinstance(value, Decimal) else value


def _every_digit(value: Any) -> Any:
    """For a column. A number that SQLite would round goes as text, and the column converts it."""
    if isinstance(value := values.parameter(value), Decimal):
        digits = "".join(map(str, value.as_tuple().digits)).rstrip("0")
        fits = len(digits) <= _REAL_DIGITS and abs(value.adjusted()) < 300
        if 2**53 < value.copy_abs() < 2**63 and value == int(value):
            return int(value)  # With its point, an INTEGER column would round it first.
        return float(value) if fits else repr(ExactFloat.of(value))
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value


@lru_cache(maxsize=1000)
def _uses_in(statement: Statement) -> tuple[str, list[tuple[str, str, Callable[[Any], Any]]]]:
    """Returns the text with a key for each use of a parameter, and its name and conversion."""
    uses: list[tuple[str, str, Callable[[Any], Any]]] = []

    def key_for(name: str, before: str, after: str) -> str:
        convert = _every_digit if _is_for_a_column(before.lower(), after.lower()) else _number
        uses.append((key := f"p{len(uses)}", name, convert))
        return f":{key}"

    return statement.with_parameters(key_for), uses


def _is_for_a_column(before: str, after: str) -> bool:
    """Whether the parameter between these is a column's whole value, and no part of a formula."""
    if not _ENDS_A_VALUE.match(after):
        return False
    count = 1
    while count:  # Only the brackets that the parameter stands in are left.
        before, count = re.subn(r"\([^()]*\)", "~", before)
    return bool(_STARTS_A_VALUE.search(before))
