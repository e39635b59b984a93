"""A statement for a database: within its limits, and not while it is down."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metroline.config.databases import DatabaseSettings
from metroline.connectors.circuit_breaker import Evidence
from metroline.connectors.connector import Connector, Diagnosis, SuspectedOutage
from metroline.connectors.sql.failures import DatabaseDown, DatabaseUnavailable
from metroline.connectors.sql.statement import Result, Statement
from metroline.core.errors import Failure
from metroline.core.run_context import UNSCHEDULED, RunContext

if TYPE_CHECKING:
    from metroline.connectors.sql.pool import Pool


class Database(Connector):
    kind = "database"

    def __init__(self, name: str, settings: DatabaseSettings) -> None:
        super().__init__(name, settings, settings.address)
        self.settings = settings
        self._pool: Pool | None = None
        self.hold.watchers.append(self._empty_the_queue)

    def prepare(self, folder: Path) -> None:
        """Load the driver, without connecting. Raises a ValueError."""
        if self._pool:
            return
        try:
            from metroline.connectors.sql.drivers import driver_for
            from metroline.connectors.sql.pool import Pool

            driver = driver_for(self.settings, folder)
        except ImportError as error:
            raise ValueError(f"the database {self.name} {self._needs(error)}") from None
        except ValueError as error:
            raise ValueError(f"the database {self.name}: {error}") from None
        connections = 1 if self.settings.is_sqlite else self.settings.connections
        self._pool = Pool(self.name, driver, connections)

    def _needs(self, error: ImportError) -> str:
        module = (error.name or "its driver").partition(".")[0]
        if self.address.startswith(("postgresql:", "postgresql+psycopg:")):
            return f"needs {module}. Run `pip install 'metroline[postgresql]'`."
        if "+pymysql:" in self.address:
            return f"needs {module}. Run `pip install 'metroline[mariadb]'`."
        if module == "sqlalchemy":
            return "needs sqlalchemy. Run `pip install 'metroline[sql]'`."
        return f"needs {module}. Install that driver with pip, beside `metroline[sql]`."

    async def run(
        self, statement: Statement, parameters: Mapping[str, Any], context: RunContext = UNSCHEDULED
    ) -> Result:
        """Return once it is committed. Raises a Failure or, in a flow, Interrupted."""
        assert self._pool
        try:
            send = partial(self._pool.run, statement, parameters, context.guard)
            return await self.guarded_call(context, send, _diagnose)
        except Failure as failure:
            failure.add_context(self.name)
            raise

    def _empty_the_queue(self) -> None:
        """Or each that waits for a connection would find out for itself, one timeout at a time."""
        if self._pool and self.state == "down":
            self._pool.give_back()

    def close(self) -> None:
        if self._pool:
            self._pool.close()


def _diagnose(outcome: Result | Failure) -> Diagnosis:
    if not isinstance(outcome, DatabaseUnavailable):
        return None
    is_down = isinstance(outcome, DatabaseDown)
    return SuspectedOutage(outcome.discreet, Evidence.CERTAIN if is_down else Evidence.WEAK)
