"""The table of runs in a case: a worker's own rules and runner, with a disk and no broker."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from metroline.agents.runs import Runs
from metroline.kafka.records import Outgoing, Record
from metroline.runs.partition import RunPartition
from metroline.tables.runs import keys
from metroline.tables.runs.rules import RunRules
from metroline.tables.storage.offline import OfflineTask
from metroline.tables.storage.transaction import Transaction
from metroline.testing.case_clock import CaseClock
from metroline.testing.lanes import CaseLane
from metroline.testing.seen_runs import SeenRuns

T = TypeVar("T")


class _Owner:
    """One worker's time as the owner of the table. What it has not stored by its end is lost."""

    #: No other worker can have taken over.
    last_commit_began = math.inf

    def __init__(self, table: "CaseRuns", agent: Runs, clock: CaseClock) -> None:
        self.store, self._table = table.store, table
        self.lanes: list[CaseLane] = []
        self.is_gone = self.has_one_commit_left = False

        def new_lane(flow: str) -> CaseLane:
            self.lanes.append(CaseLane(flow, agent.flows[flow].gate, clock.after))
            return self.lanes[-1]

        self.partition = RunPartition(self, agent.flows, lambda: clock.now, new_lane)
        self.running = asyncio.create_task(self.partition.run())

    def submit(self, change: Callable[[Any], T]) -> Awaitable[T]:
        committed: asyncio.Future[T] = asyncio.Future()
        if not self.is_gone:
            result = self._table.commit(change)
            if self.has_one_commit_left:
                self._table.crash()
            else:
                committed.set_result(result)
        return committed


class CaseRuns:
    def __init__(self, path: Path, clock: CaseClock, send: Callable[[str, Outgoing], None]) -> None:
        self._task = OfflineTask(path, self._new_rules, keys.INDEXES)
        self.store = self._task.store
        self.seen = SeenRuns(self.store)
        self._clock = clock
        self._send = send
        self._agent: Runs | None = None
        self._owner: _Owner | None = None

    @property
    def lanes(self) -> list[CaseLane]:
        """Raises what has ended the owner, if anything has."""
        if not self._owner or self._owner.is_gone:
            return []
        if self._owner.running.done():
            self._owner.running.result()
        return self._owner.lanes

    async def take_over(self, agent: Runs | None) -> None:
        """The last owner is killed, and this one goes on from what has been stored."""
        await self.kill()
        if agent:
            self._agent, self._owner = agent, _Owner(self, agent, self._clock)
            for flow in agent.flows.values():  # An ended run has its `vars` only with this.
                settings = flow.attempts.settings
                history = settings.history.model_copy(update={"values": True})
                flow.attempts.settings = settings.model_copy(update={"history": history})

    def crash(self, after_commit: bool = False) -> None:
        """From now on the owner stores nothing. Another takes over at once."""
        assert self._owner
        if after_commit:
            self._owner.has_one_commit_left = True
            return
        self._owner.is_gone = True
        self._owner.running.cancel()
        self._clock.soon(partial(self.take_over, self._agent))

    async def kill(self) -> None:
        if owner := self._owner:
            self._owner, owner.is_gone = None, True
            if not owner.running.cancelling():
                owner.running.cancel()
            await asyncio.wait([owner.running])

    def apply(self, command: Record) -> None:
        self.commit(lambda rules: rules.apply(command))

    def commit(self, change: Callable[[RunRules], T]) -> T:
        """One transaction, once the runs whose time is up have been pruned."""
        for topic, record in self._task.run(self._clock.now):
            self._send(topic, record)
        transaction = self._task.begin()
        rules = self._new_rules(transaction)
        result = change(rules)
        rules.close()
        sent = self._task.commit(transaction)
        self.seen.note(rules.changed, self._clock.now)
        if self._owner:
            self._owner.partition.committed(rules)
        for topic, record in sent:
            self._send(topic, record)
        return result

    def _new_rules(self, transaction: Transaction) -> RunRules:
        assert self._agent
        return self._agent.rules(transaction)
