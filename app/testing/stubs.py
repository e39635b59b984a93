"""What stands in for a Python function, and for those who answer a `wait-for`."""

import os
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from metroline.connectors.stubs import Answers, Stubbing
from metroline.core.call_guard import CallResult
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.flow.steps.python import RunPython
from metroline.kafka.records import Outgoing, Record
from metroline.message import Message, as_bytes
from metroline.tables.format import store_headers
from metroline.tables.metro.commands import OPERATION_BYTES, Put, Wait, read_command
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


class StubbedLines:
    """Parks what a run waits for. On a line with no stub, only the flows' own puts answer."""

    def __init__(self, case: Stubbing) -> None:
        self._case = case
        self._answers_on = cache(partial(case.answers, "lines"))

    def answers_to(self, command: Record) -> Iterator[Outgoing]:
        wait = read_command(command.value)
        if not (isinstance(wait, Wait) and self._case.answers_waits_on(wait.line)):
            return
        for _ in range(wait.expect):
            try:
                stub = self._answers_on(wait.line).to(f"wait-for on {wait.line}")
            except Failure:  # It is noted as unstubbed, which ends the case.
                return
            if stub.outcome == "timeout":
                return
            headers = store_headers([(name, as_bytes(text)) for name, text in stub.headers.items()])
            address = (os.urandom(OPERATION_BYTES), 0, wait.line, wait.correlation)
            yield Put(
                *address, as_bytes(stub.key), stub.raw_value, headers, self._case.now()
            ).record(1)
