"""Loads a script again when its file or a library changes."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path

from metroline.core.health import Health
from metroline.flow.flow import Flow
from metroline.flow.steps.script import RunScript

log = logging.getLogger(__name__)

POLL_SECONDS = 0.3


async def reload_scripts(flows: Iterable[Flow], health: Health) -> None:
    watches = [
        _watch(flow, step, health)
        for flow in flows
        for stage in flow.all_stages()
        if isinstance(step := getattr(stage.step, "__wrapped__", stage.step), RunScript)
    ]
    await asyncio.gather(*watches)


async def _watch(flow: Flow, script: RunScript, health: Health) -> None:
    condition = health.condition()
    loaded = seen = [*map(_version, script.files)]
    while True:
        await asyncio.sleep(POLL_SECONDS)
        before, seen = seen, [*map(_version, script.files)]
        if seen == before != loaded:  # An editor may take several writes to save it.
            loaded = seen
            try:
                script.load()
            except ValueError as error:
                condition.report(
                    f"The old {script.path.name} stays, as the new one is wrong: {error}"
                )
            else:
                flow.version = flow.digest()
                condition.withdraw()
                log.info("Reloaded %s", script.path.name)


def _version(path: Path) -> object:
    try:
        status = path.stat()
    except OSError as error:
        return error.errno
    return status.st_mtime_ns, status.st_size, status.st_ino
