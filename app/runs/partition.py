"""One partition of the table of runs, while this worker owns it."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from metroline.core import clock
from metroline.core.run_context import RunContext
from metroline.delivery.attempts import Attempts
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.gate import Gate
from metroline.gate.inlet import Chunk, Feed
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.records import Record
from metroline.runs.due_runs import DueRuns
from metroline.runs.execution import Execution
from metroline.runs.run_state import RunState
from metroline.tables.runs import keys
from metroline.tables.runs.records import NEW, Run
from metroline.tables.runs.rules import RunRules
from metroline.tables.runs.saving import Save
from metroline.tables.storage.state_store import StateStore

T = TypeVar("T")

#: A call is made only this soon after a transaction has begun that the broker then accepted. So a
#: worker that was frozen learns of its successor before it repeats a step that is long finished.
LEASE_SECONDS = 1.0


class Committer(Protocol):
    store: StateStore
    #: By the monotonic clock.
    last_commit_began: float

    def submit(self, change: Callable[[Any], T]) -> Awaitable[T]:
        """The change is given the next transaction's rules. Ends once that is committed."""


class DurableFlow(NamedTuple):
    attempts: Attempts
    gate: Gate


class RunPartition:
    def __init__(
        self,
        committer: Committer,
        flows: Mapping[str, DurableFlow],
        now: Callable[[], int],
        new_lane: Callable[[str], Lane],
    ) -> None:
        """`new_lane` is given a flow's name. The runs of a flow that is not in `flows` stay."""
        self.store, self.now = committer.store, now
        self._committer = committer
        self._flows = flows
        self._new_lane = new_lane
        #: By flow, the runs that have been given to a gate. Then those that have started.
        self._active: dict[str, set[bytes]] = defaultdict(set)
        self.executions: dict[bytes, Execution] = {}
        self._due: dict[bytes, DueRuns] = {}
        self._feeds: dict[bytes, asyncio.Task[None]] = {}
        #: By flow. None of its runs starts until that has ended.
        self._drains: dict[str, asyncio.Task[None]] = {}
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        """Until `stop_intake` has been called, and all that had started has been stored."""
        try:
            for name in self._flows:
                self.take_up(name)
            await self._stopping.wait()
            if self._feeds:
                await asyncio.wait(self._feeds.values())
        finally:
            self.stop_intake()
            tasks = [*self._feeds.values(), *self._drains.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)  # They are raised below.
        for task in tasks:
            with suppress(LaneClosed, asyncio.CancelledError):
                task.result()

    def take_up(self, name: str) -> None:
        """Go on with the runs that the table has of this flow."""
        if self._may_run(name) and next(self.store.under(keys.of_flow(keys.TALLY, name)), None):
            self._due_runs(name, keys.NEW_RUNS)
            self._due_runs(name, keys.TIMER)

    def drain(self, name: str, seconds: float) -> asyncio.Task[None]:
        """For a flow that has left `flows`. If another has its name by the end, that goes on."""
        if name not in self._drains:
            self._drains[name] = task = asyncio.create_task(self._drain(name, seconds))
            task.add_done_callback(partial(self._stop_if_it_failed, name))
        return self._drains[name]

    async def _drain(self, name: str, seconds: float) -> None:
        prefixes = {keys.of_flow(kind, name) for kind in (keys.NEW_RUNS, keys.TIMER)}
        if feeds := {prefix: self._feeds[prefix] for prefix in prefixes & self._feeds.keys()}:
            for prefix in feeds:
                self._due[prefix].lane.stop_intake()
            if late := (await asyncio.wait(feeds.values(), timeout=seconds))[1]:
                for feed in late:
                    feed.cancel()
                await asyncio.wait(late)
            # A save that was cut off is stored before its run is read again.
            await self._committer.submit(lambda rules: None)
        for prefix, feed in feeds.items():
            with suppress(LaneClosed, asyncio.CancelledError):
                feed.result()
            del self._feeds[prefix], self._due[prefix]
        self._active.pop(name, None)
        del self._drains[name]
        self.take_up(name)

    def _stop_if_it_failed(self, name: str, drain: asyncio.Task[None]) -> None:
        if self._drains.get(name) is drain:
            self.stop_intake()

    def _may_run(self, name: str) -> bool:
        return name in self._flows and name not in self._drains and not self._stopping.is_set()

    def stop_intake(self) -> None:
        self._stopping.set()
        for due in self._due.values():
            due.lane.stop_intake()

    def committed(self, rules: RunRules) -> None:
        for id, run in rules.changed.items():
            if execution := self.executions.get(id):
                execution.notice(run)
            elif id not in self._active[run.flow]:
                self._note(run)

    async def save(self, save: Save) -> str | None:
        return await self._committer.submit(partial(RunRules.save, save=save))

    @property
    def has_lease(self) -> bool:
        return clock.monotonic() - self._committer.last_commit_began <= LEASE_SECONDS

    async def renew_lease(self) -> None:
        """A worker can freeze during that commit too. The lease doubles in case all are slow."""
        lease = LEASE_SECONDS
        while clock.monotonic() - self._committer.last_commit_began > lease:
            await self._committer.submit(lambda rules: None)
            lease *= 2

    async def confirm_ownership(self) -> None:
        await self.renew_lease()
        if self._stopping.is_set():
            raise LaneClosed

    def _note(self, run: Run) -> None:
        entry = keys.due_entry(run)
        if entry and self._may_run(run.flow):
            self._due_runs(run.flow, keys.NEW_RUNS if run.due == NEW else keys.TIMER).note(entry)

    def _due_runs(self, name: str, kind: bytes) -> DueRuns:
        prefix, flow = keys.of_flow(kind, name), self._flows[name]
        if prefix not in self._due:
            lane = self._new_lane(name)
            self._due[prefix] = due = DueRuns(
                lane, self.store, prefix, self._active[name], self.now
            )
            mode = DeliveryMode(partial(self._execute, flow.attempts))

            def admit(chunk: Chunk) -> None:
                flow.gate.admit(chunk, mode)
                chunk.feed.arrived()

            self._feeds[prefix] = feed = asyncio.create_task(Feed(lane).run(admit, due.chunks()))
            feed.add_done_callback(lambda _: None if name in self._drains else self.stop_intake())
        return self._due[prefix]

    async def _execute(
        self, attempts: Attempts, lane: Lane, record: Record, context: RunContext
    ) -> None:
        id = record.value or b""
        self.executions[id] = execution = Execution(attempts, RunState(self, id), context)
        try:
            await execution.run(lane)
        finally:
            del self.executions[id]
            context.guard = None  # It refers back, and would keep the run's state in memory.
        self._active[attempts.flow.name].remove(id)
        self._note(execution.state.run)
