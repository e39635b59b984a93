"""Where a dead letter's replay begins: where it failed, or where an operator has chosen."""

from msgspec.structs import replace

from metroline.flow.flow import Flow
from metroline.flow.progress import known_to
from metroline.flow.stored_progress import CannotGoOn, StoredProgress, read_progress
from metroline.message import Message
from metroline.tables.dead_letters.commands import FROM_START, Restart


def progress_or_none(stored: bytes) -> StoredProgress | None:
    """None if there is none, or it cannot be read."""
    try:
        return read_progress(stored)
    except CannotGoOn:
        return None


def progress_for_replay(flow: Flow, stored: bytes, restart: Restart) -> bytes:
    """What its attempt is to go on from. What an earlier replay had chosen no longer counts."""
    try:
        progress = read_progress(stored) if stored else _of_a_letter_without(flow)
    except CannotGoOn:
        if restart.at != FROM_START:
            return stored  # Its attempt fails, and says why.
        progress = StoredProgress(flow.steps)
    left_out = progress.failed if restart.skip else None
    if restart.at == FROM_START and not progress.run:
        return StoredProgress(progress.steps, failed=progress.failed, left_out=left_out).encode()
    return replace(progress, go_on_at=restart.at, left_out=left_out).encode()


def _of_a_letter_without(flow: Flow) -> StoredProgress:
    """One of Spring or of an earlier release keeps the keys that its steps had."""
    return StoredProgress(known_to(Message(step_keys=flow.positional_keys), flow.steps))
