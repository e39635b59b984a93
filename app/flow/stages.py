"""A flow's steps as they stand in its definition: each with its condition and its own steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metroline.config.retry import RetryPolicy
from metroline.flow.progress import Progress, StepRef
from metroline.flow.stats import StepStats
from metroline.flow.step import Step
from metroline.flow.templates import Condition
from metroline.flow.templates.variables import VarPath
from metroline.message import Error, Message


class Entry(NamedTuple):
    """Where a message that goes on re-enters a split, an `if` or a `try`."""

    #: What is left to run of the branch that it was in.
    stages: Sequence["Stage"]
    #: What those steps begin with. None at the start of a split's part, which is made anew.
    message: Message | None
    part: int = 0
    is_catch: bool = False
    #: For a `try`: those of the `catch` steps that it stands in, outermost first.
    errors: tuple[Error, ...] = ()
    #: For a split: what this was made from, if the part has begun, and the rest of its PartPlace.
    progress: Progress | None = None
    finished: int = 0
    beside: tuple["Entry", ...] = ()
    earlier: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Stage:
    label: str
    kind: str
    step: Step
    when: Condition | None
    is_last: bool
    #: False if it waits for nothing but Kafka, which many messages at once do not strain.
    calls_out: bool
    ref: StepRef
    #: Its place among all the steps of its flow, and a bit for that and for each step inside it.
    number: int
    bits: int
    #: None for a script, which has one only if it makes a call that changes something.
    has_effect: bool | None
    #: Of a split, an `if` or a `try`, by name: the very lists that it runs.
    branches: dict[str, list["Stage"]] = field(default_factory=dict)
    #: How many parts of a split run at once.
    concurrency: int = 1
    #: These four are for durable flows.
    undo: list["Stage"] = field(default_factory=list)
    retry: RetryPolicy | None = None
    is_at_most_once: bool = False
    #: It waits for nothing, so a run may store the end of the step before together with its own.
    is_immediate: bool = False
    #: What its own options and its `when` can read of the `vars`, and those that it always sets.
    reads: frozenset[VarPath] = frozenset()
    writes: frozenset[str] = frozenset()
    entry: Entry | None = None
    stats: StepStats = field(default_factory=StepStats)

    def figures(self) -> dict[str, Any]:
        stats = self.stats
        return {
            "label": self.label,
            "kind": self.kind,
            "when": str(self.when.source) if self.when else None,
            "runs": stats.runs,
            "skipped": stats.skipped,
            "failures": stats.failures,
            "seconds": stats.seconds,
            "steps": [
                one.figures() | {"branch": name}
                for name, its in {**self.branches, "undo": self.undo}.items()
                for one in its
            ],
        }


def lists_of(stages: list[Stage]) -> Iterator[list[Stage]]:
    yield stages
    for stage in stages:
        for inner in (*stage.branches.values(), stage.undo):
            yield from lists_of(inner)
