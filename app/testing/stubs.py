"""What stands in for a Python function."""

from typing import NamedTuple

from metroline.connectors.stubs import Answers
from metroline.core.call_guard import CallResult
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.flow.steps.python import RunPython
from metroline.message import Message
from metroline.testing.model import PythonStub


class StubbedPython(NamedTuple):
    step: RunPython
    answers: Answers[PythonStub]

    async def run(self, message: Message, context: RunContext) -> Message:
        step = self.step
        stub = self.answers.to(step.name)
        if stub.outcome == "run":
            return await step.run(message, context)
        if context.guard:
            await context.guard.before_effect()
        if stub.outcome == "fail":
            raise Failure(f"{step.name} failed")
        if context.guard:
            context.guard.note(CallResult.TOOK_EFFECT)
        if not (new := stub.returns):
            return message
        given = new.model_fields_set
        return message.replace(
            key=new.key if "key" in given else message.raw_key,
            value=new.raw_value if given & {"value", "json_"} else message.raw_value,
            attributes=new.headers,
        )
