"""The audit log, as the API shows it."""

from collections.abc import Callable, Sequence
from datetime import datetime

import msgspec

from metroline.core.name_patterns import Patterns, matches
from metroline.tables import browse
from metroline.tables.browse import Rows, Shown, Stores, Window, as_time
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import About, Audit
from metroline.tables.format import Reader
from metroline.tables.matching import holds
from metroline.tables.storage.state_store import StateStore, end_of

_read_audit = Reader[Audit](Audit).read


class NamedCause(Shown):
    id: str
    text: str


class AuditEntry(Shown):
    """`subject` is the flow or the line, if the action is about one.

    `letters` and `runs` are the first 20 that were chosen, and `rate` is in messages a second.
    """

    at: datetime
    by: str
    action: str
    subject: str | None
    what: str
    note: str | None
    flows: list[str]
    line: str | None
    letters: list[str]
    runs: list[str]
    cause: NamedCause | None
    rate: float | None
    correlation: str | None

    def is_within(self, flows: Patterns, lines: Patterns) -> bool:
        if self.line:
            return matches(lines, self.line)
        return all(matches(flows, name) for name in self.flows or [""])


class AuditSearch(msgspec.Struct):
    #: As `as_sought` gives it.
    text: bytes | None = None
    subject: str | None = None
    flows: Patterns = None
    lines: Patterns = None


def _shown(stored: bytes) -> AuditEntry:
    one = _read_audit(stored)
    # An entry of an earlier release has only its subject.
    about = one.about or (
        About(line=one.subject)
        if one.action == "exit"
        else About([one.subject] * bool(one.subject))
    )
    return AuditEntry(
        *(as_time(one.at), one.by, one.action, one.subject or None, one.what, one.note or None),
        *(about.flows, about.line or None, about.letters, about.runs),
        *(NamedCause(*about.cause) if about.cause else None, about.rate, about.correlation),
    )


async def entries(
    stores: Stores,
    partitions: Sequence[int],
    window: Window,
    search: AuditSearch,
    is_masked: Callable[[str], object],
) -> Rows[AuditEntry]:
    """Newest first. The cause of a flow that `is_masked` is not searched."""

    def order_if_wanted(_: StateStore, key: bytes, stored: bytes) -> bytes | None:
        one = _shown(stored)
        texts = [one.by, one.what, one.note, one.correlation, *one.letters, *one.runs]
        texts += [one.cause.text] if one.cause and not any(map(is_masked, one.flows)) else []
        is_wanted = search.subject is None or search.subject in (one.line, *one.flows)
        is_wanted &= holds("\n".join(filter(None, texts)).encode(), search.text or b"")
        return key if is_wanted and one.is_within(search.flows, search.lines) else None

    whole = [(keys.AUDIT, end_of(keys.AUDIT))]
    return await browse.page(
        stores, partitions, window, whole, order_if_wanted, lambda _, __, stored: _shown(stored)
    )
