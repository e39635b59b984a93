"""From the configuration's blocks to flows, with every mistake placed at its line."""

from collections import Counter
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from metroline.config.flows import FlowSettings, Steps
from metroline.config.problems import KeyPath, Problem, problems_of
from metroline.config.project import Project
from metroline.config.values import Text
from metroline.connectors.dependencies import Dependencies
from metroline.connectors.resources import Resources
from metroline.core.suggestions import suggest
from metroline.flow.decoding import Decoder, registry_of
from metroline.flow.flow import Flow
from metroline.flow.stages import Stage
from metroline.flow.stats import Stats
from metroline.flow.step import StepContext, Target
from metroline.flow.steps import CALLING_STEPS, LAST_STEPS, STEPS, options_of
from metroline.flow.steps.split import Split
from metroline.flow.templates import Condition

_BESIDE_ANY_STEP = {"name": Text, "when": Condition}


def build_flows(project: Project, resources: Resources) -> dict[str, Flow]:
    """Raises a ConfigError that lists the problems of all flows."""
    flows, problems = try_to_build(project, resources)
    project.document.refuse(problems)
    return flows


def try_to_build(project: Project, resources: Resources) -> tuple[dict[str, Flow], list[Problem]]:
    problems: list[Problem] = []
    flows = {
        str(path[-1]): _Builder(project, resources, path, settings, problems).flow()
        for path, settings in project.config.flows()
    }
    return flows, problems


class _Builder:
    def __init__(
        self,
        project: Project,
        resources: Resources,
        path: KeyPath,
        settings: FlowSettings,
        problems: list[Problem],
    ) -> None:
        self._project = project
        self._resources = resources
        self._path = path
        self._name = str(path[-1])
        self._settings = settings
        self._problems = problems
        self._labels: Counter[str] = Counter()
        self._identities: Counter[str] = Counter()
        self._targets: set[Target] = set()
        self._services = Dependencies()
        self._stats = Stats()

    def flow(self) -> Flow:
        path, settings = self._path, self._settings
        stages = self._stages((*path, "steps"), settings.steps, "")
        if settings.script and (only := self._stage(path, {"script": settings.script}, "")):
            stages = [only]
        on_failure = self._stages((*path, "on-failure"), settings.on_failure, "on-failure ")
        config, decoder = self._project.config, self._decoder()
        parts = (stages, on_failure, self._targets, self._services, decoder, self._resources.clock)
        return Flow(self._name, settings, config, *parts, self._stats)

    def _decoder(self) -> Decoder | None:
        settings = self._settings
        if "registry" not in (settings.format, settings.key_format):
            return None
        try:
            registry = registry_of(self._resources, self._project.config.broker_of(settings))
        except ValueError as error:
            key = "format" if settings.format == "registry" else "key-format"
            self._problems.append(Problem((*self._path, key), str(error)))
            return None
        self._services.update(filter(None, [registry.service]))
        return Decoder(registry, settings)

    def _stages(self, path: KeyPath, blocks: Steps, prefix: str) -> list[Stage]:
        stages = [self._stage((*path, at), block, prefix) for at, block in enumerate(blocks)]
        for at, stage in enumerate(stages[:-1]):
            if stage and stage.is_last and not stage.when:
                text = (
                    f"{stage.label} must be its flow's last step, as its result arrives on `to`. "
                    "Move what follows to a flow that reads that topic."
                    if stage.kind.endswith("-metro")
                    else f"the steps after {stage.label} would never run. Give it a `when`."
                )
                self._problems.append(Problem((*path, at), text))
        return [stage for stage in stages if stage]

    def _stage(self, path: KeyPath, block: dict[str, Any], prefix: str) -> Stage | None:
        kind = self._kind_of(path, block)
        if kind is None:
            return None
        known_problems = len(self._problems)
        types = {kind: options_of(kind), **_BESIDE_ANY_STEP}
        parts = {key: self._validate((*path, key), types[key], block[key]) for key in block}
        label = parts.get("name") or prefix + kind
        self._labels[label] += 1
        if "name" in parts and self._labels[label] > 1:
            text = "is the name of another step of this flow. Choose a new one."
            self._problems.append(Problem((*path, "name"), text))
        if len(self._problems) > known_problems:
            return None
        flow = (self._project, self._resources, self._name, self._settings)
        shared = (self._identities, self._targets, self._services, self._stats)
        context = StepContext(*flow, label, "name" in parts, *shared)
        try:
            step = STEPS[kind](parts[kind], context)
        except ValueError as error:
            self._problems.append(Problem((*path, kind), str(error)))
            return None
        count, inner = self._labels[label], []
        if isinstance(step, Split):
            # Their labels start with its own, so they shift the identity of no step outside it.
            inner = self._stages((*path, kind, "steps"), parts[kind].steps, f"{label} ")
            step.stages = inner
        return Stage(
            label if count == 1 else f"{label} #{count}",
            kind,
            step,
            parts.get("when"),
            kind in LAST_STEPS,
            kind in CALLING_STEPS,
            inner,
        )

    def _validate(self, path: KeyPath, type: Any, block: Any) -> Any:
        try:
            return _adapter(type).validate_python(block, context={"folder": self._project.folder})
        except ValidationError as error:
            self._problems += problems_of(error, path)
            return None

    def _kind_of(self, path: KeyPath, block: dict[str, Any]) -> str | None:
        known = [*STEPS, *_BESIDE_ANY_STEP]
        kinds = [key for key in block if key in STEPS]
        # `reject` is a step, and also an option of http.
        strays = _option_names(kinds[0]) if kinds else []
        if unknown := [key for key in block if key not in known or key in strays]:
            for key in unknown:
                text = f"unknown step. {suggest(key, known)}"
                if key in strays:
                    text = f"is an option of {kinds[0]}. Indent it further."
                self._problems.append(Problem((*path, key), text, is_unknown_key=True))
        elif len(kinds) != 1:
            text = f"must be exactly one of {', '.join(STEPS)}. Start each step with `- `."
            self._problems.append(Problem(path, text))
        else:
            return kinds[0]
        return None


def _option_names(kind: str) -> list[str]:
    return [field.alias for field in getattr(options_of(kind), "model_fields", {}).values()]


@cache
def _adapter(type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(type)
