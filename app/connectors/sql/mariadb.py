"""MariaDB and MySQL, whose drivers tell an error by its number."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

from sqlalchemy import (
    Connection,
    TextClause,
    exc,
)

from metroline.connectors.sql.driver import (
    Driver,
    Parameters,
    Take,
)
from metroline.connectors.sql.failures import (
    ConstraintViolated,
    DatabaseDown,
    DatabaseUnavailable,
    ValueRefused,
)
from metroline.connectors.sql.statement import Statement
from metroline.core.errors import Failure

#: An option of the server forbids the statement. Only `read-only` makes that an outage.
_FORBIDDEN = 1290
_KINDS: dict[type[Failure], tuple[int, ...]] = {
    # The disk or the table is full, a cluster's node is not ready, a shutdown, and read-only.
    DatabaseDown: (1021, 1114, 1047, 1053, 1792, 1836),
    # A lock's or the statement's time is up, or an operator has ended it.
    DatabaseUnavailable: (1205, 1317, 1969, 3024),
    # A column has no default, and a CHECK in MySQL and in MariaDB.
    ConstraintViolated: (1364, 3819, 4025),
    ValueRefused: (1264, 1265, 1292, 1366, 1406),
}
#: PyMySQL writes each zero of an exponent into the statement. No column holds this many.
_MOST_ZEROS = 400


class Mariadb(Driver):
    def set_up(self, connection: Connection, cleanup: ExitStack) -> Callable[[], None]:
        if getattr(connection.dialect, "is_mariadb", False):
            connection.exec_driver_sql(f"SET max_statement_time = {self.seconds:f}")
            connection.commit()
        return super().set_up(connection, cleanup)

    def bind(
        self, connection: Connection, statement: Statement, parameters: Parameters
    ) -> tuple[str, Parameters]:
        text, bound = super().bind(connection, statement, parameters)
        for name, value in chain.from_iterable(one.items() for one in bound):
            if isinstance(value, Decimal) and abs(value.adjusted()) > _MOST_ZEROS:
                raise ValueRefused(f":{name} has over {_MOST_ZEROS} digits, and fits no column")
        return text, bound

    def query(
        self, connection: Connection, clause: TextClause, bound: Mapping[str, Any], take: Take
    ) -> None:
        def take_with_times(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
            take(columns, ([*map(_time_as_text, row)] for row in rows))

        super().query(connection, clause, bound, take_with_times)

    def _kind_of(self, error: exc.StatementError) -> type[Failure]:
        if (number := _number_of(error)) == _FORBIDDEN and "read-only" in str(error.orig):
            return DatabaseDown
        kinds = (kind for kind, numbers in _KINDS.items() if number in numbers)
        return next(kinds, None) or super()._kind_of(error)

    def _discreet(self, error: exc.StatementError) -> str:
        kind, number = super()._discreet(error), _number_of(error)
        if number in (_FORBIDDEN, 1792, 1836) and self._kind_of(error) is DatabaseDown:
            return f"it is read-only (error {number})"
        return f"{kind} (error {number})" if number else kind


def _number_of(error: exc.StatementError) -> int | None:
    first = next(iter(getattr(error.orig, "args", ())), None)
    return first if isinstance(first, int) else None


def _time_as_text(value: Any) -> Any:
    """A TIME comes as a timedelta, as it can be negative or over 24 hours."""
    if not isinstance(value, timedelta):
        return value
    hours, rest = divmod(abs(value), timedelta(hours=1))
    return f"{'-' if value.days < 0 else ''}{hours:02}{str(rest)[1:]}"
