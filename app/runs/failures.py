"""A run that has failed for good: its failure is stored first, and then its letter is written."""

from contextlib import suppress

from msgspec.structs import replace

from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.delivery.attempts import Attempts
from metroline.flow.outcome import Rejected
from metroline.flow.stored_progress import CannotGoOn, StoredProgress, read_progress
from metroline.kafka.lane import Lane
from metroline.kafka.retry_headers import MAX_MESSAGE_BYTES, Origin, texts_of
from metroline.message import Message
from metroline.runs.run_state import RunState, with_stored
from metroline.tables.runs.records import StoredFailure


def note_failure(state: RunState, failure: Failure, attempt: int = 1) -> None:
    kind, _, trace = texts_of(failure)
    message, discreet = failure.message[:MAX_MESSAGE_BYTES], failure.discreet[:MAX_MESSAGE_BYTES]
    state.journal.failure = StoredFailure(kind, message, discreet, failure.step, trace, attempt)


async def write_letter(
    attempts: Attempts,
    state: RunState,
    original: Message,
    origin: Origin,
    context: RunContext,
    lane: Lane,
) -> None:
    """It also runs the flow's `on-failure` steps."""
    journal, stored = state.journal, state.journal.failure
    assert stored
    failure = Failure(stored.message, type=stored.type, trace=stored.trace)
    failure.discreet, failure.step = stored.discreet, stored.step
    vars = original.vars
    with suppress(CannotGoOn):  # The letter matters more than what `on-failure` sees.
        vars = with_stored(original, stored.vars).vars
    ending = Rejected(failure, _pointer(attempts, state), stored.attempt, vars)
    await state.table.confirm_ownership()
    original = replace(original, attempt=stored.attempt)
    await attempts.give_up(original, origin, ending, context, lane.sleep)
    journal.owes_letter, stored.vars = False, None
    await state.save("failed")


def _pointer(attempts: Attempts, state: RunState) -> bytes:
    """The letter says where the run stands, but only the run has its values."""
    journal, place = state.journal, StoredProgress(attempts.flow.steps)
    if journal.progress:
        with suppress(CannotGoOn):  # That it is damaged is the letter's own error.
            place = read_progress(journal.progress)
    failed = next((n for n, ref in enumerate(place.steps) if ref.label == journal.step), None)
    where = (place.steps, place.place, place.relation, place.ahead, place.parts)
    return StoredProgress(*where, failed=failed, run=state.id).encode()
