"""What stands in for the engine, for other systems and for Python functions."""

from collections.abc import Mapping
from typing import Any

from multidict import CIMultiDict

from metroline.config.model import Config
from metroline.connectors.sql.failures import ConstraintViolated, DatabaseDown, StatementFailed
from metroline.connectors.sql.statement import Result, Statement
from metroline.connectors.sql.values import rows_of
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.flow.steps.python import RunPython
from metroline.formats.documents import write_json
from metroline.http import NoReply, Reply, Request
from metroline.message import Message
from metroline.connectors.engine.stub import CaseEngine
from metroline.testing.model import Stubs
from metroline.connectors.stubs import Answers


class StandIns:
    """It is the HTTP client of one case, and notes what it is asked."""

    def __init__(self, stubs: Stubs, config: Config) -> None:
        once = bool(config.bpms and config.bpms.delivery == "once")
        self.calls: list[dict[str, Any]] = []
        self.statements: list[dict[str, Any]] = []
        self.unstubbed: list[str] = []
        self.engine = CaseEngine(Answers(stubs.bpms, "bpms", self.unstubbed), once)
        self._http = Answers(stubs.http, "http", self.unstubbed)
        self._python = Answers(stubs.python, "python", self.unstubbed)
        self._services = {
            name: Answers(stubs.services.get(name, ()), f"services.{name}", self.unstubbed)
            for name in config.services
            if name in stubs.services or not stubs.http
        }
        self._databases = {
            name: Answers(stubs.databases.get(name, ()), f"databases.{name}", self.unstubbed)
            for name in config.databases
        }

    def run_sql(self, name: str, statement: Statement, parameters: Mapping[str, Any]) -> Result:
        text = " ".join(statement.text.split())
        self.statements.append({"database": name, "statement": text, "params": parameters})
        stub = self._databases[name].to(text)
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

    async def call(self, request: Request, service: str = "") -> Reply:
        method, url, headers, body, *_ = request
        headers = {str(name): text for name, text in headers.items()}
        self.calls.append({"method": method, "url": str(url), "body": body, "headers": headers})
        stub = self._services.get(service, self._http).to(f"{method} {url}")
        if stub.status == "down":
            raise NoReply(f"{url.origin()} cannot be reached")
        is_json = "json_" in stub.model_fields_set
        content = write_json(stub.json_) if is_json else stub.body.encode()
        return Reply(int(stub.status), content, "utf-8", CIMultiDict(stub.headers))

    async def run_python(self, step: RunPython, message: Message, context: RunContext) -> Message:
        stub = self._python.to(step.name)
        if stub.outcome == "fail":
            raise Failure(f"{step.name} failed")
        if stub.outcome == "run":
            return await step.run(message, context)
        if not (new := stub.returns):
            return message
        given = new.model_fields_set
        return message.replace(
            key=new.key if "key" in given else message.raw_key,
            value=new.raw_value if given & {"value", "json_"} else message.raw_value,
            attributes=new.headers,
        )
