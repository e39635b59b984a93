"""The check of each database's connection and login. It changes nothing."""

import asyncio
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from metroline.core.findings import Finding
from metroline.connectors.service.kind import PATIENCE_SECONDS
from metroline.config.databases import DatabaseSettings
from metroline.config.project import Project
from metroline.connectors.sql.database import Database
from metroline.connectors.sql.statement import Statement
from metroline.core.errors import Failure


async def look_at_databases(project: Project) -> list[Finding]:
    looks = (_look_at(*one, project.folder) for one in project.config.databases.items())
    return list(await asyncio.gather(*looks))


async def _look_at(name: str, settings: DatabaseSettings, folder: Path) -> Finding:
    about, file = (
        f"The database {name} at {settings.address}",
        settings.address.partition(":///")[2],
    )
    if settings.is_sqlite and not file.startswith("file:") and not (folder / file).exists():
        if not (folder / file).parent.is_dir():
            return Finding("problem", f"{about}: there is no folder {(folder / file).parent}.")
        return Finding("warning", f"{about} does not exist. A worker creates it, with no tables.")
    timeout = min(settings.timeout, timedelta(seconds=PATIENCE_SECONDS))
    alone = settings.model_copy(update={"rate": None, "timeout": timeout})
    probe = "SELECT 1 FROM DUAL" if settings.address.startswith("oracle") else "SELECT 1"
    with closing(Database(name, alone)) as database:
        try:
            database.prepare(folder)
            await database.run(Statement(probe), {})
        except ValueError as error:
            return Finding("problem", f"T{str(error)[1:]}")
        except Failure as failure:
            return Finding("problem", f"{about}{failure.message.removeprefix(name)}.")
    return Finding("ok", f"{about} answers.")
