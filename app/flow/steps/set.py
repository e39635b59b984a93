"""`set`: save variables. Each template sees the message as it was before the step."""

from metroline.flow.step import Change, StepContext
from metroline.flow.templates import DataTemplate
from metroline.message import Message


class SetVars(Change):
    """Saves vars.NAME for the steps after it. A lone "{{ x }}" keeps its type."""

    def __init__(self, options: dict[str, DataTemplate], context: StepContext) -> None:
        for name in options:
            if name.startswith("vars."):
                raise ValueError(f"takes the name alone. Write {name.removeprefix('vars.')}.")
        self._templates = options

    def apply(self, message: Message) -> Message:
        return message.replace(vars={n: one.fill(message) for n, one in self._templates.items()})
