"""A run's history: each step's times, attempts and errors."""

from metroline.core.errors import Failure
from metroline.message import Message
from metroline.runs.run_state import RunState
from metroline.tables.runs.records import StepEntry

#: The history is written again with every stored step, so a long one loses its middle.
MOST_ENTRIES = 200
MOST_ERROR_CHARACTERS = 500
#: Steps that run again, after a retry or a wait, are among the last so many entries.
_RECENT = 20


def begin(state: RunState, step: str, message: Message, now: int, is_woken: bool) -> StepEntry:
    """A step that was woken goes on with the attempt that has begun its wait."""
    journal = state.journal
    history, part = journal.history, message.part.suffix if message.part else ""
    for entry in reversed(history[-_RECENT:]):
        if entry.step == step and entry.part == part:
            break
    else:
        history.append(entry := StepEntry(step, part, now, is_undo=journal.reason is not None))
        if len(history) > MOST_ENTRIES:
            state.note_values(history.pop(MOST_ENTRIES // 2), None)
            journal.dropped += 1
    # One that was cut off is made again, and not counted twice.
    entry.attempts += not (is_woken or (entry.attempts and entry.outcome == "running"))
    entry.ended_at, entry.outcome = None, "running"
    return entry


def note_failure(entry: StepEntry, failure: Failure, now: int) -> None:
    entry.ended_at, entry.outcome = now, "failed"
    entry.error = (failure.message or failure.type)[:MOST_ERROR_CHARACTERS]
