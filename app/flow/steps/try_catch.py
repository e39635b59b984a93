"""`try`, with its `catch`."""

import logging

from msgspec.structs import replace

from metroline.config.flows import Steps
from metroline.core import logs
from metroline.core.errors import Failure
from metroline.flow.runner import Checkpoint, Scope
from metroline.flow.step import StepContext
from metroline.message import Error, Message

log = logging.getLogger(__name__)


class Try:
    """Runs these steps. If one is rejected or has used its last attempt, `catch` runs."""

    def __init__(self, options: Steps, context: StepContext) -> None:
        if not options:
            raise ValueError("needs at least one step.")
        self._is_sensitive = context.project.config.log.sensitive

    async def run(self, message: Message, scope: Scope) -> Message:
        runner, stage, entry = scope.runner, scope.frame.stage, scope.frame.stage.entry
        catch, outer_error = stage.branches["catch"], message.error
        if entry and entry.is_catch:
            catch, outer_error = list(entry.stages), None
        else:
            try:
                return await scope.run(entry.stages if entry else stage.branches["try"], message)
            except Failure as failure:
                if failure.retryable and not runner.context.is_last_attempt:
                    raise
                cause = failure.describe(sensitive=self._is_sensitive)
                error = Error(failure.type, failure.message, failure.step)
            log.info("Caught: %s", cause, extra=logs.about(message))
            message = replace(runner.failed_message or message, error=error)
            runner.renew_attempts()
            await runner.mark(Checkpoint(scope.frame, "caught", message))
        return replace(await scope.run(catch, message), error=outer_error)
