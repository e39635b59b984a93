"""PostgreSQL, through psycopg."""

import logging
import math
import os
import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import chain, islice
from typing import Any

import msgspec
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from sqlalchemy import (
    URL,
    Connection,
    TextClause,
    event,
    exc,
)

from metroline.config.databases import DatabaseSettings
from metroline.connectors.sql import postgresql_types as types
from metroline.connectors.sql import values
from metroline.connectors.sql.driver import (
    CONNECT_SECONDS,
    SHARED_SECONDS,
    Driver,
    Parameters,
    Take,
)
from metroline.connectors.sql.failures import (
    DatabaseDown,
    DatabaseUnavailable,
)
from metroline.connectors.sql.statement import Statement
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.core.printable import quoted
from metroline.formats.exact_float import ExactFloat

#: Below PostgreSQL's deadlock_timeout, so a shared transaction gives way before another is ended.
SHARED_LOCK_SECONDS = 0.1
#: How long a connection remembers the types of a statement's parameters. A table can be altered.
DESCRIBED_SECONDS = 5.0
_OUR_WAY = "metroline_execute"


class Postgresql(Driver):
    rolls_back = True
    #: Of SQLSTATEs: the connection, resources, an operator or a timeout, the disk, and a standby.
    _UNAVAILABLE = ("08", "53", "57", "58", "55P03", "25006")

    def __init__(self, url: URL, settings: DatabaseSettings) -> None:
        seconds = math.ceil(min(settings.timeout.total_seconds(), CONNECT_SECONDS))
        defaults = {"connect_timeout": str(seconds), "application_name": "metroline"}
        url = url.update_query_dict({k: v for k, v in defaults.items() if k not in url.query})
        exactly = msgspec.json.Decoder(float_hook=ExactFloat).decode
        super().__init__(url, settings, json_deserializer=exactly, client_encoding="utf8")
        event.listen(self.engine, "do_execute", _execute_our_way)
        logging.getLogger("psycopg").addFilter(_without_error_texts)

    def bind(
        self, connection: Connection, statement: Statement, parameters: Parameters
    ) -> tuple[str, Parameters]:
        known, now = connection.info.setdefault("conversions", {}), clock.monotonic()
        until, conversions = known.get(statement.text, (0.0, []))
        if now > until:
            conversions = _conversions(connection, statement, parameters[0])
            known[statement.text] = now + DESCRIBED_SECONDS, conversions
        bound = [{name: convert(one[name]) for name, convert in conversions} for one in parameters]
        return statement.text, bound

    def query(
        self, connection: Connection, clause: TextClause, bound: Mapping[str, Any], take: Take
    ) -> None:
        """SQLAlchemy would stream from a server's cursor, at four more round trips."""

        def stream(cursor: Any, text: str, parameters: Any) -> None:
            with closing(cursor.stream(text, parameters)) as rows:
                first = list(islice(rows, 1))
                take([column.name for column in cursor.description or ()], chain(first, rows))

        connection.execute(clause, bound, execution_options={_OUR_WAY: stream}).close()

    def set_up(self, connection: Connection, cleanup: ExitStack) -> Callable[[], None]:
        """The server ends a slow statement. The wait for a silent server ends with its socket."""
        own: Any = connection.connection.driver_connection
        line = cleanup.enter_context(socket.socket(fileno=os.dup(own.fileno())))
        milliseconds = min(math.ceil(self.seconds * 1000), 2**31 - 1)
        connection.exec_driver_sql(
            f"SET statement_timeout = {milliseconds}; "
            "SET DateStyle = ISO; SET IntervalStyle = iso_8601; SET extra_float_digits = 3; "
            # Or a frozen worker would keep its locks.
            f"SET idle_in_transaction_session_timeout = {max(milliseconds, 10_000)}"
        )
        types.register_loaders(own, connection.exec_driver_sql(types.OWN_ARRAYS))
        connection.commit()

        def interrupt() -> None:
            with suppress(OSError):  # It has closed meanwhile.
                line.shutdown(socket.SHUT_RDWR)

        return interrupt

    def begin(self, connection: Connection, is_shared: bool) -> None:
        if is_shared:
            connection.exec_driver_sql(
                f"SELECT set_config('lock_timeout', '{SHARED_LOCK_SECONDS}s', true), "
                f"set_config('statement_timeout', '{min(SHARED_SECONDS, self.seconds)}s', true)"
            )

    def _kind_of(self, error: exc.StatementError) -> type[Failure]:
        state = getattr(error.orig, "sqlstate", None) or ""
        if state in ("25006", "53100"):  # It is read-only, or its disk is full.
            return DatabaseDown
        return (
            DatabaseUnavailable if state.startswith(self._UNAVAILABLE) else super()._kind_of(error)
        )

    def _discreet(self, error: exc.StatementError) -> str:
        """A function can raise any SQLSTATE with any text, and its errors have a context."""
        diagnosis: Any = getattr(error.orig, "diag", None)
        if not (diagnosis and (state := diagnosis.sqlstate)):
            return super()._discreet(error)
        kind = f"{type(error.orig).__name__} (SQLSTATE {state})"
        if diagnosis.context:
            return kind
        if state.startswith("42") and diagnosis.statement_position:  # It quotes only the statement.
            return quoted(diagnosis.message_primary, *self._secrets)
        names = (diagnosis.table_name, diagnosis.column_name, diagnosis.constraint_name)
        return quoted(", ".join(filter(None, (kind, *names))))


def _conversions(
    connection: Connection, statement: Statement, parameters: Mapping[str, Any]
) -> list[tuple[str, Callable[[Any], Any]]]:
    """Ask the server which type it expects of each parameter. A text or a list does not tell."""
    names, oids = list(parameters), list[int]()
    if not names:
        return []

    def describe(cursor: Any, *_: object) -> None:
        cursor.execute("SELECT")  # A pooler keeps to one server only within a transaction.
        own, dumpers = cursor.connection.pgconn, Transformer(cursor)
        given = [values.parameter(value) for value in parameters.values()]
        sent = [0 if one is None else dumpers.get_dumper(one, PyFormat.AUTO).oid for one in given]
        _checked(own.prepare(b"", statement.numbered(names).encode(), sent))
        described = _checked(own.describe_prepared(b""))
        oids.extend(map(described.param_type, range(len(names))))

    connection.exec_driver_sql("", execution_options={_OUR_WAY: describe}).close()
    found = connection.exec_driver_sql(types.OUTPUT_FUNCTIONS, (oids,))
    return [(name, types.conversion(name, *row)) for name, row in zip(names, found, strict=True)]


def _checked(result: Any) -> Any:
    if result.status != ExecStatus.COMMAND_OK:
        raise error_from_result(result)
    return result


def _execute_our_way(cursor: Any, statement: str, parameters: Any, context: Any) -> bool:
    """False leaves the statement to SQLAlchemy, which wraps the errors either way."""
    if execute := context.execution_options.get(_OUR_WAY):
        execute(cursor, statement, parameters)
    return bool(execute)


def _without_error_texts(record: logging.LogRecord) -> bool:
    """If two statements of a batch fail, psycopg raises one error and logs the other."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            type(one).__name__ if isinstance(one, Exception) else one for one in record.args
        )
    return True
