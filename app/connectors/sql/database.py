"""A statement for a database: within its limits, and not while it is down."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metroline.config.databases import DatabaseSettings
from metroline.connectors.connector import Connector, Leave
from metroline.connectors.sql.failures import DatabaseDown, DatabaseUnavailable
from metroline.connectors.sql.statement import Result, Statement
from metroline.core.errors import Failure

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

    async def run(self, statement: Statement, parameters: Mapping[str, Any]) -> Result:
        """Return once it is committed. Raises a Failure or, in a flow, Interrupted."""
        while True:
            leave = await self._await_leave()
            with leave.calling():
                answer = await self._run_in_turn(statement, parameters, leave)
            if isinstance(answer, DatabaseUnavailable):
                if (is_certain := isinstance(answer, DatabaseDown)) and leave.turn and self.outage:
                    self.outage.acquit(leave.turn.message_id)
                await self._failed(leave, Failure(answer.discreet), is_certain)
            elif answer:
                self._answered(leave)
            if isinstance(answer, Failure):
                answer.add_context(self.name)
                raise answer
            if answer:
                return answer
            await leave.give_up()

    async def _run_in_turn(
        self, statement: Statement, parameters: Mapping[str, Any], leave: Leave
    ) -> Result | Failure | None:
        """None if its leave has lapsed."""
        assert self._pool
        await self._take_a_slot()
        try:
            if not await self._await_the_rate(leave) or leave.has_lapsed:
                return None
            return await self._pool.run(statement, parameters)
        finally:
            self._slots.release()

    def _empty_the_queue(self) -> None:
        """Or each that waits for a connection would find out for itself, one timeout at a time."""
        if self._pool and self.state == "down":
            self._pool.give_back()

    def close(self) -> None:
        if self._pool:
            self._pool.close()
