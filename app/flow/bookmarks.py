"""A stored progress as the bookmark of an attempt that is cut off, or where room is short."""

from contextlib import suppress

from metroline.core.run_context import Bookmark
from metroline.flow.progress import START
from metroline.flow.stored_progress import CannotGoOn, StoredProgress, read_progress

TOO_LARGE = "it is too large for the DLT"


def bookmark_of(progress: bytes | None, attempt: int) -> Bookmark | None:
    """None if there is no place to keep."""
    try:
        stored = read_progress(progress or b"")
    except CannotGoOn:
        return None
    if not progress or stored.place == START:
        return None
    has_payload = any(
        one.key or one.value or one.headers is not None or one.vars or one.errors
        for one in stored.all_messages
    )
    return Bookmark(progress, attempt, has_payload)


def shorter_forms(progress: bytes, may_lose: bool) -> list[bytes]:
    """Itself first. One that has lost its place says so, and its message cannot just run again."""
    shorter = [StoredProgress((), lost="it is damaged")]
    with suppress(CannotGoOn):
        stored = read_progress(progress)
        if stored.place == START and not (stored.lost or stored.run):
            return [progress, StoredProgress(()).encode()]
        why = stored.lost or TOO_LARGE
        shorter = [stored.without_messages(why), StoredProgress((), lost=why, run=stored.run)]
    return [progress, *(one.encode() for one in shorter if may_lose)]
