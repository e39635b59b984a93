"""A run that has failed for good: its failure is stored first, and then its letter is written."""

from contextlib import suppress

from msgspec.structs import replace

from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.delivery.attempts import Attempts
from metroline.flow.outcome import Rejected
from metroline.flow.progress import StepRef
from metroline.flow.replay_start import progress_or_none
from metroline.flow.stored_progress import CannotGoOn, StoredProgress
from metroline.kafka.lane import Lane
from metroline.kafka.retry_headers import MAX_MESSAGE_BYTES, Origin, texts_of
from metroline.message import Message
from metroline.runs.run_state import RunState, with_stored
from metroline.tables.runs.records import Journal, StoredFailure

#: In place of an id, so that runs which stand at one place have one outline.
_ANY_RUN = b"?"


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
    pointer = replace(outline_of(attempts.flow.steps, journal), run=state.id).encode()
    ending = Rejected(failure, pointer, stored.attempt, vars)
    await state.table.confirm_ownership()
    original = replace(original, attempt=stored.attempt)
    await attempts.give_up(original, origin, ending, context, lane.sleep)
    journal.owes_letter, stored.vars = False, None
    await state.save("failed")


def outline_of(steps: tuple[StepRef, ...], journal: Journal) -> StoredProgress:
    """Where a run stands, without its values. That is enough to tell how it would go on.

    `steps` are today's, for a run that has finished none.
    """
    if journal.reason is not None:
        steps = (StepRef("", 0, "", journal.step),)
        return StoredProgress(steps, failed=0, run=_ANY_RUN, is_undoing=True)
    place = StoredProgress(steps)
    if progress := journal.begun or journal.progress:
        place = progress_or_none(progress) or replace(place, lost="it is damaged")
    failed = next((n for n, ref in enumerate(place.steps) if ref.label == journal.step), None)
    where = (place.steps, place.place, place.relation, place.ahead, place.parts)
    return StoredProgress(*where, failed=failed, lost=place.lost, run=_ANY_RUN)
