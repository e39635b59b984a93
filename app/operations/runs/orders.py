"""What the owner of a run does when an operator cancels or resumes it.

It gives the command to its next transaction itself, so what it answers is what was committed.
"""

from collections import Counter
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial

import msgspec
from msgspec.structs import replace

from metroline.agents.table import Table
from metroline.core.name_patterns import Patterns, matches
from metroline.flow.flow import Flow
from metroline.flow.replay_plan import Plan
from metroline.operations.replay_preview import Planner
from metroline.runs.failures import outline_of
from metroline.runs.refusals import refusal_by
from metroline.tables.browse import store_of
from metroline.tables.dead_letters.commands import Restart
from metroline.tables.runs.commands import Cancel, Resume
from metroline.tables.runs.records import Run
from metroline.tables.runs.refusals import CHANGED
from metroline.tables.runs.rules import RunRules
from metroline.tables.runs.search import Search, journal_of, matching, run_of

#: Of one partition, for one question. They are changed in one transaction.
RUNS_PER_ROUND = 500
UNKNOWN = "there is no such run. One that has ended is kept for its flow's `history`"


class Order(msgspec.Struct):
    #: It is given the id of each run.
    command: Cancel | Resume
    #: If runs are named too, only those of them that match.
    search: Search | None
    is_dry_run: bool
    #: A run of any other flow does not exist for its asker.
    flows: Patterns = None


class Share(msgspec.Struct):
    """Where one partition is to go on."""

    named: list[bytes] | None = None
    #: The number of the last run that has been looked at, and of the last that is to be.
    past: int | None = None
    last: int | None = None


class Result(msgspec.Struct):
    changed: list[bytes] = []
    #: How many are left as they are, by the reason.
    refused: dict[str, int] = {}
    plans: list[tuple[tuple[str, Plan], int]] = []
    #: None if nothing is left.
    rest: Share | None = None
    flows: set[str] = set()


class OrderExecutor:
    def __init__(self, table: Table, flows: Mapping[str, Flow]) -> None:
        self._table = table
        self._flows = flows

    async def carry_out(self, partition: int, order: Order, share: Share) -> Result:
        """The oldest first, so that runs of one key go on in their order."""
        model, refused = order.command, Counter[str]()
        restart = Restart(model.go_on_at, model.skip) if isinstance(model, Resume) else Restart()
        planner, commands, rest = Planner(self._flows, restart, False), [], replace(share)
        flows = {}
        async with aclosing(self._chosen(partition, order.search, rest)) as chosen:
            async for id, run in chosen:
                command = replace(model, run=id)
                run = run if run and matches(order.flows, run.flow) else None
                if run and share.named is None and _is_under_way(command, run):
                    continue
                if reason := self._refusal(partition, command, run, order.search, planner):
                    refused[reason] += 1
                elif run:
                    flows[id] = run.flow
                    commands.append(_bound_to(command, run, order.search))
        if commands and not order.is_dry_run:
            reasons = await self._table.submit(partition, partial(_steer, commands))
            refused.update(filter(None, reasons))
            commands = [one for one, reason in zip(commands, reasons, strict=True) if not reason]
        is_left = rest.named if share.named is not None else rest.past != rest.last
        changed = [command.run for command in commands]
        plans, theirs = list(planner.counts.items()), {flows[id] for id in changed}
        return Result(changed, refused, plans, rest if is_left else None, theirs)

    async def _chosen(
        self, partition: int, search: Search | None, rest: Share
    ) -> AsyncGenerator[tuple[bytes, Run | None], None]:
        """One round's runs. It leaves in `rest` where the next round begins."""
        stores = self._table.stores
        if rest.named is not None:
            ids, rest.named = rest.named[:RUNS_PER_ROUND], rest.named[RUNS_PER_ROUND:]
            for id in ids:
                yield id, run_of(store_of(stores, partition), id)
            return
        assert search
        if rest.last is None:  # Or a busy flow's new runs would keep it going for ever.
            async with aclosing(matching(stores, partition, search, True)) as newest:
                rest.last = first[1].number if (first := await anext(newest, None)) else 0
        count = 0
        async with aclosing(matching(stores, partition, search, False, rest.past)) as found:
            async for id, run in found:
                if run.number > rest.last:
                    break
                yield id, run
                rest.past, count = run.number, count + 1
                if count == RUNS_PER_ROUND:
                    return
        rest.past = rest.last

    def _refusal(
        self,
        partition: int,
        command: Cancel | Resume,
        run: Run | None,
        search: Search | None,
        planner: Planner,
    ) -> str | None:
        store = store_of(self._table.stores, partition)
        if not run:
            return UNKNOWN
        if search and not search.matches(store, command.run, run):
            return CHANGED
        flow = self._flows.get(run.flow)
        if (reason := refusal_by(flow, command, run)) or not flow or isinstance(command, Cancel):
            return reason
        return planner.add(
            run.flow, outline_of(flow.steps, journal_of(store, command.run)).encode()
        )


def _is_under_way(command: Cancel | Resume, run: Run) -> bool:
    """Then a filter passes over it, as over a run that has ended."""
    is_cancelled = bool(run.cancel or run.is_undoing) and run.state not in ("failed", "in-doubt")
    return isinstance(command, Cancel) and is_cancelled


def _bound_to(command: Cancel | Resume, run: Run, search: Search | None) -> Cancel | Resume:
    """It counts only if the run is still as it was judged. A run that moves on can be cancelled."""
    if isinstance(command, Resume) or (search and (search.state or search.step)):
        return replace(command, version=run.version)
    return replace(command, spares_doubt=run.state != "in-doubt")


def _steer(commands: list[Cancel | Resume], rules: RunRules) -> list[str | None]:
    return [rules.steer(command) for command in commands]
