"""Which steps can run for many messages at once, and in which order a batch takes them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metroline.flow.runner import Frame
from metroline.flow.stages import Stage, lists_of
from metroline.flow.step import Branching, Change, SlowChange, Write
from metroline.kafka.producer import Producer


class Planned(NamedTuple):
    stage: Stage
    frame: Frame
    #: The number of the innermost `if` or `try` around it, and the name of its list there.
    branch: tuple[int, str] | None = None


def plan_of(
    stages: Sequence[Stage], outer: Frame | None = None, name: str = ""
) -> Iterator[Planned]:
    """The steps in one row. Those of a `catch` are left out, as a failure goes on alone."""
    for at, stage in enumerate(stages):
        frame = Frame(stages, at, outer)
        yield Planned(stage, frame, outer and (outer.stage.number, name))
        for inner in ("then", "else", "try"):
            yield from plan_of(stage.branches.get(inner, ()), frame, inner)


def can_batch(stages: Sequence[Stage]) -> bool:
    return all(_can_batch(one.stage) for one in plan_of(stages))


def _can_batch(stage: Stage) -> bool:
    if isinstance(step := stage.step, Write):
        return isinstance(step.cluster.sender, Producer)
    is_slow_change = isinstance(step, SlowChange) and step.only_changes
    return (is_slow_change or isinstance(step, Change | Branching)) and not stage.has_effect


def can_pipeline(stages: Sequence[Stage], is_strict: bool) -> bool:
    """Whether steps that can run in a batch can also do so for messages that keep an order.

    A batch ends one step before the next begins, which would mix two steps' records on one topic.
    If it is strict, no message may fail once a later one has been written.
    """
    steps = [one.stage.step for one in plan_of(stages)]
    writes = [step for step in steps if isinstance(step, Write)]
    if (is_safe := writes in ([], steps[-1:])) or is_strict:
        return is_safe
    every = [one.step for its in lists_of(list(stages)) for one in its]
    writes = [step for step in every if isinstance(step, Write)]
    return len(writes) in (1, len({(one.cluster, one.topic) for one in writes if one.topic}))


def ends_in_its_only_write(stages: Sequence[Stage]) -> bool:
    """Then a message has either finished, or had no effect."""
    *_, last = plan_of(stages)
    return isinstance(last.stage.step, Write) and can_batch(stages) and can_pipeline(stages, True)
