"""What operators see of runs."""

import asyncio
import heapq
from collections.abc import Sequence
from contextlib import aclosing
from datetime import datetime
from itertools import islice

import msgspec

from metroline.tables import browse
from metroline.tables.browse import Bytes, Header, Row, Rows, Shown, Stores, Window, as_time
from metroline.tables.format import moment, number
from metroline.tables.runs import keys
from metroline.tables.runs.commands import Content, read_start
from metroline.tables.runs.letters import letter_id
from metroline.tables.runs.records import (
    NEW,
    Journal,
    Outcome,
    Run,
    State,
    StepEntry,
    StepValues,
    read_values,
)
from metroline.tables.runs.search import Search, journal_of, matching, run_of, step_of
from metroline.tables.storage.state_store import StateStore

#: Of an error or a correlation in a list.
LISTED_CHARACTERS = 1000


class WaitsFor(Shown):
    line: str
    correlation: str


class RunError(Shown):
    type: str
    message: str
    attempt: int


class ShownRun(Shown):
    """`until` is when its sleep ends, its next attempt is due, or its wait times out.

    One that is `waiting` and `waits-for` nothing is behind an earlier run of its key.
    `reason` says why it is cancelled, also while it is still being undone.
    """

    id: str
    flow: str
    business_key: str | None
    key: str | None
    message_id: str
    state: State
    step: str | None
    started_at: datetime
    changed_at: datetime
    #: Grows with each change of its state.
    version: int
    until: datetime | None
    waits_for: WaitsFor | None
    error: RunError | None
    reason: str | None


class Call(Shown):
    """`target` is a request, a statement, a topic or a line. If `cut`, only the start is kept."""

    target: str
    sent: str | None
    status: int | None
    got: str | None
    cut: bool


class RunMessage(Shown):
    key: Bytes | None
    value: Bytes | None
    headers: list[Header]


class RunStep(Shown):
    """`error` is of its last attempt that has failed. One that `is-undo` is a step of an `undo`.

    With `history: {values: true}`, `calls` has what its last attempt has sent and got.
    """

    step: str
    part: str | None
    outcome: Outcome
    attempts: int
    began_at: datetime
    ended_at: datetime | None
    error: str | None
    is_undo: bool
    calls: list[Call]
    calls_dropped: int


class WholeRun(ShownRun):
    """`steps-dropped` are missing from the middle of a long history.

    Its `vars`, and its `message` once it has ended, need `history: {values: true}`.
    """

    steps: list[RunStep]
    steps_dropped: int
    #: The id of its dead letter, while it has failed.
    letter: str | None
    #: When its history is deleted, once it has ended.
    kept_until: datetime | None
    message: RunMessage | None
    #: Each as JSON, as far as its last stored step.
    vars: dict[str, str] = msgspec.field(default_factory=dict)


def shown(id: bytes, run: Run, journal: Journal, most: int | None = LISTED_CHARACTERS) -> ShownRun:
    wait = run.wait if run.state == "waiting" else None
    until = run.due if run.state in ("sleeping", "retrying") else wait.until if wait else None
    failure = journal.failure if run.step else None
    return ShownRun(
        id.hex(),
        run.flow,
        run.business_key,
        run.key,
        run.origin.message_id,
        run.state,
        step_of(run, journal) or None,
        as_time(run.started_at),
        as_time(run.changed_at),
        run.version,
        None if until is None or until == NEW else as_time(until),
        WaitsFor(wait.line, wait.correlation[:most]) if wait else None,
        RunError(failure.type, failure.message[:most], failure.attempt) if failure else None,
        run.cancel.reason if run.cancel and journal.reason is None else journal.reason,
    )


def whole_run(store: StateStore, id: bytes) -> WholeRun | None:
    if not (run := run_of(store, id)):
        return None
    journal, start = journal_of(store, id), store.get(keys.MESSAGE + id)
    has_letter = run.state in ("failed", "discarded") and not journal.owes_letter
    return WholeRun(
        **msgspec.structs.asdict(shown(id, run, journal, None)),
        steps=[_step(store, id, entry) for entry in journal.history],
        steps_dropped=journal.dropped,
        letter=letter_id(id, run).hex() if has_letter else None,
        message=_message(read_start(start).content) if start else None,
        kept_until=None if run.kept_until is None else as_time(run.kept_until),
    )


def _message(content: Content) -> RunMessage:
    return RunMessage(
        Bytes.of(content.key), Bytes.of(content.value), Header.list_of(content.headers)
    )


def _step(store: StateStore, id: bytes, entry: StepEntry) -> RunStep:
    stored = entry.values and store.get(keys.VALUES + id + number(entry.values))
    values = read_values(stored) if stored else StepValues([], 0)
    return RunStep(
        entry.step,
        entry.part or None,
        entry.outcome,
        entry.attempts,
        as_time(entry.began_at),
        None if entry.ended_at is None else as_time(entry.ended_at),
        entry.error or None,
        entry.is_undo,
        [Call(*msgspec.structs.astuple(one)) for one in values.exchanges],
        values.dropped,
    )


async def runs(
    stores: Stores, partitions: Sequence[int], window: Window, search: Search
) -> Rows[ShownRun]:
    """Newest first. A cursor has one number for each partition, however many places there are."""
    streams = []
    for partition in partitions:
        after = window.after.get(partition)
        past, found = None if after is None else int.from_bytes(after[:8]), []
        async with aclosing(matching(stores, partition, search, True, past)) as matches:
            async for id, run in matches:
                order = bytes(255 - byte for byte in moment(run.started_at))
                found.append((order, partition, number(run.number), id))
                if len(found) > window.limit:
                    break
        streams.append(found)
    rows: list[Row[ShownRun]] = []
    for order, partition, key, id in islice(heapq.merge(*streams), window.limit):
        store = browse.store_of(stores, partition)
        if (now := run_of(store, id)) and search.matches(store, id, now):
            rows.append(Row(order, partition, key, shown(id, now, journal_of(store, id))))
        await asyncio.sleep(0)
    return Rows(rows, has_more=sum(map(len, streams)) > window.limit)
