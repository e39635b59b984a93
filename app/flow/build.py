"""From the configuration's blocks to flows, with every mistake placed at its line."""

from collections import Counter
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from metroline.config.flows import FlowSettings
from metroline.config.problems import KeyPath, Problem, problems_of, suggest
from metroline.config.project import Project
from metroline.flow.flow import Flow, Stage
from metroline.flow.step import Outside, Site
from metroline.flow.steps import STEPS


def build_flows(project: Project, outside: Outside) -> dict[str, Flow]:
    """Raises a ConfigError that lists the problems of all flows."""
    problems: list[Problem] = []
    flows = {
        str(path[-1]): _Builder(project, outside, settings, problems).flow(path)
        for path, settings in project.config.flows()
    }
    project.document.refuse(problems)
    return flows


class _Builder:
    def __init__(
        self, project: Project, outside: Outside, settings: FlowSettings, problems: list[Problem]
    ) -> None:
        self._project = project
        self._outside = outside
        self._settings = settings
        self._problems = problems
        self._identities: Counter[str] = Counter()

    def flow(self, path: KeyPath) -> Flow:
        if self._settings.script:
            blocks = {path: {"script": self._settings.script}}
        else:
            blocks = {(*path, "steps", at): block for at, block in enumerate(self._settings.steps)}
        stages = [self._stage(*placed) for placed in blocks.items()]
        return Flow([stage for stage in stages if stage])

    def _stage(self, path: KeyPath, block: dict[str, Any]) -> Stage | None:
        kind = self._kind_of(path, block)
        if kind is None:
            return None
        label = str(block.get("name") or kind)
        site = Site(self._project, self._outside, self._settings, label, self._identities)
        try:
            context = {"folder": self._project.folder}
            options = _adapter(kind).validate_python(block[kind], context=context)
            return Stage(label, STEPS[kind](options, site))
        except ValidationError as error:
            self._problems += problems_of(error, (*path, kind))
        except ValueError as error:
            self._problems.append(Problem((*path, kind), str(error)))
        return None

    def _kind_of(self, path: KeyPath, block: dict[str, Any]) -> str | None:
        known = [*STEPS, "name"]
        kinds = [key for key in block if key in STEPS]
        if unknown := [key for key in block if key not in known]:
            for key in unknown:
                text = f"unknown step. {suggest(key, known)}"
                self._problems.append(Problem((*path, key), text))
        elif len(kinds) != 1:
            text = f"must be exactly one of {', '.join(STEPS)}. Start each step with `- `."
            self._problems.append(Problem(path, text))
        else:
            return kinds[0]
        return None


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(STEPS[kind].__init__.__annotations__["options"])
