"""Takes one message through a list of steps. Every attempt of every kind of flow comes here."""

from collections.abc import Sequence
from time import perf_counter

from metroline.connectors.connector import NotTried
from metroline.core.errors import Failure, Interrupted
from metroline.core.run_context import RunContext
from metroline.flow.stages import Stage
from metroline.flow.templates import Condition
from metroline.message import Message


async def run_stages(message: Message, stages: Sequence[Stage], context: RunContext) -> None:
    """Raises only Interrupted, or a Failure that names the innermost step."""
    began = perf_counter()
    try:
        for stage in stages:
            if stage.when and not _holds(stage.when, message):
                stage.stats.skipped += 1
                continue
            while True:
                try:
                    message = await stage.step.run(message, context)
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


def _holds(when: Condition, message: Message) -> bool:
    try:
        return when.holds(message)
    except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
        failure = Failure.of(error)
        failure.add_context("its `when` failed")
        raise failure from None
