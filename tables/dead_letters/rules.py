"""What the dead letters' commands do."""

from collections.abc import Callable
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

from metroline.kafka.records import Outgoing, Record
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import (
    FROM_START,
    Add,
    Audit,
    Cancel,
    Event,
    JobProgress,
    LetterContent,
    QueuedReplay,
    Reopen,
    Reprocess,
    Resolve,
    Settle,
    read_command,
)
from metroline.tables.dead_letters.keys import Job, Summary
from metroline.tables.dead_letters.letters import KEEP_RESOLVED_MS, Letters
from metroline.tables.dead_letters.owners import Owner, Owners
from metroline.tables.dead_letters.summaries import target_of
from metroline.tables.format import Unreadable, moment, number
from metroline.tables.jobs import rules as jobs
from metroline.tables.runs.commands import Content, Discard, Resume
from metroline.tables.storage.transaction import Transaction
from metroline.tables.unreadable import keep_unreadable

KEEP_RECEIPTS_MS = 3_600_000
#: After a pause, a job with a rate makes up for no more than this.
CATCH_UP_MICROS = 1_000_000
SHARE = 0.5


class OutputTopics(NamedTuple):
    replays: str
    #: The commands of the table of runs.
    runs: str
    partitions: int


class LetterRules:
    takes_commands = True

    def __init__(
        self,
        topics: OutputTopics,
        owners: Owners,
        transaction: Transaction,
        is_shut: Callable[[str], bool] = lambda flow: False,
    ) -> None:
        self._is_shut = is_shut
        self._owners = owners
        self._topics = topics
        self._transaction = transaction
        self._letters = Letters(transaction)

    def apply(self, record: Record) -> None:
        try:
            command = read_command(record.value)
        except Unreadable as error:
            keep_unreadable(self._transaction, "the dead letters", record, error)
            return
        match command:
            case Add():
                self._letters.add(command, record.value or b"")
            case Reopen():
                summary = self._letters.find(command.letter)
                if summary and summary.state == "replayed":
                    self._reopen(summary, record.timestamp, command.why)
            case Settle():
                self._letters.settle(command)
            case Resolve():
                self._resolve(command, record.timestamp)
            case Reprocess():
                jobs.start(self._transaction, command)
            case JobProgress():
                jobs.advance(self._transaction, command)
            case Cancel():
                jobs.cancel(self._transaction, command.id, command.by)
            case Audit():
                jobs.audit(self._transaction, command)

    def close(self) -> None:
        """Nothing is held back."""

    def _resolve(self, command: Resolve, now: int) -> None:
        receipt = keys.RECEIPT + command.request + number(command.part)
        if self._transaction.get(receipt) is not None:
            return
        count, reopens = 0, command.action == "reopened"
        event = Event(now, command.action, command.by, command.note, command.edited)
        for summary in map(self._letters.find, command.letters):
            if not summary or summary.state != ("discarded" if reopens else "open"):
                continue
            if reopens and self._letters.is_final(summary.id):
                continue
            if command.action != "replayed":
                self._tell_its_run(summary, reopens)
                self._letters.change(summary, "open" if reopens else "discarded", event)
                count += 1
            elif summary.queued_in or not (flow := self._target(summary, command.into).flow):
                continue
            elif command.edit or not (command.interval or self._transaction.is_filled()):
                count += self._replay(summary, event, command.request, command, command.edit)
            else:
                self._enqueue(summary, flow, command, now)
                count += 1
        self._transaction.put(receipt, number(count))

    def _tell_its_run(self, summary: Summary, is_reopened: bool) -> None:
        if not (run := self._letters.head(summary).add.run):
            return
        topic = self._topics.runs
        record = Discard(run, summary.id, is_reopened).record(self._topics.partitions)
        if refusal := self._transaction.refusal(topic, record):
            text = f"A run is out of step with its dead letter, as {topic} cannot be written"
            self._transaction.problems.add(f"{text}: {refusal.cause}.")
        else:
            self._transaction.emit(topic, record)

    def _target(self, summary: Summary, into: str) -> Owner:
        return target_of(self._letters.head(summary), self._owners, into)

    def _replay(
        self,
        summary: Summary,
        event: Event,
        request: bytes,
        order: Resolve | Job,
        edit: LetterContent | None = None,
    ) -> bool:
        flow, reason, _ = self._target(summary, order.into)
        if reason:  # The configuration has changed while it was queued.
            self._reopen(summary, event.at, reason)
            return False
        add = self._letters.body(summary)
        origin = add.origin._replace(replays=add.origin.replays + 1)
        content = edit or add.content
        address = self._owners.address(flow)
        replay = QueuedReplay(summary.id, flow, origin, add.location, content, address)
        replay.renewal = request[-4:].hex() if order.as_new else ""
        replay.progress, replay.is_under_way = add.progress, add.is_under_way
        # What its steps had made of the original says nothing of a mended message.
        replay.restart = order.restart._replace(at=FROM_START) if event.edited else order.restart
        # As in the consumer, messages with one key do not run together.
        key = (content and content.key) or summary.id
        if add.run:
            resume = _resume_for(add.run, replay, event)
            topic, record = self._topics.runs, resume.record(self._topics.partitions)
        else:
            digest = blake2b(key, digest_size=8).digest()
            topic, record = self._topics.replays, Outgoing(digest, replay.encode())
        if refusal := self._transaction.refusal(topic, record):
            self._reopen(summary, event.at, f"{topic} refuses its replay: {refusal.cause}")
            return False
        self._transaction.emit(topic, record)
        self._letters.change(summary, "replayed", event)
        self._letters.keep_edit(summary, edit if event.edited else None)
        before = int.from_bytes(self._transaction.get(keys.REPLAYED + request) or b"")
        self._transaction.changes[keys.REPLAYED + request] = number(before + 1)
        return True

    def _reopen(self, summary: Summary, now: int, why: str) -> None:
        self._letters.change(summary, "open", Event(now, "reopened", note=why))
        self._transaction.problems.add(f"A dead letter is open again: {why}.")

    def _enqueue(self, summary: Summary, flow: str, command: Resolve, now: int) -> None:
        transaction, request = self._transaction, command.request
        event = Event(now, "queued", command.by, command.note)
        self._letters.change(summary, "open", event, queued_in=request)
        transaction.put(keys.QUEUED + request + moment(summary.failed_at) + summary.id, b"")
        if not (stored := transaction.get(keys.JOB + request)):
            start = now * 1000 + command.delay
            job = Job(command.by, command.interval, start, command.into, command.as_new, flow=flow)
            job.restart = command.restart
            transaction.put(keys.JOB + request, job.encode())
        elif (job := keys.read_job(stored)).flow not in (flow, ""):
            job.flow = ""
            transaction.put(keys.JOB + request, job.encode())

    def tick(self, now: int) -> bool:
        transaction, store = self._transaction, self._transaction.store
        for key, stored in store.head(keys.JOB):
            self._advance(key[1:], keys.read_job(stored), now)
        for key, _ in store.head(keys.PURGE, keys.PURGE + moment(now)):
            if transaction.is_filled(SHARE):
                break
            if summary := self._letters.find(key[-16:]):
                self._letters.purge(summary)
        forgotten = store.head(keys.SETTLED_EXPIRY, keys.SETTLED_EXPIRY + moment(now))
        for key, _ in islice(forgotten, 100):
            transaction.delete(key)
            transaction.delete(keys.SETTLED + key[-16:])
        old_receipts = store.head(keys.RECEIPT, keys.RECEIPT + moment(now - KEEP_RECEIPTS_MS))
        old_counts = store.head(keys.REPLAYED, keys.REPLAYED + moment(now - KEEP_RESOLVED_MS))
        for key, _ in [*islice(old_receipts, 100), *islice(old_counts, 100)]:
            transaction.delete(key)
        return transaction.is_filled(SHARE)

    def _advance(self, request: bytes, job: Job, now: int) -> None:
        transaction = self._transaction
        for key, _ in transaction.store.under(keys.QUEUED + request):
            is_early = job.interval and job.next_at > now * 1000 and not job.cancelled_by
            if transaction.is_filled(SHARE) or is_early:
                return
            summary = self._letters.find(key[-16:])
            if not summary or summary.queued_in != request:
                transaction.delete(key)
                continue  # It was discarded meanwhile.
            is_paced = job.interval and not job.cancelled_by
            if is_paced and self._is_shut(self._target(summary, job.into).flow):
                return  # Or they would pile up at its gate, and pass it at once.
            transaction.delete(key)
            if job.cancelled_by:
                event = Event(now, "reopened", job.cancelled_by, "its replay was cancelled")
                self._letters.change(summary, "open", event)
            else:
                event = Event(now, "replayed", job.by)
                job.done += self._replay(summary, event, request, job)
                job.next_at = max(job.next_at, now * 1000 - CATCH_UP_MICROS) + job.interval
                transaction.changes[keys.JOB + request] = job.encode()
        transaction.delete(keys.JOB + request)


def _resume_for(run: bytes, replay: QueuedReplay, event: Event) -> Resume:
    """The run has the message and its progress, so its letter only says how to go on."""
    resume = Resume(run, event.by, event.note, replays=replay.origin.replays)
    resume.go_on_at, resume.skip = replay.restart
    resume.letter, resume.flow, resume.renewal = replay.letter, replay.consumer, replay.renewal
    if event.edited and (edit := replay.content):
        resume.content = Content(edit.key, edit.value, edit.headers)
    return resume
