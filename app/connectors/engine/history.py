"""Whether the engine's history keeps variables. No route tells its level, so data has to."""

from typing import Any

from metroline.connectors.engine.rest import Refusal, Rest
from metroline.connectors.engine.rights import Rights

TOO_LOW = (
    "the engine's history keeps no variables, as its history level is below `audit`. "
    "Set the level to `audit` or `full`"
)
#: Without it, a query of the history leaves out the variables that a process has removed.
WITH_DELETED: dict[str, Any] = {"includeDeleted": "true"}
OFF = "the engine's history level is `none`. Set it to `audit` or `full`"


async def why_markers_are_unseen(rest: Rest, rights: Rights) -> list[str] | None:
    """None if no cause is found, but the engine has no variable yet to tell by."""
    causes = [f"the engine's user {one}. Grant it" for one in await rights.lacking_for_once()]
    if await _is_off(rest):
        return [*causes, OFF]
    if causes:
        return causes
    keeps = await _keeps_variables(rest)
    return None if keeps is None else [] if keeps else [TOO_LOW]


async def _is_off(rest: Rest) -> bool:
    """Comments live in the history, and their route says so before it looks for the task."""
    try:
        await rest.get("task", "metroline", "comment", "metroline")
    except Refusal as refusal:
        return "History is not enabled" in refusal.text
    return False


async def _keeps_variables(rest: Rest) -> bool | None:
    # The newest instances count, since the level may have been another one before.
    newest = await rest.list(
        "history", "process-instance", unfinished="true", sortBy="startTime", sortOrder="desc"
    )
    if ids := ",".join(one["id"] for one in newest):
        live = await rest.count("variable-instance", processInstanceIdIn=ids)
        if await rest.count(
            "history", "variable-instance", processInstanceIdIn=ids, **WITH_DELETED
        ):
            return True
        if live:
            return False
    live = len(await rest.list("variable-instance", most=1, deserializeValues="false"))
    if await rest.list(
        "history", "variable-instance", most=1, deserializeValues="false", **WITH_DELETED
    ):
        return True
    return False if live else None
