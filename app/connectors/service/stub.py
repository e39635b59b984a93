"""What stands in for a service or a database. It has no login and no rate, and waits in the
case's time.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from metroline.config.databases import DatabaseSettings
from metroline.config.services import Remote
from metroline.connectors.connector import Connector
from metroline.connectors.service.service import Service
from metroline.connectors.sql.database import Database
from metroline.connectors.sql.statement import Result, Statement
from metroline.connectors.throttle import throttle_of
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.http import Reply, Request
from metroline.testing.lanes import After
from metroline.testing.stubs import StandIns


class Stoppable(Connector):
    _after: After
    _stops = 0

    def stop_for(self, seconds: float) -> None:
        self._stops += 1
        self.hold.set(f"The {self.kind} {self.name} takes no calls.")
        self._after(seconds, self._go_on)

    def _go_on(self) -> None:
        self._stops -= 1
        if not self._stops:
            self.hold.set(None)


class CaseDatabase(Database, Stoppable):
    def __init__(
        self, name: str, settings: DatabaseSettings, stand_ins: StandIns, after: After
    ) -> None:
        super().__init__(name, settings.model_copy(update={"rate": None}))
        self._stand_ins = stand_ins
        self._after = after

    def prepare(self, folder: Path) -> None:
        """A case needs no driver."""

    async def run(
        self, statement: Statement, parameters: Mapping[str, Any], context: RunContext = UNSCHEDULED
    ) -> Result:
        return self._stand_ins.run_sql(self.name, statement, parameters)


class CaseService(Service, Stoppable):
    def __init__(
        self, name: str, settings: Remote, stand_ins: StandIns, now: Callable[[], int], after: After
    ) -> None:
        super().__init__(name, settings.model_copy(update={"rate": None}), stand_ins)
        self._stand_ins = stand_ins
        self._now = now
        self._after = after

    async def call(self, request: Request) -> Reply:
        context, in_a_row = request.context, 0
        while True:
            reply = await self._stand_ins.call(request, self.name)
            throttle = throttle_of(reply, self._now() / 1000, in_a_row)
            if not (context.is_scheduled and throttle) or reply.status in request.expected:
                return reply
            self.stop_for(throttle.seconds)
            in_a_row += 1
            await context.suspend()
