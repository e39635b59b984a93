"""`try`, with its `catch`."""

import logging

from metroline.config.flows import Steps
from metroline.core import logs
from metroline.core.errors import Failure
from metroline.flow.runner import Checkpoint, Scope
from metroline.flow.step import Branching, StepContext
from metroline.message import Error, Message, errors_of, with_errors

log = logging.getLogger(__name__)


class Try(Branching):
    """Runs these steps. If one is rejected or has used its last attempt, `catch` runs."""

    def __init__(self, options: Steps, context: StepContext) -> None:
        if not options:
            raise ValueError("needs at least one step.")
        self._is_sensitive = context.project.config.log.sensitive

    def branch_for(self, message: Message) -> str:
        return "try"

    async def run(self, message: Message, scope: Scope) -> Message:
        runner, stage, entry = scope.runner, scope.frame.stage, scope.frame.stage.entry
        catch, outside = stage.branches["catch"], entry.errors if entry else errors_of(message)
        if entry and entry.is_catch:
            catch = list(entry.stages)
        else:
            try:
                return await scope.run(entry.stages if entry else stage.branches["try"], message)
            except Failure as failure:
                if failure.retryable and not runner.context.is_last_attempt:
                    raise
                cause = failure.describe(sensitive=self._is_sensitive)
                error = Error(failure.type, failure.message, failure.step)
            log.info("Caught: %s", cause, extra=logs.about(message))
            message = with_errors(runner.failed_message or message, (*outside, error))
            runner.renew_attempts()
            await runner.mark(Checkpoint(scope.frame, "caught", message))
        return with_errors(await scope.run(catch, message), outside)
