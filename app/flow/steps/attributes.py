"""`attributes`: set headers. Each template sees the message as it was before the step."""

from metroline.flow.step import Change, StepContext
from metroline.flow.templates.optional import OptionalText
from metroline.message import Message, headers_with, with_headers


class SetAttributes(Change):
    """Sets headers."""

    def __init__(self, options: dict[str, OptionalText], context: StepContext) -> None:
        self._templates = [(name, template.render) for name, template in options.items()]

    def apply(self, message: Message) -> Message:
        return with_headers(message, headers_with(message, self._templates))
