"""Cancelling and resuming runs, one or many."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from metroline.agents.dead_letters import DeadLetters
from metroline.agents.table import Table
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.flow.flow import Flow
from metroline.flow.replay_plan import Plan
from metroline.operations.acting import operator
from metroline.operations.errors import Conflict, InDoubt, NotFound, OperationError
from metroline.operations.letter_resolution import MOST_IDS, MOST_REASONS
from metroline.operations.letters import SEARCH_SECONDS
from metroline.operations.paging import OneMessage, wholeness
from metroline.operations.replay_preview import ReplayPlan
from metroline.operations.runs.browser import NO_SUCH_RUN, RunBrowser, parse_id
from metroline.operations.runs.orders import UNKNOWN, Order, OrderExecutor, Result, Share
from metroline.operations.runs.requests import (
    CancelRun,
    CancelRuns,
    ResumeRun,
    ResumeRuns,
    RunSelection,
    Steered,
)
from metroline.tables.dead_letters.commands import MOST_IDS_IN_AUDIT, About
from metroline.tables.runs.commands import FROM_THE_START, Cancel, Resume, partition_of
from metroline.tables.runs.search import Search
from metroline.tables.runs.view import WholeRun


@dataclass
class _Totals:
    count: int = 0
    #: The first of them.
    ids: list[bytes] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)
    plans: Counter[tuple[str, Plan]] = field(default_factory=Counter)
    missing: list[int] = field(default_factory=list)
    flows: set[str] = field(default_factory=set)

    def add(self, result: Result) -> None:
        self.count += len(result.changed)
        self.ids += result.changed[: MOST_IDS - len(self.ids)]
        self.refused.update(result.refused)
        self.flows |= result.flows
        self.plans.update(dict(result.plans))


STEER = Question[tuple[Order, dict[int, Share]], dict[int, Result]]("runs.steer")


class RunSteering:
    def __init__(
        self,
        table: Table,
        runs: RunBrowser,
        flows: Mapping[str, Flow],
        letters: DeadLetters,
        peers: Peers,
    ) -> None:
        """`letters` has the audit log."""
        self._table, self._runs = table, runs
        self._flows = flows
        self._audit = letters.audit
        self._peers = peers
        peers.answer_for(table, STEER, self._local_steer)

    async def cancel_run(self, asker: Asker, id: str, body: CancelRun) -> WholeRun:
        """Undo a run's finished steps, and end it. Answers once nothing can stop that."""
        return await self._steer_one(asker, id, _cancel(asker, body))

    async def resume_run(self, asker: Asker, id: str, body: ResumeRun) -> WholeRun:
        """Let a run go on that has failed, is in doubt, sleeps or waits for a retry."""
        return await self._steer_one(asker, id, _resume(asker, body))

    async def cancel_runs(self, asker: Asker, body: CancelRuns) -> Steered:
        """Cancel all the runs that are named or match."""
        command, chosen = _cancel(asker, body), body.filter
        command.spares_doubt = chosen is not None and chosen.state != "in-doubt"
        return await self._steer_many(asker, command, body)

    async def resume_runs(self, asker: Asker, body: ResumeRuns) -> Steered:
        """Resume all the runs that are named or match."""
        # Or it would also end every sleep.
        if body.filter and not body.filter.state and body.ids is None:
            body.filter.state = "in-doubt" if body.again or body.result is not None else "failed"
        return await self._steer_many(asker, _resume(asker, body), body)

    async def retry_now(self, asker: Asker, flow: str, note: str) -> str | None:
        """Resume the flow's runs that wait for a retry. If some may be left, it says why."""
        if not self._table.is_in_use:
            return None
        command, search = Resume(b"", operator(asker), note), Search(flow, None, "retrying", None)
        totals = await self._steer(Order(command, search, False), None)
        return wholeness(self._table, totals.missing)[2]

    async def _steer_one(self, asker: Asker, id: str, command: Cancel | Resume) -> WholeRun:
        before = await self._runs.show_run(
            asker, id, OneMessage()
        )  # So its owner is known to answer.
        totals = await self._steer(Order(command, None, False), [id])
        if totals.missing:
            raise InDoubt("It is not confirmed, but may still happen. Look at the run again.")
        if UNKNOWN in totals.refused:
            raise NotFound(NO_SUCH_RUN)
        if reason := next(iter(totals.refused), None):
            raise Conflict(f"This run cannot be {_done(command)}: {reason}.")
        with suppress(OperationError):  # It has been done all the same.
            return await self._runs.show_run(asker, id, OneMessage())
        return before

    async def _steer_many(
        self, asker: Asker, command: Cancel | Resume, body: CancelRuns | ResumeRuns
    ) -> Steered:
        chosen, search = body.filter, None
        if chosen:
            search = Search(chosen.flow, chosen.key, chosen.state, chosen.step)
            search.is_unended, search.flows = not chosen.state, asker.flows
        if body.at_most is not None:
            count = (await self._steer(Order(command, search, True, asker.flows), body.ids)).count
            if count > body.at_most:
                raise Conflict(f"Nothing was changed: {count:,} runs match now. Count again.")
        totals = await self._steer(Order(command, search, body.dry_run, asker.flows), body.ids)
        reasons = [
            f"{count:,} run{'s' * (count != 1)} cannot be {_done(command)}: {reason}."
            for reason, count in totals.refused.most_common(MOST_REASONS)
        ]
        if reasons and not (totals.count or totals.missing or body.dry_run):
            raise Conflict(" ".join(reasons))
        whole = wholeness(self._runs.table, totals.missing)
        reply = Steered(*whole, totals.count, totals.refused.total(), " ".join(reasons) or None)
        if body.dry_run:
            ids = [id.hex() for id in totals.ids] if totals.count <= MOST_IDS else None
            reply.selection = RunSelection(ids, chosen, None if ids is not None else totals.count)
            if isinstance(command, Resume):
                plans = totals.plans.most_common()
                reply.plans = [ReplayPlan(flow, its, *plan) for (flow, plan), its in plans]
        elif totals.missing:
            reply.reason = f"{reply.reason} Some of their runs may have been {_done(command)}."
        return reply

    async def _steer(self, order: Order, ids: list[str] | None) -> _Totals:
        """In rounds, so that neither a question nor a transaction grows with the runs."""
        table, totals = self._runs.table, _Totals()
        shares = {number: Share() for number in range(table.partitions)}
        if ids is not None:
            named, parsed = defaultdict(list), {id: parse_id(id) for id in ids}
            for id in dict.fromkeys(filter(None, parsed.values())):
                named[partition_of(id, table.partitions)].append(id)
            totals.refused.update(UNKNOWN for id in parsed.values() if not id)
            shares = {number: Share(its) for number, its in named.items()}
        try:
            while shares:
                asked = (order, shares)
                parts, missing = await self._peers.gather(
                    table, STEER, asked, shares, SEARCH_SECONDS
                )
                totals.missing, shares = sorted([*totals.missing, *missing]), {}
                for number, result in (pair for part in parts for pair in part.items()):
                    totals.add(result)
                    shares |= {number: result.rest} if result.rest else {}
        finally:  # Also if the worker stops in the middle.
            if totals.count and not order.is_dry_run:
                command = order.command
                action = "cancel" if isinstance(command, Cancel) else "resume"
                first = [id.hex() for id in totals.ids[:MOST_IDS_IN_AUDIT]]
                what, about = _in_words(command, totals), About(sorted(totals.flows), runs=first)
                await self._audit(command.by, action, what, command.note, about)
        return totals

    async def _local_steer(
        self, partitions: list[int], asked: tuple[Order, dict[int, Share]]
    ) -> dict[int, Result]:
        executor, (order, shares) = OrderExecutor(self._runs.table, self._flows), asked
        return {n: await executor.carry_out(n, order, shares[n]) for n in partitions}


def _cancel(asker: Asker, body: CancelRun) -> Cancel:
    return Cancel(b"", operator(asker), body.note, body.version)


def _resume(asker: Asker, body: ResumeRun) -> Resume:
    resume = Resume(b"", operator(asker), body.note, body.version, go_on_at=body.from_ or "")
    resume.skip, resume.again, resume.result = body.skip, body.again, body.result_bytes
    return resume


def _done(command: Cancel | Resume) -> str:
    return "cancelled" if isinstance(command, Cancel) else "resumed"


def _in_words(command: Cancel | Resume, totals: _Totals) -> str:
    """For the audit log, which outlasts a run's own history."""
    which = f"the run {totals.ids[0].hex()}" if totals.count == 1 else f"{totals.count:,} runs"
    how = ""
    if isinstance(command, Resume):
        at = "the start" if command.go_on_at == FROM_THE_START else command.go_on_at
        how = f" from {at}" * bool(at) + ", skipping a step" * command.skip
        how += ", sending its step again" * command.again
    return f"{_done(command)} {which} of {', '.join(sorted(totals.flows))}{how}"
