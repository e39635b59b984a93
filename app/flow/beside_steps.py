"""The keys that may stand beside a step, such as `name` and `when`, and where each is a mistake."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from metroline.config.flows import Steps
from metroline.config.retry import RetryPolicy
from metroline.config.values import Text
from metroline.flow.stages import Stage
from metroline.flow.step import Write
from metroline.flow.templates import Condition
from metroline.tables.runs.commands import FROM_THE_START


def _described(kind: Any, text: str) -> Any:
    return Annotated[kind, Field(description=text)]


BESIDE_STEPS = {
    "name": _described(Text, "For errors, and to recognise the step when its flow changes."),
    "when": _described(Condition, "The step runs only if this holds."),
    "effect": _described(bool, "Whether the next attempt goes on after it, or runs it again."),
    "then": _described(Steps, "Beside `if`: the steps for when it holds."),
    "else": _described(Steps, "Beside `if`: the steps for when it does not."),
    "catch": _described(Steps, "Beside `try`: the steps for when one has failed for good."),
    "undo": _described(Steps, "In a durable flow: they run if the run is later cancelled."),
    "retry": _described(RetryPolicy, "In a durable flow: overrides keys of the flow's policy."),
    "at-most-once": _described(
        bool, "In a durable flow: a call that may have arrived is never sent again unasked."
    ),
}
#: The lists of steps that belong to a kind.
BRANCHES = {"if": ("then", "else"), "try": ("try", "catch")}
STEP_LISTS = ("then", "else", "try", "catch", "undo")
_DURABLE_KEYS = ("undo", "retry", "at-most-once")
_DURABLE_STEPS = ("wait-for", "sleep", "cancel")


def mistakes_in(
    stage: Stage, keys: Mapping[str, Any], is_durable: bool, within: str
) -> Iterator[tuple[str, str]]:
    """Each with the key that it is at."""
    kind = stage.kind
    for owner, names in BRANCHES.items():
        for name in keys.keys() & names if owner != kind else ():
            yield name, f"belongs beside `{owner}`, and this step is `{kind}`."
    if kind == "if" and not keys.get("then"):
        yield kind, "needs `then` beside it, with at least one step."
    if kind == "try" and "catch" not in keys:
        yield kind, "needs `catch` beside it. To go on as if nothing had failed, write `catch: []`."
    if "effect" in keys and (stage.branches or kind in _DURABLE_STEPS):
        yield "effect", f"cannot be set for `{kind}`. Set it on the steps that call or write."
    for key in (key for key in keys if key in _DURABLE_KEYS or key in _DURABLE_STEPS):
        if not is_durable:
            yield key, "needs a durable flow. Add `durable: true` to its consumer or schedule."
        elif within == "on-failure":
            yield key, "cannot be used in on-failure, whose steps run once and are not stored."
        elif within == "undo" and key in ("undo", "cancel"):
            yield key, "cannot be used in undo, since that runs when the run is cancelled already."
    if is_durable and within != "on-failure":
        yield from _mistakes_in_a_run(stage, keys)


def _mistakes_in_a_run(stage: Stage, keys: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "name" not in keys and (stage.has_effect is not False or "undo" in keys):
        yield (
            stage.kind,
            (
                "needs a `name` beside it. A durable flow finds the steps that have an effect "
                "or wait by their names, also after the file has changed."
            ),
        )
    if stage.concurrency > 1:
        text = (
            "cannot have `concurrency` in a durable flow, whose run stands at one step at a time."
        )
        yield stage.kind, f"{text} Publish the parts, and make their consumer durable."
    if keys.get("name") == FROM_THE_START:
        yield "name", "is what `from: start` calls the beginning of a run. Choose another."
    if "undo" in keys and stage.kind in ("cancel", "reject"):
        yield "undo", f"would never run, as `{stage.kind}` does not finish. Put it on another step."
    if (own := keys.get("retry")) and own.model_fields_set & {"keep_order", "from_"}:
        yield "retry", "cannot have keep-order or from, which are about the whole flow."
    if stage.is_at_most_once and not stage.calls_out:
        yield "at-most-once", _why_not_at_most_once(stage)
    elif stage.is_at_most_once and keys.get("effect") is False:
        yield "at-most-once", "contradicts `effect: false`. Keep one of them."


def _why_not_at_most_once(stage: Stage) -> str:
    text = "is for a step that calls a system, such as http, sql, script or python."
    if stage.branches:
        return f"{text} Set it on such steps inside this one."
    if isinstance(stage.step, Write):
        return (
            f"{text} On the connection of `tables`, a run writes each record exactly once. On "
            "another, the Kafka client sends it again by itself."
        )
    return text
