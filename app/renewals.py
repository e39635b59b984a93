"""Keeps a worker's logins in step with their files, and says so if it cannot."""

import asyncio
import logging

from metroline.config.project import Project
from metroline.config.renewal import watched_in
from metroline.core.health import Health
from metroline.core.threads import in_thread

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0


async def renew_from_files(project: Project, health: Health) -> None:
    concerns = {one: health.condition() for one in await in_thread(lambda: watched_in(project))}
    try:
        while concerns:
            await asyncio.sleep(LOOK_SECONDS)
            for renewed in await in_thread(lambda: [one for one in concerns if one.look()]):
                log.info("Renewed %s from its files", renewed.name)
            for one, condition in concerns.items():
                condition.report(one.trouble) if one.trouble else condition.resolve()
    finally:  # A reload starts another watch in its place.
        for condition in concerns.values():
            condition.withdraw()
