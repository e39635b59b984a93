"""Takes one run from the disk until it ends, fails or has to wait. Each of those is stored."""

import logging
import os
from contextlib import suppress
from time import perf_counter

from msgspec.structs import replace

from metroline.config.values import MILLISECOND
from metroline.core import logs
from metroline.core.errors import Failure, InDoubt
from metroline.core.run_context import RunContext
from metroline.delivery.attempts import Attempts
from metroline.flow.run_signals import Cancelled, Sleeping, Waiting
from metroline.flow.stored_progress import CannotGoOn, StoredProgress, read_progress
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.records import Record
from metroline.message import Message
from metroline.runs.failures import note_failure, write_letter
from metroline.runs.guard import RunGuard
from metroline.runs.run_state import CannotStore, RunState, stored_vars
from metroline.runs.runner import DurableRunner
from metroline.runs.starter import business_key_of
from metroline.runs.undo import left_to_undo
from metroline.tables.format import StoredHeaders, load_headers
from metroline.tables.metro.commands import OPERATION_BYTES, Wait
from metroline.tables.runs import keys
from metroline.tables.runs.commands import FROM_THE_START, Resume, partition_of, read_start
from metroline.tables.runs.records import PendingWait, Run, State
from metroline.tables.runs.saving import History
from metroline.tables.topics import METRO, RUNS, TableTopics

log = logging.getLogger(__name__)

LONGEST_REASON = 2000


