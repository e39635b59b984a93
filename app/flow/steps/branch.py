"""`if`, with its `then` and `else`."""

from metroline.flow.runner import Scope, holds
from metroline.flow.step import Branching, StepContext
from metroline.flow.templates import Condition
from metroline.message import Message


class If(Branching):
    """Runs the steps under `then` if this holds, and otherwise those under `else`."""

    acts_on = ("",)

    def __init__(self, options: Condition, context: StepContext) -> None:
        self._condition = options

    async def run(self, message: Message, scope: Scope) -> Message:
        if entry := scope.frame.stage.entry:
            return await scope.run(entry.stages, message)
        return await scope.run(scope.frame.stage.branches[self.branch_for(message)], message)

    def branch_for(self, message: Message) -> str:
        return "then" if holds(self._condition, message, "its condition") else "else"
