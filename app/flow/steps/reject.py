"""`reject`: fail so that no other attempt is made."""

from metroline.core.errors import Failure, MessageRejectedException
from metroline.flow.step import Change, StepContext
from metroline.flow.templates import LogTemplate
from metroline.message import Message


class Reject(Change):
    """Sends the message straight to the DLT, with this reason."""

    def __init__(self, options: LogTemplate, context: StepContext) -> None:
        if not options.source.strip():
            raise ValueError("needs a reason, for whoever finds the dead letter.")
        self._reason = options

    def apply(self, message: Message) -> Message:
        rejection = MessageRejectedException(reason_of(self._reason, message))
        rejection.discreet = str(self._reason.source)  # What it inserts is payload.
        raise rejection


def reason_of(template: LogTemplate, message: Message) -> str:
    try:
        return template.render(message)
    except Exception as error:  # noqa: BLE001 - The verdict stands, and tells of this too.
        return f"{template.source} (which cannot be filled in: {Failure.of(error).message})"
