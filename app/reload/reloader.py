"""Reloads on SIGHUP or on a save. Either all of a change is taken up, or none of it."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from metroline.config.renewal import file_versions
from metroline.config.secrets import (
    named_secrets,
    named_variables,
    remember_secrets,
    remember_variables,
)
from metroline.connectors.sql.database import Database
from metroline.core import hangup
from metroline.core.errors import UsageError
from metroline.core.threads import in_thread
from metroline.flow.flow import Flow
from metroline.reload.plan import Plan, Planner
from metroline.renewals import renew_from_files
from metroline.runtime import Agents, InletHost, Spawn
from metroline.tables.dead_letters.commands import About

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.3


class Reloader:
    def __init__(
        self,
        agents: Agents,
        planner: Planner,
        host: InletHost,
        spawn: Spawn,
        traced: Callable[[dict[str, Flow]], dict[str, Flow]],
    ) -> None:
        self._agents = agents
        self._planner = planner
        self._host = host
        self._spawn = spawn
        self._traced = traced
        self._health = agents.health.optional()
        self._refusal = self._health.condition()
        #: However often it is asked during one reload, one more follows.
        self._asked = asyncio.Event()
        self._retired: asyncio.Future[Any] | None = None

    async def run(self) -> None:
        self._renewing = self._spawn(renew_from_files(self._planner.project, self._health))
        if self._agents.config.reload_scripts:
            self._spawn(self._watch_files())
        with hangup.listening(self._asked.set):
            while True:
                await self._asked.wait()
                self._asked.clear()
                if plan := await self._plan():
                    await self._apply(plan)

    async def _watch_files(self) -> None:
        """The first look reloads too, since a file may have been saved during the start."""
        loaded, seen = None, await in_thread(self._look)
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            before, seen = seen, await in_thread(self._look)
            if seen == before != loaded:  # An editor may take several writes to save a file.
                loaded = seen
                self._asked.set()

    def _look(self) -> Mapping[Path, object]:
        files = sorted({*self._planner.project.files, *self._planner.latest.files})
        return dict(zip(files, file_versions(files), strict=True))

    async def _plan(self) -> Plan | None:
        planner, running = self._planner, self._agents.built
        try:
            plan = await in_thread(lambda: planner.plan(running))
        except Exception as error:
            if not isinstance(error, UsageError | OSError):
                log.exception("The reload has failed")
            self._refusal.report(f"The reload was refused, and all runs as before. {error}")
            # Reading the files has put their secrets in the place of those that are in use.
            remember_secrets((), planner.project.config)
            remember_variables(planner.project.document.data)
            plan = None
        self._follow_unchanged(planner.unused if plan else ())
        while planner.unused:
            planner.unused.pop().services.release()
        return plan

    def _follow_unchanged(self, flows: Iterable[Flow]) -> None:
        """A new description or owner needs no drain. A trial builds a flow from its document."""
        for flow in flows:
            agent = self._agents.flows[flow.name]
            agent.settings = agent.flow.settings = flow.settings
            agent.flow.document = flow.document

    async def _apply(self, plan: Plan) -> None:
        agents, planner, (project, resources, flows, removed) = self._agents, self._planner, plan
        before = {name: flow.version for name, flow in agents.built.items()}
        kept = resources.databases.values()
        databases = [one for one in planner.resources.databases.values() if one not in kept]
        named = (*named_variables(project.document.data), *named_secrets((), project.config))
        project.secrets.note(named)
        retired = await agents.replace(
            project.config, self._traced(flows), removed, resources.connectors, self._host
        )
        planner.project, planner.resources = project, resources
        self._retired = self._spawn(_close_after([retired, self._retired], databases))
        self._renewing.cancel()
        self._renewing = self._spawn(renew_from_files(project, self._health))
        self._refusal.resolve()
        changes = {name: _change(before.get(name), flow.version) for name, flow in flows.items()}
        changes |= {name: f"removed the version {before[name]}" for name in removed}
        log.info("Reloaded: %s", ", ".join(changes) or "no flow has changed")
        self._spawn(self._audit(changes))

    async def _audit(self, changes: Mapping[str, str]) -> None:
        by, audit = f"The worker at {self._agents.url}", self._agents.letters.audit
        entries = ((f"{what} of {name}", "", About([name])) for name, what in changes.items())
        await asyncio.gather(*(audit(by, "reload", *entry) for entry in entries))


def _change(old: str | None, new: str) -> str:
    if old is None:
        return f"started the version {new}"
    if old == new:
        return f"took up new settings for the version {new}"
    return f"went from the version {old} to {new}"


async def _close_after(users: list[asyncio.Future[Any] | None], databases: list[Database]) -> None:
    await asyncio.wait([one for one in users if one])
    for database in databases:
        database.close()
