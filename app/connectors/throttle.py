"""For how long a reply asks that no call be made."""

import re
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from metroline.http import Reply

LONGEST_SECONDS = 3600.0
SHORTEST_SECONDS = 1.0
#: For a 429 that names no time, after the wait has doubled with each one.
LONGEST_GUESS_SECONDS = 60.0


class Throttle(NamedTuple):
    seconds: float
    cause: str


def throttle_of(reply: Reply, now: float, in_a_row: int) -> Throttle | None:
    """`in_a_row` counts the waits since the service last took a call."""
    if reply.status not in (429, 503):
        return None
    cause, header = f"it answers {reply.status}", reply.headers.get("Retry-After")
    asked = None if header is None else _seconds(header, reply.headers.get("Date"), now)
    if asked is None:
        guess = min(SHORTEST_SECONDS * 2 ** min(in_a_row, 10), LONGEST_GUESS_SECONDS)
        cause += "" if header is None else " with a Retry-After that is no time"
        return Throttle(guess, cause) if reply.status == 429 else None
    if asked > LONGEST_SECONDS:
        return Throttle(LONGEST_SECONDS, f"{cause} with a Retry-After of more than an hour")
    return Throttle(max(asked, SHORTEST_SECONDS), f"{cause} with Retry-After")


def _seconds(header: str, date: str | None, now: float) -> float | None:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return float(header)
    until = _time(header)
    return until and until - (_time(date) or now)  # By the server's own clock, if it tells it.


def _time(text: str | None) -> float | None:
    try:
        return parsedate_to_datetime(text or "").timestamp()
    except (ValueError, OverflowError):
        return None
