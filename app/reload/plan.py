"""From the files to the flows that are to be replaced. It blocks, and touches nothing that runs."""

import importlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from metroline.config.project import Overrides, Project
from metroline.connectors.resources import Resources
from metroline.connectors.service.kind import ServiceKind
from metroline.connectors.sql.kind import Databases
from metroline.core.errors import UsageError
from metroline.flow.build import try_to_build
from metroline.flow.flow import Flow
from metroline.flow.loading import refuse_with_all_mistakes
from metroline.reload.changes import is_changed, needing_a_restart, with_what_stays


class NeedsRestart(UsageError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"Only a restart can change {', '.join(names)}. Restart the worker, or undo that."
        )


class Plan(NamedTuple):
    project: Project
    resources: Resources
    #: Those that are new or have changed.
    flows: dict[str, Flow]
    removed: list[str]


@dataclass
class Planner:
    project: Project
    resources: Resources
    overrides: Overrides
    #: Raises a UsageError for a flow that may not run here.
    vet: Callable[[Flow], None]
    #: Is told of each project that is about to run.
    on_reload: Callable[[Project], None]

    def __post_init__(self) -> None:
        self._has_metro = bool(self.project.config.metro.lines)
        #: The last one that could be read, which may name files that the running one does not.
        self.latest = self.project
        #: The flows that were built, and are not to run. The event loop releases them.
        self.unused: list[Flow] = []
        #: What the files of `python` steps held when they were imported.
        self._modules: dict[Path, bytes] = {}
        self._changed_modules()

    def plan(self, running: Mapping[str, Flow]) -> Plan:
        """Raises a UsageError that says what is wrong."""
        old = self.project
        new, problems = Project.read(old.document.path, self.overrides)
        self.latest = new
        refuse_with_all_mistakes(new, problems)
        if names := needing_a_restart(old, new, self._has_metro):
            raise NeedsRestart(names)
        self.latest = new = replace(new, config=with_what_stays(old, new), secrets=old.secrets)
        resources = self._resources_of(new)
        importlib.invalidate_caches()
        built, problems = try_to_build(new, resources)
        self.unused = list(built.values())
        if modules := self._changed_modules():
            raise NeedsRestart(modules)
        new.document.refuse(problems)
        for flow in built.values():
            self.vet(flow)
        flows = {
            name: flow
            for name, flow in built.items()
            if name not in running or is_changed(running[name], flow, old, new)
        }
        self.unused = [flow for name, flow in built.items() if name not in flows]
        self.on_reload(new)
        return Plan(new, resources, flows, [name for name in running if name not in built])

    def _resources_of(self, new: Project) -> Resources:
        """A system that has not changed keeps its connections, its limits and its outage."""
        old = self.resources
        services, databases = ServiceKind(new.config, old.http), Databases(new.config, old.http)
        for name, service in old.services.items():
            if service.settings is new.config.services.get(name):
                services[name] = service
        for name, database in old.databases.items():
            if database.settings is new.config.databases.get(name):
                databases[name] = database
        return replace(old, services=services, databases=databases)

    def _changed_modules(self) -> list[str]:
        """Python imports a module once, so its flows would get a new version and run the old."""
        files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        imported, changed = {one for one in files if isinstance(one, str)}, []
        for file in sorted(self.latest.step_files):
            if str(file) in imported:
                content = file.read_bytes()
                if self._modules.setdefault(file, content) != content:
                    changed.append(f"the Python module {file.name}")
        return changed
