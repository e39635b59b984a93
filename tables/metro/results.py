"""The records that leave Metro."""

from collections.abc import Iterable, Sequence

from metroline.kafka.records import Outgoing
from metroline.message import Headers
from metroline.tables.format import load_headers
from metroline.tables.metro.answers import answer_to
from metroline.tables.metro.commands import Carrier, Merge, Put, Wait
from metroline.tables.metro.joining import joined

DONE = "done"
#: Stored by their index, so new ones go at the end.
REASONS = NOT_FOUND, TOO_LARGE, UNDELIVERABLE, EXPIRED = (
    "not-found",
    "too-large",
    "undeliverable",
    "expired",
)
#: Stored as UNDELIVERABLE, with the merge's `bad_part`.
NOT_JSON = "not-json"
_OURS = ("metro.line", "metro.correlation", "metro.reason", "metro.part")
_OF_A_MERGE = ("merge.count", "merge.complete")


def taken(part: Put, asker: Carrier | None = None) -> Outgoing:
    return Outgoing(part.key, part.value, _headers(part, [asker] if asker else ()))


def turned_away(message: Carrier, reason: str) -> Outgoing:
    if isinstance(message, Wait):
        return answer_to(message, reason=reason)
    headers = [*_headers(message, ())]
    if isinstance(message, Merge) and message.bad_part:
        headers.append(("metro.part", b"%d" % message.bad_part))
        reason = NOT_JSON
    headers.append(("metro.reason", reason.encode()))
    return Outgoing(message.key, message.value, headers)


def merged(asker: Merge, parts: Sequence[Put]) -> Outgoing:
    """A null value adds nothing, not even a demarcator."""
    values = [one.value for one in (*parts, asker) if one.value is not None]
    headers = [header for header in _headers(asker, parts) if header[0] not in _OF_A_MERGE]
    headers.append(("merge.count", b"%d" % (len(parts) + 1)))
    if asker.partial:
        headers.append(("merge.complete", b"true" if len(parts) >= asker.expect else b"false"))
    return Outgoing(asker.key, joined(asker, values), headers)


def _headers(own: Carrier, others: Iterable[Carrier]) -> Headers:
    """Its own, then those of the others that it lacks, then ours."""
    stored, names = [*own.headers], None
    for other in others:
        if other.headers:
            names = names or {name for name, _ in stored}
            stored += [header for header in other.headers if header[0] not in names]
            names.update([name for name, _ in other.headers])
    headers = [h for h in load_headers(stored) if h[0] not in _OURS] if stored else []
    headers.append(("metro.line", own.line.encode()))
    if own.correlation is not None:
        headers.append(("metro.correlation", own.correlation.encode()))
    return headers