class Execution:
    def __init__(self, attempts: Attempts, state: RunState, context: RunContext) -> None:
        self._attempts, self.flow = attempts, attempts.flow
        self.state, self._journal, self._context = state, state.journal, context
        self._start = start = read_start(state.table.store.get(keys.MESSAGE + state.id))
        content = start.content
        record = Record(content.key, content.value, load_headers(content.headers))
        #: As it came, and then as the first step gets it.
        self.original = self._message = self.flow.later_delivery(start.origin, record, 1)
        if start.has_positional_keys:
            self._message = replace(self.original, step_keys=self.flow.positional_keys)
        self._is_prepared = False
        if state.is_new:
            state.journal.progress = start.progress
        self._guard = context.guard = RunGuard(state, context)
        self._runner = self._runner_for(self._message)

    def _runner_for(self, first: Message) -> DurableRunner:
        return DurableRunner(self.flow, self.state, self._context, self._guard, first)

    def notice(self, run: Run) -> None:
        """The run has been changed meanwhile, by a command or by this execution."""
        is_new = not (self.state.run.cancel or self.state.is_undoing)
        if run.cancel and is_new and not self._guard.has_had_effect:
            self._context.interrupt(Cancelled(run.cancel.reason))
        self.state.run = run

    async def run(self, lane: Lane) -> None:
        state, journal, began = self.state, self._journal, perf_counter()
        if resume := state.run.resume:
            self._take_up(resume)
        try:
            if journal.owes_letter and (state.is_undoing or not state.run.cancel):
                origin = self._start.origin._replace(replays=state.run.replays)
                with suppress(Cancelled):  # It is still due, and is undone next.
                    await write_letter(
                        self._attempts, state, self.original, origin, self._context, lane
                    )
            else:
                occasion = "undo" if state.is_undoing else "" if state.is_new else "resume"
                with self.flow.watching(self.original, occasion, state.id) as stopped:
                    await self._run_until_it_stops()
                    stopped(state.run.state, journal.failure.type if journal.failure else None)
        finally:
            self.flow.stats.durations.observe(perf_counter() - began)

    async def _run_until_it_stops(self) -> None:
        try:
            try:
                await self._run_steps()
            except (Sleeping, Waiting, Failure, InDoubt, LaneClosed):
                self._runner.note_checkpoint()
                raise
        except Sleeping as sleeping:
            self._journal.is_asleep = True
            await self.state.save("sleeping", sleeping.until)
        except Waiting as waiting:
            await self._wait(waiting)
        except InDoubt as doubt:
            await self._leave_in_doubt(doubt)
        except Failure as failure:
            await self._fail(failure)
        except CannotStore as refusal:
            refusal.failure.step = self._journal.step
            with suppress(CannotStore):  # The journal then says that its progress is lost.
                self._runner.note_checkpoint()
            await self._fail(refusal.failure)
        except LaneClosed:
            if self._runner.is_unsaved:
                await self.state.save()
            raise

    async def _run_steps(self) -> None:
        flow, state, journal, context = self.flow, self.state, self._journal, self._context
        if journal.has_intent and journal.left_out != journal.step:
            raise InDoubt("its worker has stopped while the call was under way")
        journal.failure, journal.owes_letter = None, False
        if not state.is_undoing:
            try:
                if (cancel := state.run.cancel) and not journal.has_intent:
                    raise Cancelled(cancel.reason)
                self._runner = self._runner_for(await self._prepared())
                if flow.business_key and state.run.business_key is None:
                    state.business_key = business_key_of(flow, self._message)
                await self._runner.run(flow.stages)
            except Cancelled as cancelled:
                await self._begin_to_undo(cancelled)
            else:
                return await self._end("done")
        if journal.finished:
            for stages, message in left_to_undo(flow, state, await self._prepared()):
                is_unsaved = self._runner.is_unsaved
                self._runner = self._runner_for(message)
                self._runner.is_unsaved, context.message_id = is_unsaved, message.id
                await self._runner.run(stages)
                self._runner.checkpoint = None  # It is in a list that has ended.
        return await self._end("cancelled")

    async def _prepared(self) -> Message:
        self._context.message_id = self._message.id
        if not self._is_prepared:
            self._message = await self.flow.prepare(self._message, self._context)
            self._is_prepared = True
        return self._message

    def _take_up(self, resume: Resume) -> None:
        state, journal = self.state, self._journal
        state.took_resume, journal.owes_letter = True, False
        journal.attempts.clear()
        if resume.skip:
            journal.left_out, journal.result = journal.step, resume.result
        elif resume.again or resume.go_on_at:
            journal.has_intent, journal.left_out, journal.result = False, "", None
        if resume.go_on_at == FROM_THE_START and not state.is_undoing:
            journal.progress, journal.begun, state.waited_at = None, None, ""
        elif resume.go_on_at and not state.is_undoing:
            stored = journal.begun or journal.progress
            progress = read_progress(stored) if stored else StoredProgress(self.flow.steps)
            journal.progress = replace(progress, go_on_at=resume.go_on_at).encode()
            journal.begun = None

    async def _begin_to_undo(self, cancelled: Cancelled) -> None:
        state, journal, vars = self.state, self._journal, cancelled.vars or self._runner.vars
        if not vars and (progress := journal.begun or journal.progress):
            with suppress(CannotGoOn):  # Each step's `undo` still sees what that step has saved.
                vars = read_progress(progress).restored(self._message).message.vars
        with suppress(CannotStore):  # Likewise.
            journal.last_vars = stored_vars(self._message, vars)
        journal.reason = cancelled.reason[:LONGEST_REASON]
        journal.progress, journal.begun, journal.has_intent = None, None, False
        journal.is_asleep, journal.left_out, state.wait = False, "", None
        journal.attempts.clear()
        for entry in journal.history:
            if entry.outcome in ("running", "waiting"):
                entry.ended_at, entry.outcome = state.table.now(), "cancelled"
        self._runner.checkpoint, self._runner.is_unsaved = None, False
        self._context.interrupt(None)
        if journal.finished:
            await state.save()
            await self._context.wait_until_open()

    async def _end(self, ending: State) -> None:
        flow, journal, kept = self.flow, self._journal, self._attempts.settings.history
        if kept.values and ending == "done":
            with suppress(CannotStore):  # They are only for people to look at.
                journal.last_vars = stored_vars(self._message, self._runner.vars)
        window = flow.config.dedupe_window_of(flow.settings) // MILLISECOND
        self.state.wait = None
        await self.state.save(
            ending, history=History(kept.keep // MILLISECOND, window, kept.values)
        )
        if self.state.run.state == ending:
            flow.stats.outcomes["handled" if ending == "done" else ending] += 1

    async def _wait(self, waiting: Waiting) -> None:
        state, config, now = self.state, self.flow.config, self.state.table.now()
        operation, partitions = os.urandom(OPERATION_BYTES), config.tables.partitions
        runs, metro = (TableTopics.of(config, table).commands.name for table in (RUNS, METRO))
        no_headers: StoredHeaders = []
        address = (operation, 0, waiting.line, waiting.correlation, None, None, no_headers, now)
        reply_to = (state.id, partition_of(state.id, partitions))
        command = Wait(*address, runs, runs, waiting.timeout, *reply_to, waiting.expect)
        state.wait = PendingWait(
            operation, waiting.line, waiting.correlation, now + waiting.timeout
        )
        try:
            await state.save("waiting", outbox=[(metro, command.record(partitions))])
        except Failure as failure:
            state.wait, failure.step = None, self._journal.step
            await self._fail(failure)

    async def _leave_in_doubt(self, doubt: InDoubt) -> None:
        journal = self._journal
        failure = Failure(str(doubt), type="InDoubt")
        failure.step, journal.has_intent = journal.step, True
        journal.left_out, journal.result = "", None
        note_failure(self.state, failure)
        for entry in journal.history[-1:]:
            entry.outcome, entry.error = "in-doubt", failure.message
        await self.state.save("in-doubt")
        self.flow.stats.outcomes["in-doubt"] += 1
        text = "The run %s is in doubt at the step %s, and waits for an operator"
        log.error(text, self.state.id.hex(), journal.step, extra=logs.about(self.original))

    async def _fail(self, failure: Failure) -> None:
        state, journal, runner = self.state, self._journal, self._runner
        self.flow.note_failure(failure, runner)
        if journal.has_intent:  # It has failed before it could take up the operator's answer.
            await self._leave_in_doubt(InDoubt(failure.message))
            return
        stage, vars = runner.failed or (None, runner.vars)
        if not stage:
            journal.attempts[""] = journal.attempts.get("", 0) + 1
        attempt, policy = runner.attempt if stage else journal.attempts[""], runner.policy_of(stage)
        note_failure(state, failure, attempt)
        if not failure.retryable or (number := policy.retry_after(attempt)) is None:
            assert journal.failure
            with suppress(CannotStore):  # The failure may be that they cannot be stored.
                journal.failure.vars = stored_vars(self.original, vars)
            journal.owes_letter = True
            await state.save("failed")
            return
        delay = self._attempts.delay_of(policy, number)
        await state.save("retrying", state.table.now() + round(delay * 1000))
        self.flow.stats.outcomes["retried"] += 1
        text = "Attempt %d failed, and the next is in %g s: %s"
        level = logging.INFO if failure.expected else logging.WARNING
        cause = self.flow.cause(failure)
        log.log(level, text, attempt, round(delay, 3), cause, extra=logs.about(self.original))
