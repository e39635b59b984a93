"""What stands in for a database, and what a case may say of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from metroline.config.databases import DatabaseSettings
from metroline.connectors.sql.database import Database
from metroline.connectors.sql.failures import ConstraintViolated, DatabaseDown, StatementFailed
from metroline.connectors.sql.statement import Result, Statement
from metroline.connectors.sql.values import rows_of
from metroline.connectors.stubs import Answers, Json, Stub, Stubbing
from metroline.core.call_guard import CallResult
from metroline.core.run_context import UNSCHEDULED, RunContext


class SqlStub(Stub):
    outcome: Literal["ok", "violation", "fail", "down"] = "ok"
    rows: list[dict[str, Json]] | None = None
    count: int | None = None
    constraint: str = "a constraint"


class CaseDatabase(Database):
    def __init__(self, name: str, settings: DatabaseSettings, case: Stubbing) -> None:
        super().__init__(name, settings)
        self._statements = case.asked["statements"]
        self._answers: Answers[SqlStub] = case.answers("databases", name)

    def prepare(self, folder: Path) -> None:
        """A case needs no driver."""

    async def run(
        self, statement: Statement, parameters: Mapping[str, Any], context: RunContext = UNSCHEDULED
    ) -> Result:
        name, text = self.name, " ".join(statement.text.split())
        self._statements.append({"database": name, "statement": text, "params": parameters})
        stub = self._answers.to(text)
        if (guard := context.guard) and stub.outcome != "down":
            await guard.before_effect()
            guard.note(CallResult.TOOK_EFFECT if stub.outcome == "ok" else CallResult.NO_EFFECT)
        match stub.outcome:
            case "violation":
                raise ConstraintViolated(f"{name}: the statement violates {stub.constraint}")
            case "fail":
                raise StatementFailed(f"{name}: the statement has failed")
            case "down":
                raise DatabaseDown(f"{name}: it cannot be reached")
        rows = stub.rows or []
        if rows and statement.most_rows:  # For its limits.
            rows_of(statement, ["row"], ([row] for row in rows))
        count = 1 if stub.rows is None and not statement.is_query else len(rows)
        return Result(rows=rows, count=count if stub.count is None else stub.count)
