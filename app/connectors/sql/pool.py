"""Which statements share a transaction, and on which connection.

A commit costs far more than a row, so the messages that wait with one statement share it. If
anything fails, all of it is rolled back and each runs alone, so a failure is only ever its own.
Where a rollback may leave rows behind, nothing is shared.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import Any

from metroline.connectors.sql.driver import CONNECT_SECONDS, Driver
from metroline.connectors.sql.failures import DatabaseDown, DatabaseUnavailable
from metroline.connectors.sql.job import Job, confirming
from metroline.connectors.sql.session import NoConnection, SqlSession, TransactionResult
from metroline.connectors.sql.statement import Result, Statement
from metroline.core import clock
from metroline.core.call_guard import CallGuard
from metroline.core.errors import Failure

MOST_SHARING = 256
#: For the statements of one transaction. Slower ones run side by side instead.
SHARING_SECONDS = 0.2
#: Beyond the timeout, for the database to end a statement itself and say why.
GRACE_SECONDS = 1.0
#: After a server has refused one more connection.
CROWDED_SECONDS = 5.0
#: Of threads that a driver does not let go.
MOST_STUCK = 32


@dataclass
class _Queue:
    """Of one statement. Its flow's concurrency bounds it."""

    jobs: deque[Job] = field(default_factory=deque)
    most_sharing: int = 2
    #: One shared write at a time, since two could wait for each other's rows.
    is_sharing: bool = False

    def take(self, may_share: bool) -> list[Job]:
        jobs, taken = self.jobs, list[Job]()
        while jobs and len(taken) < (self.most_sharing if may_share else 1):
            if jobs[0].answer.done():  # Its message was cut off.
                jobs.popleft()
            elif jobs[0].is_alone:
                return taken or [jobs.popleft()]
            elif self.is_sharing:
                break
            else:
                taken.append(jobs.popleft())
        return taken


class Pool:
    def __init__(self, name: str, driver: Driver, connections: int) -> None:
        self._new_session = partial(SqlSession, driver, name, Lock())
        self._driver = driver
        self._most = connections
        self._queues: dict[Statement, _Queue] = defaultdict(_Queue)
        self._idle: list[SqlSession] = []
        self._busy: dict[SqlSession, asyncio.Task[None]] = {}
        self._stuck: list[SqlSession] = []
        self._is_dispatching = False
        self._crowded_until = 0.0

    def run(
        self, statement: Statement, parameters: Mapping[str, Any], guard: CallGuard | None = None
    ) -> asyncio.Future[Result | Failure | None]:
        """A result has been committed. None means that it was given back untried."""
        job = Job(parameters, asyncio.get_running_loop().create_future(), guard)
        # A shared commit that got no answer would leave all of its runs in doubt.
        job.is_alone = bool(guard and guard.is_at_most_once)
        self._queues[statement].jobs.append(job)
        self._dispatch_soon()
        return job.answer

    def give_back(self, failure: Failure | None = None) -> None:
        """End the wait of all that has not begun."""
        for queue in self._queues.values():
            while queue.jobs:
                queue.jobs.popleft().end(failure and _copy_of(failure))

    def close(self) -> None:
        self.give_back(DatabaseDown("the worker is stopping"))
        for session in (*self._idle, *self._busy):
            session.end(session in self._busy)
        self._idle.clear()

    def _dispatch_soon(self) -> None:
        """The other messages that are ready to run come first, and so join in."""
        if not self._is_dispatching:
            self._is_dispatching = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._is_dispatching = False
        while self._has_room() and (next_up := self._take()):
            self._idle.sort(key=lambda session: session.is_connected)
            session = self._idle.pop() if self._idle else self._new_session()
            self._busy[session] = asyncio.create_task(self._transact(session, *next_up))

    def _has_room(self) -> bool:
        if not self._busy or any(session.is_connected for session in self._idle):
            return True
        return len(self._busy) < self._most and clock.monotonic() >= self._crowded_until

    def _take(self) -> tuple[Statement, list[Job]] | None:
        for statement, queue in self._queues.items():
            if jobs := queue.take(statement.may_share and self._driver.rolls_back):
                queue.is_sharing |= len(jobs) > 1 and not statement.is_query
                self._queues[statement] = self._queues.pop(statement)  # They take turns.
                return statement, jobs
        return None

    async def _transact(self, session: SqlSession, statement: Statement, jobs: list[Job]) -> None:
        queue = self._queues[statement]
        try:
            self._settle(queue, jobs, await self._outcome(session, statement, jobs))
        finally:
            del self._busy[session]
            queue.is_sharing &= len(jobs) == 1
            self._dispatch_soon()

    async def _outcome(
        self, session: SqlSession, statement: Statement, jobs: list[Job]
    ) -> TransactionResult:
        self._stuck = [one for one in self._stuck if one.ending and not one.ending.done()]
        if len(self._stuck) >= MOST_STUCK:
            self._idle.append(session)
            return TransactionResult(DatabaseDown(f"{MOST_STUCK} connections to it hang"))
        seconds = self._driver.seconds
        timeout = seconds + (0 if session.is_connected else min(seconds, CONNECT_SECONDS))
        try:
            async with asyncio.timeout(timeout + GRACE_SECONDS):
                parameters = [job.parameters for job in jobs]
                with confirming(jobs) as confirm:
                    submitted = session.submit(statement, parameters, confirm)
                    outcome = await asyncio.wrap_future(submitted)
        except TimeoutError:
            kind = DatabaseUnavailable if session.is_connected else NoConnection
            session.end(is_busy=True)
            self._stuck.append(session)
            return TransactionResult(
                kind(f"it does not answer within {seconds:g} s"), is_in_doubt=True
            )
        self._idle.append(session)
        return outcome

    def _settle(self, queue: _Queue, jobs: list[Job], outcome: TransactionResult) -> None:
        ending, others = outcome.results, (*self._idle, *self._busy)
        for job in jobs:
            job.note(outcome, self._driver.rolls_back)
        if not isinstance(ending, Failure):
            fitting = int(len(jobs) * SHARING_SECONDS / max(outcome.seconds, 1e-6))
            queue.most_sharing = max(min(fitting, 2 * queue.most_sharing, MOST_SHARING), 1)
            for job, result in zip(jobs, ending, strict=True):
                job.end(result)
        elif isinstance(ending, NoConnection) and any(one.is_connected for one in others):
            self._crowded_until = clock.monotonic() + CROWDED_SECONDS
            queue.jobs.extendleft(reversed(jobs))
        elif isinstance(ending, DatabaseDown) or outcome.is_in_doubt or len(jobs) == 1:
            for job in jobs:
                job.end(_copy_of(ending))
            if isinstance(ending, DatabaseDown):
                self.give_back(ending)
        else:
            queue.most_sharing = len(jobs) // 2
            for job in reversed(jobs):
                job.is_alone = True
                queue.jobs.appendleft(job)


def _copy_of(failure: Failure) -> Failure:
    """Each message adds its own step to it."""
    copy = type(failure)(failure.message, type=failure.type, trace=failure.trace)
    copy.discreet = failure.discreet
    return copy
