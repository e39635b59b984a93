"""The process engine of a project, and the check of its login, rights and history."""

import re
from collections.abc import AsyncIterator, Collection, Coroutine, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from metroline.config.document import read_text
from metroline.config.problems import ConfigError
from metroline.config.project import Project
from metroline.config.services import ENGINE, Bpms
from metroline.connectors.connector import Connector
from metroline.connectors.engine.engine import Engine, Processes
from metroline.connectors.engine.failures import EngineDown
from metroline.connectors.engine.history import why_markers_are_unseen
from metroline.connectors.engine.markers import CANNOT_HOLD
from metroline.connectors.engine.rest import Rest
from metroline.connectors.engine.rights import Rights
from metroline.connectors.engine.stub import BpmsStub, CaseEngine
from metroline.connectors.kind import Kind
from metroline.connectors.service.service import Service
from metroline.connectors.stubs import Stubbing, one_or_many
from metroline.core.errors import Failure
from metroline.core.findings import Finding
from metroline.core.health import Health
from metroline.http import Caller

_CALL = re.compile(r"\.\s*(\w+)\s*\(")


class Engines(Kind[Processes]):
    """It holds one under the name ENGINE, if the project has a `bpms`."""

    stubs_field = (one_or_many(BpmsStub), ())

    def open(self, case: Stubbing | None) -> dict[str, Processes]:
        #: The files of the flows' scripts. Their calls decide which rights `check` asks for.
        self.scripts: set[Path] = set()
        self._caller: Caller = self.http
        if not (bpms := self.config.bpms):
            return {}
        if bpms.is_a_service:
            self._caller = Service(ENGINE, bpms, self.http)
        once = bpms.delivery == "once"
        return {ENGINE: CaseEngine(case, once) if case else Engine(bpms, self._caller)}

    def connectors(self) -> Iterable[Connector]:
        return [self._caller] if isinstance(self._caller, Service) else []

    def watches(self, health: Health) -> list[Coroutine[Any, Any, None]]:
        real = (one for one in self.values() if isinstance(one, Engine))
        return [one.marker_watch.watch(health) for one in real if one.once]

    async def check(self, project: Project) -> list[Finding]:
        if not (bpms := project.config.bpms):
            return []
        calls: set[str] = set()
        for file in self.scripts:
            with suppress(ConfigError):  # That it cannot be read is a problem of its own.
                calls.update(_CALL.findall(read_text(file)))
        try:
            return [finding async for finding in _findings(bpms, Rest(bpms, self._caller), calls)]
        except Failure as failure:
            return [Finding("problem", f"{failure.message[0].upper()}{failure.message[1:]}.")]


async def _findings(bpms: Bpms, rest: Rest, calls: Collection[str]) -> AsyncIterator[Finding]:
    await rest.get("process-definition", "count")
    if bpms.delivery == "once":
        await rest.get("history", "variable-instance", "count", variableName="metroline_")
    yield Finding("ok", f"The engine at {bpms.url} answers.")
    rights = Rights(rest)
    try:
        if bpms.tenant and not await rest.count("process-definition", tenantIdIn=bpms.tenant):
            yield Finding(
                "warning",
                f"The engine shows no process of the tenant {bpms.tenant}. Check bpms.tenant, and "
                "that the engine's user is a member of it.",
            )
        for lacking in await rights.lacking_for(calls):
            yield Finding("problem", f"The engine's user {lacking}.")
        causes = await why_markers_are_unseen(rest, rights) if bpms.delivery == "once" else []
    except EngineDown:
        raise
    except (Failure, LookupError, TypeError) as error:
        # A gateway may let through only what the flows need, and answer the rest in its own way.
        cause = Failure.of(error).message
        yield Finding("warning", f"The engine's rights and history are not known: {cause}.")
        return
    for cause in causes or ():
        yield Finding("problem", f"{CANNOT_HOLD}: {cause}, or set `bpms.delivery: direct`.")
    if causes is None:
        yield Finding(
            "warning",
            "The engine shows no variable yet, so its history level cannot be told. "
            "`delivery: once` needs `audit` or `full`. The worker warns if it is lower.",
        )
