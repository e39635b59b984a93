"""`if`, with its `then` and `else`."""

from metroline.flow.runner import Scope, holds
from metroline.flow.step import StepContext
from metroline.flow.templates import Condition
from metroline.message import Message


class If:
    """Runs the steps under `then` if this holds, and otherwise those under `else`."""

    acts_on = ("",)

    def __init__(self, options: Condition, context: StepContext) -> None:
        self._condition = options

    async def run(self, message: Message, scope: Scope) -> Message:
        if entry := scope.frame.stage.entry:
            return await scope.run(entry.stages, message)
        branch = "then" if holds(self._condition, message, "its condition") else "else"
        return await scope.run(scope.frame.stage.branches[branch], message)
