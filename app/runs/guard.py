"""Guards each call of a run: only the run's owner makes it, and `at-most-once` never twice.

The intent of such a step is stored when nothing but its call is left to do, and is withdrawn once
that call is known to have had no effect. So a run that only waits for a service is never in doubt.
"""

import asyncio

from metroline.core.call_guard import CallResult
from metroline.core.errors import InDoubt
from metroline.core.run_context import RunContext
from metroline.core.waiting import clock_stopped
from metroline.flow.run_signals import Cancelled
from metroline.runs.run_state import RunState


class RunGuard:
    """It is a CallGuard."""

    def __init__(self, state: RunState, context: RunContext) -> None:
        self._state, self._journal, self._context = state, state.journal, context
        self.begin_step(False)

    def begin_step(self, is_at_most_once: bool) -> None:
        self.is_at_most_once = is_at_most_once
        #: A call of this step has had its effect. A cancel then waits, so that the step is undone.
        self.has_had_effect = False
        self._is_unanswered = False

    @property
    def is_in_doubt(self) -> bool:
        return self.is_at_most_once and self._is_unanswered

    @property
    def must_not_repeat(self) -> bool:
        return self.is_in_doubt or (self.is_at_most_once and self.has_had_effect)

    async def renew_lease(self, limit: asyncio.Timeout | None = None) -> None:
        if not self._state.table.has_lease:  # Stopping a clock is too dear for every call.
            with self._context.uncounted(), clock_stopped(limit):
                await self._state.table.renew_lease()

    async def before_effect(self, limit: asyncio.Timeout | None = None) -> None:
        state = self._state
        if self.is_in_doubt:
            raise InDoubt("an earlier call of the step may have arrived")
        if (cancel := state.run.cancel) and not (state.is_undoing or self.has_had_effect):
            raise Cancelled(cancel.reason)
        if self.is_at_most_once and not self.has_had_effect:
            self._journal.has_intent = True
            with self._context.uncounted(), clock_stopped(limit):
                await state.save()
        await self.renew_lease(limit)
        self._is_unanswered = True

    def note(self, result: CallResult) -> None:
        self._is_unanswered = False
        if result is CallResult.TOOK_EFFECT:
            self.has_had_effect = True
            self._context.interrupt(None)

    async def before_waiting(self) -> None:
        if self.is_at_most_once and self._journal.has_intent and not self.must_not_repeat:
            self._journal.has_intent = False
            with self._context.uncounted():
                await self._state.save()
