"""What stands in for a server: in a case, and in `metroline dev --no-servers`."""

import logging
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from metroline.config.servers import ServerSettings
from metroline.connectors.servers.server import Server
from metroline.connectors.servers.session import Refused, Request, ServerDown, UseNodes
from metroline.connectors.stubs import Answers, Json, Stub, Stubbing
from metroline.core.call_guard import CallResult
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.formats.documents import write_json

log = logging.getLogger(__name__)


class ServerStub(Stub):
    outcome: Literal["ok", "fail", "down"] = "ok"
    values: dict[str, Json] = Field(default_factory=dict)
    """What an `opcua` step reads, by the names under `read`, and a call's `outputs`."""


class PlayedServer(Server):
    """It logs what it is asked, and says yes. A node reads as what was last written to it."""

    is_played = True

    def __init__(self, name: str, settings: ServerSettings) -> None:
        super().__init__(name, settings)
        self._nodes: dict[str, Any] = {}

    def prepare(self, folder: Path) -> None:
        """It needs no library."""

    async def perform(self, request: Request, context: RunContext = UNSCHEDULED) -> Any:
        sent = write_json(request.fields()).decode()
        log.info("Not sent to %s: %s %.1000s", self.name, request.target, sent)
        if not isinstance(request, UseNodes):
            return None
        self._nodes |= request.write
        read = {name: self._nodes.get(node) for name, node in request.read.items()}
        return read | ({"outputs": []} if request.call else {})


class CaseServer(PlayedServer):
    def __init__(self, name: str, settings: ServerSettings, case: Stubbing) -> None:
        super().__init__(name, settings)
        self._case = case
        self._answers: Answers[ServerStub] = case.answers("servers", name)

    async def perform(self, request: Request, context: RunContext = UNSCHEDULED) -> Any:
        self._case.asked["sent"].append({"server": self.name, **request.fields()})
        needs_answer = isinstance(request, UseNodes) and bool(request.read or request.call)
        is_stubbed = needs_answer or self.name in self._case.stubs.servers
        stub = self._answers.to(request.target) if is_stubbed else ServerStub()
        if not is_stubbed:
            self._case.note_unanswered("servers", request.target)
        if (guard := context.guard) and request.has_effect and stub.outcome != "down":
            await guard.before_effect()
            guard.note(CallResult.TOOK_EFFECT if stub.outcome == "ok" else CallResult.NO_EFFECT)
        if stub.outcome == "down":
            raise ServerDown(f"{self.name}: it cannot be reached")
        if stub.outcome == "fail":
            raise Refused(f"{self.name}: it refuses that")
        return stub.values
