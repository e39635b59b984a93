"""The databases of a project, and the check of each one's connection and login."""

import asyncio
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path

from metroline.config.databases import DatabaseSettings
from metroline.config.project import Project
from metroline.connectors.kind import CHECK_SECONDS, Kind
from metroline.connectors.sql.database import Database
from metroline.connectors.sql.statement import Statement
from metroline.connectors.sql.stub import CaseDatabase, SqlStub
from metroline.connectors.stubs import Stubbing, by_name
from metroline.core.errors import Failure
from metroline.core.findings import Finding


class Databases(Kind[Database]):
    stubs_field = by_name(SqlStub)

    def open(self, case: Stubbing | None) -> dict[str, Database]:
        make = partial(CaseDatabase, case=case) if case else Database
        return {name: make(name, of) for name, of in self.config.databases.items()}

    async def check(self, project: Project) -> list[Finding]:
        looks = (
            _look_at(name, one.settings, project.folder_of(("databases", name)))
            for name, one in self.items()
        )
        return await asyncio.gather(*looks)

    async def close(self) -> None:
        for database in self.values():
            database.close()


async def _look_at(name: str, settings: DatabaseSettings, folder: Path) -> Finding:
    about = f"The database {name} at {settings.address}"
    file = settings.address.partition(":///")[2]
    if settings.is_sqlite and not file.startswith("file:") and not (folder / file).exists():
        if not (folder / file).parent.is_dir():
            return Finding("problem", f"{about}: there is no folder {(folder / file).parent}.")
        return Finding("warning", f"{about} does not exist. A worker creates it, with no tables.")
    timeout = min(settings.timeout, timedelta(seconds=CHECK_SECONDS))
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
