"""The one runner of flows, for consumers and triggers alike."""

import traceback
from collections.abc import Sequence
from typing import NamedTuple

from metroline.failure import Failure
from metroline.flow.step import Step
from metroline.message import Message


class Stage(NamedTuple):
    label: str
    step: Step


class Flow:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages

    async def run(self, message: Message) -> None:
        """Raises only a Failure, which names the step."""
        for label, step in self.stages:
            try:
                message = await step.run(message)
            except Failure as failure:
                failure.step = label
                raise
            except Exception as error:
                raise _as_failure(error, label) from error


def _as_failure(error: Exception, label: str) -> Failure:
    kind = type(error).__name__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    trace = "".join(traceback.format_exception(error))
    failure = Failure(f"{kind}: {error}", type=kind, trace=trace)
    failure.discreet = f"{kind} at {frame.filename}:{frame.lineno}"  # Its text can quote anything.
    failure.step = label
    return failure
