"""From the blocks of a flow's steps to its stages, with every mistake placed at its line."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from metroline.config.problems import KeyPath, Problem, problems_of
from metroline.config.retry import RetryPolicy
from metroline.core.suggestions import suggest
from metroline.flow.beside_steps import BESIDE_STEPS, BRANCHES, STEP_LISTS, mistakes_in
from metroline.flow.identity import Identities
from metroline.flow.progress import StepRef
from metroline.flow.stages import Stage
from metroline.flow.step import StepContext
from metroline.flow.steps import CALLING_STEPS, CODE_STEPS, LAST_STEPS, STEPS, options_of
from metroline.flow.templates.variables import VarPath, noting_reads


class Surroundings(NamedTuple):
    """What a step takes from the steps that it stands in."""

    #: Of the labels in a split or in `on-failure`, so they shift the identity of no step outside.
    prefix: str = ""
    retry: RetryPolicy | None = None
    #: `on-failure` or `undo`, if it is among those steps.
    within: str = ""
    parts_at_once: int = 1


class StageBuilder:
    def __init__(self, context: StepContext, problems: list[Problem]) -> None:
        self._context = context
        self._problems = problems
        self._labels: Counter[str] = Counter()
        settings = context.settings
        blocks = _all_blocks([*settings.steps, *settings.on_failure])
        scripts = sum("script" in block and "name" not in block for block in blocks)
        self.identities = Identities(1 if settings.script else scripts)
        #: Of all steps, by their number.
        self.refs: list[StepRef] = []

    def stages(self, path: KeyPath, blocks: list[Any], around: Surroundings) -> list[Stage]:
        stages = [self.stage((*path, at), block, around) for at, block in enumerate(blocks)]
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

    def stage(self, path: KeyPath, block: dict[str, Any], around: Surroundings) -> Stage | None:
        if (kind := self._kind_of(path, block)) is None:
            return None
        known_problems = len(self._problems)
        types = {kind: options_of(kind), **BESIDE_STEPS}
        reads: set[VarPath] = {()} if kind in CODE_STEPS else set()
        with noting_reads(reads):
            parts = {key: self._validate((*path, key), types[key], block[key]) for key in block}
        stem = parts.get("name") or around.prefix + kind
        self._labels[stem] += 1
        if "name" in parts and self._labels[stem] > 1:
            text = "is the name of another step of this flow. Choose a new one."
            self._problems.append(Problem((*path, "name"), text))
        if len(self._problems) > known_problems:
            return None
        label = stem if self._labels[stem] == 1 else f"{stem} #{self._labels[stem]}"
        acts_on = getattr(STEPS[kind], "acts_on", ())
        ref, number = self.identities.of(block, kind, acts_on, stem, label), len(self.refs)
        self.refs.append(ref)
        context = self._context.for_step(stem, ref.key, around.within == "on-failure")
        context = replace(context, parts_at_once=around.parts_at_once)
        try:
            with noting_reads(reads):
                step = STEPS[kind](parts[kind], context)
        except ValueError as error:
            self._problems.append(Problem((*path, kind), str(error)))
            return None
        if line := getattr(parts[kind], "line", None):
            context.lines.setdefault(line, set()).add(kind)
        if (own := parts.get("retry")) and around.retry:
            around = around._replace(retry=around.retry.overridden_by(own))
        branches = self._branches(path, kind, parts, stem, around)
        stage = Stage(
            label,
            kind,
            step,
            parts.get("when"),
            kind in LAST_STEPS,
            kind in CALLING_STEPS,
            ref,
            number,
            (1 << len(self.refs)) - (1 << number),
            parts.get("effect", parts.get("at-most-once") or getattr(step, "has_effect", False)),
            branches,
            parts[kind].concurrency if kind == "split" else 1,
            retry=around.retry,
            is_at_most_once=parts.get("at-most-once", False),
            is_immediate=getattr(step, "is_immediate", False),
            reads=frozenset(reads),
            writes=_variables_set_by(kind, parts[kind]),
        )
        is_durable = self._context.settings.is_durable
        for key, text in mistakes_in(stage, parts, is_durable, around.within):
            self._problems.append(Problem((*path, key), text))
        undo = self.stages((*path, "undo"), parts.get("undo", []), around._replace(within="undo"))
        return replace(stage, undo=undo)

    def _branches(
        self, path: KeyPath, kind: str, parts: dict[str, Any], stem: str, around: Surroundings
    ) -> dict[str, list[Stage]]:
        if kind == "split":
            at_once = around.parts_at_once * parts[kind].concurrency
            inside = around._replace(prefix=f"{stem} ", parts_at_once=at_once)
            return {"steps": self.stages((*path, kind, "steps"), parts[kind].steps, inside)}
        names = BRANCHES.get(kind, ())
        return {name: self.stages((*path, name), parts.get(name, []), around) for name in names}

    def _validate(self, path: KeyPath, type: Any, block: Any) -> Any:
        try:
            context = {"folder": self._context.folder}
            return _adapter(type).validate_python(block, context=context)
        except ValidationError as error:
            self._problems += problems_of(error, path)
            return None

    def _kind_of(self, path: KeyPath, block: dict[str, Any]) -> str | None:
        known = [*STEPS, *BESIDE_STEPS]
        kinds = [key for key in block if key in STEPS]
        # `reject` is a step, and also an option of http.
        strays = _option_names(kinds[0]) if kinds else []
        if unknown := [
            key for key in block if key not in known or (key in strays and key not in BESIDE_STEPS)
        ]:
            for key in unknown:
                text = f"unknown step. {suggest(key, known)}"
                if key in strays:
                    text = f"is an option of {kinds[0]}. Indent it further."
                self._problems.append(Problem((*path, key), text, is_unknown_key=True))
        elif len(kinds) == 1:
            options = block[kinds[0]] if strays and isinstance(block[kinds[0]], dict) else {}
            misplaced = [key for key in options if key in BESIDE_STEPS and key not in strays]
            for key in misplaced:
                text = f"belongs beside {kinds[0]}, and not inside it. Indent it less."
                self._problems.append(Problem((*path, kinds[0], key), text, is_unknown_key=True))
            return None if misplaced else kinds[0]
        elif owners := [kind for kind, names in BRANCHES.items() if block.keys() & names]:
            text = f"must stand beside its `{owners[0]}`, with no `- ` of its own."
            self._problems.append(Problem(path, text))
        elif not kinds and block.keys() & {"undo", "retry", "at-most-once", "effect"}:
            self._problems.append(
                Problem(path, "must stand beside its step, with no `- ` of its own.")
            )
        else:
            text = f"must be exactly one of {', '.join(STEPS)}. Start each step with `- `."
            self._problems.append(Problem(path, text))
        return None


def _all_blocks(blocks: Any) -> Iterator[dict[str, Any]]:
    """They have not been checked yet."""
    for block in blocks if isinstance(blocks, list) else ():
        if isinstance(block, dict):
            yield block
            split = block.get("split")
            yield from _all_blocks(split.get("steps") if isinstance(split, dict) else None)
            for key in STEP_LISTS:
                yield from _all_blocks(block.get(key))


def _variables_set_by(kind: str, options: Any) -> frozenset[str]:
    return frozenset(options if kind == "set" else filter(None, [getattr(options, "save_as", "")]))


def _option_names(kind: str) -> list[str]:
    return [field.alias for field in getattr(options_of(kind), "model_fields", {}).values()]


@cache
def _adapter(type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(type)
