"""A flow's steps with their conditions, and how one message goes through them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from metroline.connectors.connector import NotTried
from metroline.core.errors import Failure, Interrupted
from metroline.flow.stats import StepStats
from metroline.flow.step import Step
from metroline.flow.templates import Condition
from metroline.message import Message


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


def _holds(when: Condition, message: Message) -> bool:
    try:
        return when.holds(message)
    except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
        failure = Failure.of(error)
        failure.add_context("its `when` failed")
        raise failure from None


async def run_stages(message: Message, stages: Sequence[Stage]) -> None:
    """Raises only Interrupted, or a Failure that names the innermost step."""
    began = perf_counter()
    try:
        for stage in stages:
            if stage.when and not _holds(stage.when, message):
                stage.stats.skipped += 1
                continue
            while True:
                try:
                    message = await stage.step.run(message)
                    break
                except NotTried:
                    continue
            began = stage.stats.ran(began)
            if stage.is_last:
                break
    except Interrupted:
        raise
    except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
        stage.stats.ran(began)
        stage.stats.failures += 1
        failure = Failure.of(error)
        if not (stage.inner and failure.step):
            failure.step = stage.label
        raise failure from None
