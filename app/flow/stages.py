"""A flow's steps with their conditions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from metroline.flow.stats import StepStats
from metroline.flow.step import Step
from metroline.flow.templates import Condition


@dataclass(frozen=True, slots=True)
class Stage:
    label: str
    kind: str
    step: Step
    when: Condition | None
    is_last: bool
    #: False if it waits for nothing but Kafka, which many messages at once do not strain.
    calls_out: bool = True
    #: Those of a split: the very list that it runs.
    inner: list["Stage"] = field(default_factory=list)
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
            "steps": [stage.figures() for stage in self.inner],
        }


def lists_of(stages: list[Stage]) -> Iterator[list[Stage]]:
    yield stages
    for stage in stages:
        yield from lists_of(stage.inner)
