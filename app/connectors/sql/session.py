"""One connection, on a thread of its own."""

import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from metroline.connectors.sql.driver import Driver, Parameters
from metroline.connectors.sql.failures import DatabaseDown, DatabaseUnavailable
from metroline.connectors.sql.statement import Result, Statement
from metroline.connectors.sql.values import rows_of
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.core.threads import Threads

log = logging.getLogger(__name__)

_clause_of = lru_cache(maxsize=1000)(text)
_UNSEEN = Result(rows=[], count=None)
#: How long a connection that hangs keeps the next from being opened.
TURN_SECONDS = 1.0


class NoConnection(DatabaseDown):
    pass


class TransactionResult(NamedTuple):
    """Of one transaction."""

    #: One for each set of parameters, once they are committed.
    results: list[Result] | Failure
    #: Without connecting and committing.
    seconds: float = 0.0
    #: The connection broke during the commit, or during a statement that may not roll back.
    is_in_doubt: bool = False


class SqlSession:
    def __init__(self, driver: Driver, name: str, connecting: Lock) -> None:
        self._driver = driver
        self._connecting = connecting
        self._connection: Connection | None = None
        self._cleanup = ExitStack()
        self._interrupt: Callable[[], None] = lambda: None
        self._confirm: Callable[[], None] = lambda: None
        self._is_ended = self._was_lost = False
        self._thread = Threads(1, f"database {name}")
        #: Set by `end`. It is done once the thread has disconnected.
        self.ending: Future[None] | None = None

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def submit(
        self, statement: Statement, parameters: Parameters, confirm: Callable[[], None]
    ) -> Future[TransactionResult]:
        """One at a time. `confirm` is called last before anything is stored, and may raise."""
        self._confirm = confirm
        return self._thread.submit(partial(self._run, statement, parameters))

    def end(self, is_busy: bool = False) -> None:
        """It begins no commit from now on."""
        self._is_ended = True
        self.ending = self.ending or self._thread.submit(self._disconnect)
        self._thread.close()
        if is_busy:
            self._interrupt()

    def _run(self, statement: Statement, parameters: Parameters) -> TransactionResult:
        was_connected = self.is_connected
        outcome = self._transact(statement, parameters)
        if was_connected and self._was_lost and not (outcome.is_in_doubt or self._is_ended):
            return self._transact(statement, parameters)  # The server may have closed it when idle.
        return outcome

    def _transact(self, statement: Statement, parameters: Parameters) -> TransactionResult:
        self._was_lost = may_be_stored = False
        try:
            connection = self._connection or self._connect()
            began = clock.monotonic()
            self._driver.begin(connection, len(parameters) > 1)
            if not self._driver.rolls_back:
                self._confirm()
                self._go_on()
                may_be_stored = True
            results = self._execute(connection, statement, parameters)
            seconds = clock.monotonic() - began
            if not may_be_stored:
                self._confirm()
            may_be_stored = True
            self._go_on()
            connection.commit()
        except Exception as error:  # noqa: BLE001 - The outcome has it.
            failure = self._driver.failure(error)
            self._was_lost = bool(self._connection and self._connection.invalidated)
            self._recover(failure)
            return TransactionResult(failure, is_in_doubt=may_be_stored and self._was_lost)
        return TransactionResult(results, seconds)

    def _execute(
        self, connection: Connection, statement: Statement, parameters: Parameters
    ) -> list[Result]:
        sql, bound = self._driver.bind(connection, statement, parameters)
        clause = _clause_of(sql)
        if bound[1:] and not (statement.most_rows or statement.is_query):
            connection.execute(clause, bound).close()
            return [_UNSEEN] * len(bound)
        results = []

        def take(columns: Sequence[str], found: Iterable[Sequence[Any]]) -> None:
            if statement.most_rows:
                rows = rows_of(statement, columns, found)
                results.append(Result(rows=rows, count=len(rows)))
            else:
                for _ in found:  # A query does its work as its rows are fetched.
                    self._go_on()
                results.append(_UNSEEN)

        for one in bound:
            if statement.is_query:
                self._driver.query(connection, clause, one, take)
                continue
            with connection.execute(clause, one) as found:
                if found.returns_rows:
                    take(list(found.keys()), found)
                else:
                    count = found.rowcount
                    results.append(Result(rows=[], count=count if count >= 0 else None))
        return results

    def _go_on(self) -> None:
        if self._is_ended:
            raise DatabaseUnavailable("nobody waits for it any more")

    def _connect(self) -> Connection:
        """One at a time: near its limit, PostgreSQL can refuse all of those that come at once."""
        has_turn = self._connecting.acquire(timeout=TURN_SECONDS)
        try:
            connection = self._cleanup.enter_context(self._driver.engine.connect())
            self._interrupt = self._driver.set_up(connection, self._cleanup)
            self._connection = connection
        except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
            raise NoConnection(self._driver.words(error)) from None
        finally:
            if has_turn:
                self._connecting.release()
        return connection

    def _recover(self, failure: Failure) -> None:
        """A database that is down may come back as another server, or as another file."""
        if self._connection and not (self._was_lost or isinstance(failure, DatabaseDown)):
            try:
                self._connection.info.clear()  # What it knows of the tables may be out of date.
                self._connection.rollback()
                # After a commit that has failed, SQLAlchemy does not pass the rollback on.
                self._connection.connection.rollback()
                return
            except Exception as error:  # noqa: BLE001 - Closing rolls back too.
                log.debug("A rollback has failed: %s", type(error).__name__)
        self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.invalidate()  # It closes without a word to a server that may be gone.
        self._connection, self._interrupt = None, lambda: None
        try:
            self._cleanup.close()
        except Exception as error:  # noqa: BLE001 - The connection is gone either way.
            log.debug("Closing a connection has failed: %s", type(error).__name__)
