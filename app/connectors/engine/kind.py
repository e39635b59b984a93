"""The check of the engine. It changes nothing."""

import re
from collections.abc import AsyncIterator, Collection
from contextlib import suppress

from metroline.core.findings import Finding
from metroline.check.offline import scripts_of
from metroline.connectors.service.kind import alone
from metroline.config.document import read_text
from metroline.config.model import Bpms
from metroline.config.problems import ConfigError
from metroline.config.project import Project
from metroline.config.services import ENGINE
from metroline.connectors.engine.failures import EngineDown
from metroline.connectors.engine.history import why_markers_are_unseen
from metroline.connectors.engine.markers import CANNOT_HOLD
from metroline.connectors.engine.rest import Rest
from metroline.connectors.engine.rights import Rights
from metroline.core.errors import Failure
from metroline.http import Http

_CALL = re.compile(r"\.\s*(\w+)\s*\(")


async def look_at_engine(project: Project) -> list[Finding]:
    if not (bpms := project.config.bpms):
        return []
    calls: set[str] = set()
    for name in (*scripts_of(project), *map(str, project.config.scripts.libraries)):
        with suppress(ConfigError):  # That it cannot be read is a problem of its own.
            calls.update(_CALL.findall(read_text(project.folder / name)))
    http = Http()
    rest = Rest(bpms, alone(ENGINE, bpms, http) if bpms.is_a_service else http)
    try:
        return [finding async for finding in _findings(bpms, rest, calls)]
    except Failure as failure:
        return [Finding("problem", f"{failure.message[0].upper()}{failure.message[1:]}.")]
    finally:
        await http.close()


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
