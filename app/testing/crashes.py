"""A worker that is killed in a step of a run, before it has stored that step's end."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from metroline.core.errors import Failure, InDoubt
from metroline.core.run_context import RunContext
from metroline.flow.step import Step
from metroline.message import Message
from metroline.testing.model import Crash


class Crashes:
    def __init__(self, kill: Callable[[str, str, bool], None]) -> None:
        #: Those that the case has asked for, and that no run has come to yet.
        self.planned: list[Crash] = []
        #: Is given the flow, the step, and whether the next transaction is still committed.
        self.kill = kill

    def take(self, flow: str, step: str) -> Crash | None:
        for crash in self.planned:
            if crash.step == step and crash.flow in (None, flow):
                self.planned.remove(crash)
                return crash
        return None


@dataclass(frozen=True)
class CrashingStep:
    step: Step
    label: str
    #: Its work is the transaction that stores it, so a crash can come only before or after that.
    is_immediate: bool
    crashes: Crashes

    @property
    def with_result(self) -> Any:
        """How the step takes an operator's result, if it can."""
        return getattr(self.step, "with_result", None)

    async def run(self, message: Message, context: RunContext) -> Message:
        if not (crash := self.crashes.take(message.flow, self.label)):
            return await self.step.run(message, context)
        if crash.sent and self.is_immediate:
            self.crashes.kill(message.flow, self.label, True)
            return await self.step.run(message, context)
        if crash.sent:
            # However it ends, the worker does not live to see it.
            with suppress(Failure, InDoubt):
                await self.step.run(message, context)
        self.crashes.kill(message.flow, self.label, False)
        return await asyncio.Future[Message]()
