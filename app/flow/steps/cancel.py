"""`cancel`: undo what a run has done, and end it."""

from metroline.flow.run_signals import Cancelled
from metroline.flow.step import Change, StepContext
from metroline.flow.steps.reject import reason_of
from metroline.flow.templates import LogTemplate
from metroline.message import Message


class Cancel(Change):
    """In a durable flow: runs each finished step's `undo`, and ends the run with this reason."""

    def __init__(self, options: LogTemplate, context: StepContext) -> None:
        if not options.source.strip():
            raise ValueError("needs a reason, for whoever looks at the run.")
        self._reason = options

    def apply(self, message: Message) -> Message:
        raise Cancelled(reason_of(self._reason, message), message.vars)
