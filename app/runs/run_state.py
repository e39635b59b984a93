"""A run while its owner works on it: what has been read from the disk, and what is to be stored."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from metroline.core.errors import Failure, Interrupted
from metroline.flow.progress import Progress, StepRef
from metroline.flow.stored_progress import CannotGoOn, StoredProgress, read_progress
from metroline.kafka.producer import NotWritten
from metroline.kafka.records import Outgoing
from metroline.message import Message
from metroline.tables.format import number
from metroline.tables.runs import keys
from metroline.tables.runs.records import (
    Finished,
    Journal,
    State,
    StepEntry,
    read_journal,
    read_run,
)
from metroline.tables.runs.saving import History, Save
from metroline.tables.storage.state_store import StateStore

#: Of what a run's steps have saved and changed. It is written again with every stored step.
MOST_STATE_BYTES = 2 << 20
#: Of the values that all of a run's `undo` steps would see.
MOST_UNDO_BYTES = 64 << 20

_NO_STEP = (StepRef("", 0, "", ""),)


class RunTable(Protocol):
    """One partition of the table, for as long as this worker owns it."""

    store: StateStore

    def now(self) -> int:
        """In milliseconds since 1970."""

    async def save(self, save: Save) -> str | None:
        """Returns once it is committed, or with the reason why a topic refuses its outbox."""

    @property
    def has_lease(self) -> bool:
        """Whether `renew_lease` would return at once."""

    async def renew_lease(self) -> None:
        """Returns only if no other worker can have taken the partition over."""

    async def confirm_ownership(self) -> None:
        """Likewise, before a step begins. Raises LaneClosed if the partition is being given up."""


class CannotStore(Interrupted):
    """It is no step's failure, so no `catch` takes it. The run is a dead letter."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class StateTooLarge(CannotGoOn):
    pass


def stored(progress: Progress, first: Message) -> bytes:
    """Raises CannotStore."""
    try:
        its = StoredProgress.of(progress, first)
    except CannotGoOn as refusal:
        raise CannotStore(refusal) from None
    if len(data := its.encode()) <= MOST_STATE_BYTES:
        return data
    sizes = {f"vars.{name}": len(its) for one in its.messages for name, its in one.vars.items()}
    sizes["the value"] = sum(len(one.value[0] or b"") for one in its.messages if one.value)
    largest = max(sizes, key=sizes.__getitem__)
    raise CannotStore(
        StateTooLarge(
            f"its state has {len(data):,} bytes, and a run can have {MOST_STATE_BYTES:,}. Of "
            f"those, {largest} has {sizes[largest]:,}. Keep only what later steps need"
        )
    )


def changes_between(before: Message, after: Message) -> bytes:
    """As a progress with no real place, which keeps secrets out in the same way."""
    return stored(Progress(after, _NO_STEP, 0), before)


def stored_vars(original: Message, vars: Mapping[str, Any]) -> bytes:
    """Raises CannotStore."""
    return changes_between(original, replace(original, vars=vars))


def with_stored(before: Message, changes: bytes | None) -> Message:
    """Raises CannotGoOn."""
    return read_progress(changes).restored(before).message if changes else before


class RunState:
    def __init__(self, table: RunTable, id: bytes) -> None:
        self.table, self.id = table, id
        #: As it was last committed. Its partition keeps this up to date.
        self.run = read_run(table.store.get(keys.RUN + id))
        journal = table.store.get(keys.JOURNAL + id)
        self.journal = read_journal(journal) if journal else Journal()
        self.is_new = journal is None
        #: The label of the step at which it has stopped.
        self.waited_at = self.journal.step
        #: These go into the next Save.
        self.wait = self.run.wait
        self.took_answer = self.took_resume = False
        self.business_key: str | None = None
        self.entries: dict[bytes, bytes | None] = {}

    @property
    def is_undoing(self) -> bool:
        return self.journal.reason is not None

    def note_finished(self, step: str, before: Message, after: Message) -> None:
        """For a step with an `undo`. Raises CannotStore."""
        journal = self.journal
        self.note_finished_without_undo(step)  # So it is undone even if its values do not fit.
        finished = Finished(step, changes_between(before, after)).encode()
        if journal.undo_bytes + len(finished) > MOST_UNDO_BYTES:
            text = f"the values that its `undo` steps would see have over {MOST_UNDO_BYTES >> 20}MB"
            raise CannotStore(StateTooLarge(f"{text}. Keep only what those need"))
        del journal.without_undo[step]
        journal.undo_bytes += len(finished)
        self.entries[keys.FINISHED + self.id + number(journal.finished)] = finished

    def note_finished_without_undo(self, step: str) -> None:
        self.journal.finished += 1
        self.journal.without_undo[step] = self.journal.finished

    def note_values(self, entry: StepEntry, values: bytes | None) -> None:
        """They replace those of the entry's last attempt. None deletes them."""
        if values and not entry.values:
            entry.values = self.journal.last_values = self.journal.last_values + 1
        if entry.values:
            self.entries[keys.VALUES + self.id + number(entry.values)] = values
        if not values:
            entry.values = 0

    async def save(
        self,
        state: State | None = None,
        due: int | None = None,
        outbox: Sequence[tuple[str, Outgoing]] = (),
        history: History | None = None,
    ) -> None:
        """By default the run goes on. Raises NotWritten if a topic refuses the outbox."""
        save = Save(
            self.id,
            self.journal,
            state or "running",
            due,
            self.wait,
            self.took_answer,
            self.took_resume,
            outbox,
            self.entries,
            self.business_key,
            history,
        )
        if refusal := await self.table.save(save):
            raise NotWritten(refusal)
        self.took_answer = self.took_resume = False
        self.entries = {}
