"""Takes one message through the steps of its flow. Every attempt of every kind comes here."""

from collections.abc import Sequence
from time import perf_counter

from metroline.connectors.connector import NotTried
from metroline.core.errors import Failure, Interrupted
from metroline.core.run_context import RunContext
from metroline.flow.progress import Progress
from metroline.flow.stages import Stage
from metroline.flow.templates import Condition
from metroline.message import Message


class Runner:
    """For one attempt. A step that has steps of its own is given the runner, to run those."""

    __slots__ = ("context", "progress")

    def __init__(self, progress: Progress, context: RunContext) -> None:
        self.context = context
        #: Where the attempt began and, once a step has failed, where that was.
        self.progress = progress

    async def run_steps(self, stages: Sequence[Stage], message: Message) -> None:
        """Raises only Interrupted, or a Failure that names the innermost step."""
        began, context = perf_counter(), self.context
        try:
            for stage in stages:
                if stage.when and not _holds(stage.when, message):
                    stage.stats.skipped += 1
                    continue
                while True:
                    try:
                        message = await stage.step.run(message, self if stage.inner else context)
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
            failure, self.progress = Failure.of(error), Progress(message, stage.label)
            if not (stage.inner and failure.step):
                failure.step = stage.label
            raise failure from None


def _holds(when: Condition, message: Message) -> bool:
    try:
        return when.holds(message)
    except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
        failure = Failure.of(error)
        failure.add_context("its `when` failed")
        raise failure from None
