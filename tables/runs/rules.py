"""How a run changes its state: by a command, by what its owner saves, and by the clock."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from metroline.kafka.records import HeldUp, Outgoing, Record
from metroline.tables.dead_letters.commands import Reopen, Settle
from metroline.tables.dead_letters.letters import KEEP_RESOLVED_MS
from metroline.tables.format import Unreadable, moment, number
from metroline.tables.metro.answers import Answer
from metroline.tables.metro.commands import OPERATION_BYTES, Withdraw
from metroline.tables.runs import claims, keys
from metroline.tables.runs.commands import (
    Cancel,
    Claim,
    ClaimResult,
    Discard,
    Release,
    Resume,
    RunCommand,
    Start,
    read_answer,
    read_command,
    read_start,
)
from metroline.tables.runs.letters import letter_id, mended, settled_by, why_lost
from metroline.tables.runs.records import FINAL_STATES, NEW, Run, read_run
from metroline.tables.runs.refusals import CHANGED, refusal_of
from metroline.tables.runs.saving import History, Save
from metroline.tables.storage.transaction import Transaction
from metroline.tables.unreadable import keep_unreadable

#: The share of a transaction that pruning may take.
PRUNING_SHARE = 0.25


class CommandTopics(NamedTuple):
    metro: str
    runs: str
    letters: str
    #: Of each.
    partitions: int


class RunRules:
    takes_commands = True

    def __init__(
        self, topics: CommandTopics, now: Callable[[], int], transaction: Transaction
    ) -> None:
        self._topics = topics
        self._now = now()
        self._transaction = transaction
        self._tallies: Counter[bytes] = Counter()
        #: By id, the runs that this transaction has changed, as they are at its end.
        self.changed: dict[bytes, Run] = {}

    def tick(self, now: int) -> bool:
        transaction = self._transaction
        for _, id in transaction.store.head(keys.EXPIRY, keys.EXPIRY + moment(now + 1)):
            if transaction.is_filled(PRUNING_SHARE):
                return True
            if run := self._run(id):
                self._prune(id, run, now)
        return False

    def apply(self, record: Record) -> None:
        try:
            command = read_command(record.value)
        except Unreadable as error:
            keep_unreadable(self._transaction, "the table of runs", record, error)
            return
        if isinstance(command, Claim | Release):
            for result in claims.apply(command, self._transaction):
                self._tell_runs(result)
            return
        run = self._run(command.run)
        if isinstance(command, Start):
            if not run:
                self._start(command, record.value or b"")
        elif isinstance(command, Answer):
            self._answer(command, run, record.value or b"")
        elif isinstance(command, ClaimResult):
            if run and run.is_claiming:
                self._settle_claim(command, run)
        elif isinstance(command, Discard):
            if run and letter_id(command.run, run) == command.letter:
                self._discard(command, run)
        elif isinstance(command, Resume) and command.letter and (why := why_lost(command, run)):
            self._tell_letters(Reopen(command.letter, why))
        else:
            self.steer(command)

    def steer(self, command: Cancel | Resume) -> str | None:
        """Gives the reason if it changes nothing."""
        run = self._run(command.run)
        if reason := refusal_of(command, run) if run else CHANGED:
            return reason
        assert run
        new = (
            self._cancelled(command, run)
            if isinstance(command, Cancel)
            else self._resumed(command, run)
        )
        if run.state == "failed":
            new.replays = max(new.replays, run.replays + 1)  # Its next failure is another letter.
            self._tell_letters(settled_by(command, run, self._now))
        self._write(command.run, run, new)
        return None

    def close(self) -> None:
        transaction = self._transaction
        for place, change in self._tallies.items():
            if change:
                count = int.from_bytes(transaction.get(keys.TALLY + place) or b"") + change
                transaction.changes[keys.TALLY + place] = number(count) if count else None

    def _start(self, start: Start, stored: bytes) -> None:
        transaction, now = self._transaction, self._now
        is_queued = bool(start.keeps_order or start.claim) and start.order_key is not None
        names = (start.key, start.business_key, start.order_key, is_queued)
        run = Run(start.flow, transaction.next_number(), *names, now, now)
        run.replays, run.keeps_order = start.origin.replays, start.keeps_order
        run.origin = start.origin
        if start.claim:
            run.claim, run.is_claiming, run.due = start.claim, True, None
            self._tell_runs(Claim(start.claim, start.run))
        if is_queued:
            queue = _queue_of(run)
            if start.keeps_order and next(transaction.queue(queue), None):
                run.state, run.due = "waiting", None
            transaction.append(queue, queue + number(run.number), start.run)
        transaction.put(keys.MESSAGE + start.run, stored)
        self._write(start.run, None, run)

    def _settle_claim(self, result: ClaimResult, run: Run) -> None:
        transaction, id = self._transaction, result.run
        if not result.is_granted:
            self._tallies[keys.place_of(run)] -= 1
            transaction.delete(keys.RUN + id)
            transaction.delete(keys.MESSAGE + id)
            self.changed.pop(id, None)
            if run.is_queued:
                self._leave_queue(run)
            return
        self._write(id, run, replace(run, is_claiming=False, due=None if run.is_queued else NEW))
        if run.is_queued:
            self._let_the_first_begin(_queue_of(run))

    def _answer(self, answer: Answer, run: Run | None, stored: bytes) -> None:
        if not (run and run.wait and run.wait.operation == answer.wait):
            self._tell_metro(answer.parked_again(self._topics.partitions))
            return
        self._transaction.put(keys.ANSWER + answer.run, stored)
        if run.state == "waiting":
            self._write(answer.run, run, self._woken(run))

    def _cancelled(self, cancel: Cancel, run: Run) -> Run:
        new = replace(self._woken(run), cancel=cancel, is_claiming=False)
        if run.state == "in-doubt":  # The operator has seen that, so it needs no other answer.
            new.resume = Resume(cancel.run, cancel.by, again=True)
        return new

    def _resumed(self, resume: Resume, run: Run) -> Run:
        if (resume.content or resume.renewal) and not run.is_undoing:
            key = keys.MESSAGE + resume.run
            self._transaction.put(key, mended(read_start(self._transaction.get(key)), resume))
        return replace(
            self._woken(run),
            resume=replace(resume, content=None),
            replays=max(run.replays, resume.replays),
        )

    def _discard(self, discard: Discard, run: Run) -> None:
        """It is kept as long as its letter, which an operator can reopen."""
        id, until = discard.run, self._now + KEEP_RESOLVED_MS
        if run.state == "failed" and not discard.is_reopened:
            if run.wait:
                self._leave_wait(id, run, took_answer=False)
            ended = replace(run, state="discarded", wait=None, kept_until=until, known_until=until)
            self._write(id, run, ended)
        elif run.state == "discarded" and discard.is_reopened and not run.is_forgotten:
            self._write(id, run, replace(run, state="failed", kept_until=None))

    def _woken(self, run: Run) -> Run:
        """A run that is running already keeps its place among those that are due."""
        due = self._now if run.due is None else min(run.due, self._now)
        return replace(run, state="undoing" if run.is_undoing else "running", step="", due=due)

    def save(self, save: Save) -> str | None:
        """Gives the cause if a topic refuses a record of its outbox. Then nothing is stored."""
        transaction, id, journal = self._transaction, save.run, save.journal
        for topic, record in save.outbox:
            if refusal := transaction.refusal(topic, record):
                return f"cannot write to {topic}: {refusal.cause}"
        run = self._run(id)
        assert run
        if run.wait and run.wait != save.wait:
            self._leave_wait(id, run, save.took_answer)
        for topic, record in save.outbox:
            transaction.emit(topic, record)
        for key, value in save.entries.items():
            transaction.delete(key) if value is None else transaction.put(key, value)
        new = self._after(save, run)
        if new.state in FINAL_STATES and save.history:
            self._end(id, new, save, save.history)
            last_vars = journal.last_vars if save.history.has_values else None
            journal = replace(journal, progress=None, begun=None, last_vars=last_vars)
        if new.is_queued and (new.state in FINAL_STATES or new.state == "failed"):
            self._leave_queue(new)
        transaction.put(keys.JOURNAL + id, journal.encode())
        if new != run:
            self._write(id, run, new)
        return None

    def _after(self, save: Save, run: Run) -> Run:
        """An operator may have asked for something that the owner had not seen when it saved."""
        if run.state == "discarded":  # Before the owner had stored that its letter is written.
            return replace(run, due=None)
        state, journal = save.state, save.journal
        new = replace(run, wait=save.wait, is_undoing=journal.reason is not None)
        new.business_key = save.business_key or run.business_key
        # One that it has not seen was meant for an earlier stop, unless only its letter came since.
        if save.took_resume or state != "failed" or journal.owes_letter:
            new.resume = None
        is_to_be_cancelled = new.cancel and not new.is_undoing and state != "in-doubt"
        is_answered = state == "waiting" and self._transaction.get(keys.ANSWER + save.run)
        if state in ("running", "undoing") or is_to_be_cancelled or new.resume or is_answered:
            return self._woken(new)
        new.state, new.step = state, "" if state in FINAL_STATES else journal.step
        new.due = self._now if journal.owes_letter else save.due
        return new

    def _leave_wait(self, id: bytes, run: Run, took_answer: bool) -> None:
        assert run.wait
        if (stored := self._transaction.get(keys.ANSWER + id)) is None:
            wait, topic = run.wait, self._topics.metro
            address = (os.urandom(OPERATION_BYTES), 0, wait.line, wait.correlation)
            withdraw = Withdraw(*address, wait.operation).record(self._topics.partitions)
            # Metro may have gone with its last line. What a stale wait takes is parked again.
            if not self._transaction.refusal(topic, withdraw):
                self._transaction.emit(topic, withdraw)
            return
        self._transaction.delete(keys.ANSWER + id)
        if not took_answer:
            self._tell_metro(read_answer(stored).parked_again(self._topics.partitions))

    def _tell_metro(self, commands: Iterable[Outgoing]) -> None:
        for command in commands:
            self._emit(self._topics.metro, command)

    def _tell_runs(self, command: RunCommand) -> None:
        self._emit(self._topics.runs, command.record(self._topics.partitions))

    def _tell_letters(self, command: Settle | Reopen) -> None:
        """Flows run without that table, so it holds up no run."""
        topic, record = self._topics.letters, command.record(self._topics.partitions)
        if refusal := self._transaction.refusal(topic, record):
            text = f"A dead letter is out of step with its run, as {topic} cannot be written"
            self._transaction.problems.add(f"{text}: {refusal.cause}.")
        else:
            self._transaction.emit(topic, record)

    def _emit(self, topic: str, command: Outgoing) -> None:
        if refusal := self._transaction.refusal(topic, command):
            raise HeldUp(f"{topic} cannot be written: {refusal.cause}")
        self._transaction.emit(topic, command)

    def _leave_queue(self, run: Run) -> None:
        queue, run.is_queued = _queue_of(run), False
        self._transaction.delete(queue + number(run.number))
        self._let_the_first_begin(queue)

    def _let_the_first_begin(self, queue: bytes) -> None:
        """Without `keep-order`, a run leaves its queue as it begins, and so lets the next begin."""
        while first := next(self._transaction.queue(queue), None):
            run = self._run(first[1])
            # One that has begun is due, or else has stopped at a step.
            if not run or run.is_claiming or run.due is not None or run.step:
                return
            begun = replace(run, state="running", due=NEW, is_queued=run.keeps_order)
            self._write(first[1], run, begun)
            if run.keeps_order:
                return
            self._transaction.delete(first[0])

    def _end(self, id: bytes, run: Run, save: Save, history: History) -> None:
        run.kept_until = self._now + history.keep
        run.known_until = self._now + history.dedupe_window
        if not history.has_values:
            self._transaction.delete(keys.MESSAGE + id)
        if save.journal.undo_bytes:
            stored = (key for key, _ in self._transaction.store.under(keys.FINISHED + id))
            for key in {*stored, *(key for key in save.entries if key.startswith(keys.FINISHED))}:
                self._transaction.delete(key)

    def _prune(self, id: bytes, run: Run, now: int) -> None:
        transaction = self._transaction
        if not run.is_forgotten:
            transaction.delete(keys.JOURNAL + id)
            if transaction.get(keys.MESSAGE + id) is not None:
                transaction.delete(keys.MESSAGE + id)
            for kind in (keys.VALUES, keys.FINISHED)[: 1 + (run.state == "discarded")]:
                for key, _ in transaction.store.under(kind + id):
                    transaction.delete(key)
            self._tallies[keys.place_of(run)] -= 1
        if run.known_until <= now:
            transaction.delete(keys.RUN + id)
            if run.claim:
                self._tell_runs(Release(run.claim, id))
        else:
            bare = replace(run, key=None, business_key=None, cancel=None, is_forgotten=True)
            transaction.put(keys.RUN + id, bare.encode())

    def _run(self, id: bytes) -> Run | None:
        stored = self._transaction.get(keys.RUN + id)
        return read_run(stored) if stored else None

    def _write(self, id: bytes, old: Run | None, new: Run) -> None:
        if old:
            self._tallies[keys.place_of(old)] -= 1
            new.version, new.changed_at = old.version + 1, self._now
        self._tallies[keys.place_of(new)] += 1
        self._transaction.put(keys.RUN + id, new.encode())
        self.changed[id] = new


def _queue_of(run: Run) -> bytes:
    return keys.QUEUE + (run.order_key or b"")
