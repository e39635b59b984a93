"""What a session needs of a database: values in and out, bounded waits, and what errors mean."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Dialect,
    Integer,
    NullPool,
    TextClause,
    create_engine,
    event,
    exc,
    literal_column,
    make_url,
    select,
)

from metroline.config.databases import DatabaseSettings
from metroline.connectors.sql import values
from metroline.connectors.sql.failures import (
    ConstraintViolated,
    DatabaseDown,
    DatabaseUnavailable,
    StatementFailed,
    ValueRefused,
)
from metroline.connectors.sql.statement import Statement
from metroline.core.errors import Failure
from metroline.core.printable import quoted

CONNECT_SECONDS = 10
#: For a statement that others wait behind. Past it, each is run by itself.
SHARED_SECONDS = 1.0
#: Of a query, in memory at once before they are counted.
FETCHED_ROWS = 100

#: Is given a query's columns and its rows.
Take = Callable[[Sequence[str], Iterable[Sequence[Any]]], None]
Parameters = Sequence[Mapping[str, Any]]

_PING = select(literal_column("1", Integer))


class Driver:
    """For any database that SQLAlchemy knows. All but `__init__` runs on a session's thread."""

    #: Whether a rollback is known to undo a statement. On a MyISAM table, for one, it does not.
    rolls_back = False

    def __init__(self, url: URL, settings: DatabaseSettings, **options: Any) -> None:
        self.seconds = settings.timeout.total_seconds()
        self.engine = create_engine(url, poolclass=NullPool, hide_parameters=True, **options)
        self._settings = settings
        if not settings.is_sqlite:
            event.listen(self.engine, "do_connect", self._log_in)

    @property
    def _secrets(self) -> list[str]:
        return self._settings.secrets

    def _log_in(self, dialect: Dialect, _: object, args: list[Any], named: dict[str, Any]) -> None:
        """With the login of the moment, as its files can be renewed."""
        now = url_of(self._settings)
        url = self.engine.url.set(username=now.username, password=now.password)
        args[:], renewed = dialect.create_connect_args(url.update_query_dict(now.query))
        named.update(renewed)

    def set_up(self, connection: Connection, cleanup: ExitStack) -> Callable[[], None]:
        """Returns how another thread ends the connection's wait."""
        return lambda: None

    def begin(self, connection: Connection, is_shared: bool) -> None:
        """A connection that was closed while idle fails here, where trying again is still safe."""
        connection.execute(_PING).close()

    def bind(
        self, connection: Connection, statement: Statement, parameters: Parameters
    ) -> tuple[str, Parameters]:
        """Returns the statement's text and each set of its parameters, as the driver needs them."""
        convert = values.parameter
        bound = [{name: convert(value) for name, value in one.items()} for one in parameters]
        return statement.text, bound

    def query(
        self, connection: Connection, clause: TextClause, bound: Mapping[str, Any], take: Take
    ) -> None:
        """Unless it streams, a driver loads a whole result, however large."""
        options = {"yield_per": FETCHED_ROWS}
        with connection.execute(clause, bound, execution_options=options) as found:
            take(list(found.keys()), found)

    def words(self, error: BaseException) -> str:
        return quoted(str(getattr(error, "orig", None) or error), *self._secrets).rstrip(".")

    def failure(self, error: Exception) -> Failure:
        """The database's words can quote the parameters, so the log gets fewer."""
        if not isinstance(error, exc.StatementError):
            return Failure.of(error)
        failure = self._kind_of(error)(self.words(error))
        failure.discreet = self._discreet(error)
        if getattr(error, "connection_invalidated", False):
            failure.discreet = f"the connection is lost: {failure.discreet}"
        return failure

    def _kind_of(self, error: exc.StatementError) -> type[Failure]:
        if isinstance(error, exc.DBAPIError) and error.connection_invalidated:
            return DatabaseUnavailable
        if getattr(error.orig, "pgcode", None) == "25006":  # Read-only, as psycopg2 tells it.
            return DatabaseDown
        if isinstance(error, exc.IntegrityError):
            return ConstraintViolated
        return ValueRefused if isinstance(error, exc.DataError) else StatementFailed

    def _discreet(self, error: exc.StatementError) -> str:
        """For the log. It has nothing that a trigger or a parameter could have put there."""
        return type(error.orig).__name__


def url_of(settings: DatabaseSettings) -> URL:
    try:
        url = make_url(settings.url.get_secret_value())
    except (ValueError, exc.ArgumentError):
        raise ValueError("its url cannot be read. Check its host and its port.") from None
    return url.set(password=settings.password.get_secret_value()) if settings.password else url
