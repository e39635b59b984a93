"""One message's statement in the pool, and what a durable run is asked and told about it."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from metroline.connectors.sql.failures import DatabaseUnavailable, StatementFailed, TooManyRows
from metroline.connectors.sql.session import TransactionResult
from metroline.connectors.sql.statement import Result
from metroline.core.call_guard import CallGuard, CallResult
from metroline.core.errors import Failure


@dataclass(slots=True)
class Job:
    parameters: Mapping[str, Any]
    answer: asyncio.Future[Result | Failure | None]
    guard: CallGuard | None = None
    is_alone: bool = False

    def end(self, answer: Result | Failure | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    async def is_confirmed(self) -> bool:
        """False if its run is cancelled, or is another worker's by now."""
        if not self.guard:
            return True
        if not self.answer.done():
            asking: asyncio.Future[Any] = asyncio.ensure_future(self.guard.before_effect())
            try:
                await asyncio.wait([asking, self.answer], return_when=asyncio.FIRST_COMPLETED)
            finally:
                is_cut_off = asking.cancel()
            if not is_cut_off and (error := asking.exception()) and not self.answer.done():
                self.answer.set_exception(error)
        return not self.answer.done()

    def note(self, outcome: TransactionResult, rolls_back: bool) -> None:
        if not self.guard or self.answer.done() or outcome.is_in_doubt:
            return
        if not isinstance(outcome.results, Failure):
            self.guard.note(CallResult.TOOK_EFFECT)
        elif rolls_back or not _has_run(outcome.results):
            self.guard.note(CallResult.NO_EFFECT)


def _has_run(failure: Failure) -> bool:
    """Whether the statement was cut short or only its result was unfit, and so was not refused."""
    return type(failure) in (DatabaseUnavailable, TooManyRows, Failure)


@contextmanager
def confirming(jobs: Sequence[Job]) -> Iterator[Callable[[], None]]:
    """Gives what a session's thread calls before it stores them. Its wait ends with the block."""
    loop, asked, verdict = asyncio.get_running_loop(), list[asyncio.Task[None]](), Future[bool]()

    async def ask() -> None:
        answers = await asyncio.gather(*(job.is_confirmed() for job in jobs))
        if not verdict.done():
            verdict.set_result(all(answers))

    def begin() -> None:
        if not verdict.done():
            asked.append(loop.create_task(ask()))

    def confirm() -> None:
        if any(job.guard for job in jobs):
            loop.call_soon_threadsafe(begin)
            if not verdict.result():
                raise StatementFailed("a run that shared its transaction has stopped")

    try:
        yield confirm
    finally:
        if not verdict.done():
            verdict.set_result(False)
        for task in asked:
            task.cancel()
