"""A stored progress for people: its place, and none of the values in it."""

from metroline.flow.replay_start import progress_or_none


def progress_in_words(data: bytes | None) -> str:
    if not (stored := progress_or_none(data or b"")):
        return "(it cannot be read)"
    failed, place = stored.label_of(stored.failed), stored.label_of(stored.place)
    side = "after" if stored.relation in ("after", "ended") else "at"
    where = f"goes on {side} {place}" if place else "starts at the first step"
    return f"({f'failed at {failed}, and ' if failed else ''}{where})"
