"""Takes a run through a list of steps, and stores the end of each effect before the next begins.

A step that waits for nothing needs no transaction of its own. So what has finished is stored just
before the next step that calls or writes, or when the run stops.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from metroline.config.retry import RetryPolicy
from metroline.core.errors import Failure, InDoubt, Interrupted
from metroline.core.run_context import RunContext
from metroline.flow.flow import Flow
from metroline.flow.progress import Relation
from metroline.flow.resumption import progress_at, resume
from metroline.flow.run_signals import Cancelled, Sleeping, Waiting
from metroline.flow.runner import Checkpoint, Frame, Runner
from metroline.flow.stages import Stage
from metroline.flow.stored_progress import StoredProgress, read_progress
from metroline.kafka.lane import LaneClosed
from metroline.kafka.records import Outgoing
from metroline.message import Message
from metroline.runs import history
from metroline.runs.guard import RunGuard
from metroline.runs.run_state import CannotStore, RunState, stored
from metroline.runs.values import values_of
from metroline.tables.metro.answers import Answer
from metroline.tables.runs import keys
from metroline.tables.runs.commands import read_answer
from metroline.tables.runs.records import StepEntry

#: Each part that has an effect is a transaction, and can have something to undo.
MOST_PARTS = 10_000


class DurableRunner(Runner):
    most_parts = MOST_PARTS
    stores_each_step = True

    def __init__(
        self, flow: Flow, state: RunState, context: RunContext, guard: RunGuard, first: Message
    ) -> None:
        """`first` is the message that the first step gets."""
        super().__init__(context, 1, 1)
        self._flow, self._state, self._journal, self._first = flow, state, state.journal, first
        self._guard = guard
        #: As the last step has left them.
        self.vars: Mapping[str, Any] = first.vars
        #: The checkpoint that the journal has.
        self._noted: Checkpoint | None = None
        #: An effect has finished, and that is not stored yet.
        self.is_unsaved = False
        #: Steps have run since the checkpoint, and could give other values another time.
        self._has_moved = False
        self._is_first_step = True
        self._entry: StepEntry | None = None
        self._keeps_values = flow.config.all_consumers[flow.name].history.values

    async def run(self, stages: Sequence[Stage]) -> None:
        """From where the journal says. Raises a Failure, or what stops the run."""
        journal, steps, message = self._journal, self._flow.steps, self._first
        if progress := journal.begun or journal.progress:
            written = read_progress(progress)
            place = written.restored(message)
            self.vars = place.message.vars
            if written.go_on_at:
                place = progress_at(stages, steps, place, written.go_on_at)
            stages, message, place = resume(stages, steps, place)
            self.left_out = place.left_out
        if journal.left_out:
            numbers = (n for n, ref in enumerate(steps) if ref.label == journal.left_out)
            self.left_out = next(numbers, None)
        await self.run_steps(stages, message)

    async def run_step(
        self, stages: Sequence[Stage], at: int, outer: Frame | None, message: Message
    ) -> Message:
        stage, frame = stages[at], Frame(stages, at, outer)
        if not stage.branches:
            return await self._run_plain_step(frame, message)
        message = await super().run_step(stages, at, outer, message)
        if stage.undo:
            self._finish(frame, "ended" if self.has_ended else "after", message)
        return message

    async def _run_plain_step(self, frame: Frame, message: Message) -> Message:
        stage, context, journal = frame.stage, self.context, self._journal
        self.vars, journal.step = message.vars, stage.label
        self._stop_if_cancelled()
        self._count_attempt(stage)
        if message.attempt != self.attempt:
            message = replace(message, attempt=self.attempt)
        context.answer = self._wake_up(stage) if self._is_first_step else None
        now = self._state.table.now
        entry = self._entry = history.begin(
            self._state, stage.label, message, now(), bool(context.answer)
        )
        if not stage.is_immediate:
            await self._store_before(frame, message)
        before, outbox = self.checkpoint, list[tuple[str, Outgoing]]()
        context.outbox, context.exchanges = outbox, [] if self._keeps_values else None
        try:
            after = await self._run_guarded(frame, message)
        except (Sleeping, Waiting):
            entry.outcome = "waiting"
            self._move_to(Checkpoint(frame, "in", message))
            raise
        except Cancelled as cancelled:
            entry.ended_at, entry.outcome = now(), "failed" if cancelled.vars is None else "done"
            raise
        except InDoubt:
            entry.outcome = "in-doubt"
            raise
        except Failure:
            self._state.took_answer |= isinstance(context.answer, Answer)
            raise
        finally:
            if context.exchanges is not None:
                self._state.note_values(entry, values_of(context.exchanges, outbox, context.answer))
            context.outbox = context.exchanges = None
        entry.ended_at, entry.outcome = now(), "done"
        has_finished, self.checkpoint = self.checkpoint is not before or stage.undo, before
        if has_finished or outbox:
            await self._commit_to(frame, after, outbox)
        else:
            self._has_moved, journal.has_intent = True, False
        self.vars = after.vars
        return after

    async def _run_guarded(self, frame: Frame, message: Message) -> Message:
        """If an `at-most-once` step may have had an effect, it either succeeds or is in doubt."""
        guard = self._guard
        guard.begin_step(frame.stage.is_at_most_once)
        try:
            after = await super().run_step(frame.stages, frame.at, frame.outer, message)
            if guard.is_in_doubt:
                raise InDoubt("the script has gone on after a call that may have arrived")
        except Exception as error:
            if not guard.must_not_repeat:
                self._journal.has_intent = False
            elif not isinstance(error, InDoubt | LaneClosed):
                raise self._doubt_of(error) from None
            raise
        finally:
            guard.begin_step(False)
        return after

    def _doubt_of(self, error: Exception) -> InDoubt:
        if isinstance(error, Interrupted):
            return InDoubt("it was stopped after a call that may have arrived")
        self._flow.note_failure(failure := Failure.of(error))
        return InDoubt(failure.message)

    def before_step_repeats(self) -> None:
        if self._guard.must_not_repeat:
            raise InDoubt("an outage has cut it off after one of its calls")

    async def _commit_to(
        self, frame: Frame, message: Message, outbox: list[tuple[str, Outgoing]]
    ) -> None:
        """A step that writes records or takes an answer has finished only if that can be stored."""
        state, relation = self._state, _after(frame.stage)
        if isinstance(self.context.answer, Answer):
            self._encode(Checkpoint(frame, relation, message))
            state.took_answer = True
        if not outbox:
            self._finish(frame, relation, message)
            return
        journal = self._journal
        as_it_was = replace(
            journal, attempts={**journal.attempts}, without_undo={**journal.without_undo}
        )
        own = (self.checkpoint, self._noted, self.is_unsaved, {**state.entries})
        try:
            self._finish(frame, relation, message)
            await self.store(outbox)
        except (Failure, CannotStore):
            for name in journal.__struct_fields__:
                setattr(journal, name, getattr(as_it_was, name))
            self.checkpoint, self._noted, self.is_unsaved, state.entries = own
            raise

    def _finish(self, frame: Frame, relation: Relation, message: Message) -> None:
        self._move_to(Checkpoint(frame, relation, message))
        stage, state, whole = frame.stage, self._state, _outermost_whole(frame)
        if state.is_undoing:
            return
        if stage.undo:
            # What the parts of a split share would otherwise be stored with each of them.
            before = replace(self._first, vars=whole.vars) if whole else self._first
            state.note_finished(stage.label, before, message)
        elif not whole:
            state.note_finished_without_undo(stage.label)

    def _move_to(self, checkpoint: Checkpoint, must_be_stored: bool = True) -> None:
        journal, self.checkpoint = self._journal, checkpoint
        self.is_unsaved |= must_be_stored or self._has_moved
        self._has_moved, journal.begun, journal.has_intent = False, None, False
        journal.attempts.clear()

    async def mark(self, checkpoint: Checkpoint) -> None:
        self._move_to(checkpoint, checkpoint.frame.stage.kind != "split")

    async def leave_out(self, frame: Frame, message: Message) -> Message:
        """A step that was in doubt counts as done, so its `undo` would run."""
        journal, now = self._journal, self._state.table.now()
        was_done, message = journal.has_intent, self._with_result(frame.stage, message)
        self._wake_up(None)
        entry = history.begin(self._state, frame.stage.label, message, now, True)
        entry.ended_at, entry.outcome, journal.left_out = now, "done" if was_done else "skipped", ""
        message = await super().leave_out(frame, message)
        if was_done:
            self._finish(frame, "after", message)
        self.is_unsaved, self.vars, journal.result = True, message.vars, None
        return message

    def _with_result(self, stage: Stage, message: Message) -> Message:
        result, with_result = self._journal.result, getattr(stage.step, "with_result", None)
        try:
            return with_result(message, result) if with_result and result is not None else message
        except Failure as failure:
            if self._journal.has_intent:  # A failure would be retried, and so send it again.
                raise InDoubt(f"{failure.message}. Resume it with another result") from None
            self._journal.result, failure.retryable = None, False
            raise

    def note_failure(self, stage: Stage, message: Message, failure: Failure) -> None:
        super().note_failure(stage, message, failure)
        journal, now = self._journal, self._state.table.now()
        self._count_attempt(stage)
        journal.attempts[stage.label], journal.step = self.attempt, stage.label
        journal.begun, journal.has_intent = None, False
        entry = self._entry
        if not (entry and entry.step == stage.label and entry.outcome != "failed"):
            entry = history.begin(self._state, stage.label, message, now, False)
        history.note_failure(entry, failure, now)

    def policy_of(self, stage: Stage | None) -> RetryPolicy:
        config = self._flow.config
        return (stage and stage.retry) or config.retry_of(config.all_consumers[self._flow.name])

    def _count_attempt(self, stage: Stage) -> None:
        self.attempt = self._journal.attempts.get(stage.label, 0) + 1
        self.context.is_last_attempt = self.attempt >= self.policy_of(stage).most_attempts

    def _wake_up(self, stage: Stage | None) -> Answer | bool | None:
        """What has ended the run's wait, if the first step to run is one that waits for that."""
        state, journal, self._is_first_step = self._state, self._journal, False
        was_asleep, had_wait = journal.is_asleep, state.wait
        journal.is_asleep, state.wait = False, None
        if not stage or stage.label != state.waited_at:
            return None
        if had_wait and stage.kind == "wait-for":
            answer = state.table.store.get(keys.ANSWER + state.id)
            return read_answer(answer) if answer else None
        return was_asleep and stage.kind == "sleep"

    def _stop_if_cancelled(self) -> None:
        if (cancel := self._state.run.cancel) and not self._state.is_undoing:
            raise Cancelled(cancel.reason)

    async def _store_before(self, frame: Frame, message: Message) -> None:
        stage, journal = frame.stage, self._journal
        has_new_values = self._has_moved and stage.has_effect is not False
        if stage.is_at_most_once or has_new_values:
            journal.begun = self._encode(Checkpoint(frame, "in", message))
        if self.is_unsaved or (has_new_values and not stage.is_at_most_once):
            await self.store()
        elif stage.is_at_most_once:
            self.note_checkpoint()  # Both are stored with its intent.
        await self._state.table.confirm_ownership()
        self._stop_if_cancelled()

    async def store(self, outbox: Sequence[tuple[str, Outgoing]] = ()) -> None:
        self.note_checkpoint()
        await self._state.save(outbox=outbox)
        self.is_unsaved = False

    def note_checkpoint(self) -> None:
        """Put it into the journal. If that raises CannotStore, the journal says that it is lost."""
        if (checkpoint := self.checkpoint) and checkpoint is not self._noted:
            self._noted = checkpoint
            try:
                self._journal.progress = self._encode(checkpoint)
            except CannotStore as refusal:
                place = checkpoint.progress(self._flow.steps)
                lost = StoredProgress(place.steps, place.place, lost=refusal.failure.message)
                self._journal.progress = lost.encode()
                raise

    def _encode(self, checkpoint: Checkpoint) -> bytes:
        return stored(checkpoint.progress(self._flow.steps), self._first)


def _after(stage: Stage) -> Relation:
    return "ended" if stage.is_last else "after"


def _outermost_whole(frame: Frame) -> Message | None:
    """The message that the outermost split around this step is working on."""
    whole, outer = None, frame.outer
    while outer:
        whole, outer = outer.part[1] if outer.part else whole, outer.outer
    return whole
