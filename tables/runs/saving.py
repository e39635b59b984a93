"""What a run's owner stores when the run has come further."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metroline.kafka.records import Outgoing
from metroline.tables.runs.records import Journal, PendingWait, State


class History(NamedTuple):
    """For how many milliseconds an ended run is kept, and its message is known."""

    keep: int
    dedupe_window: int
    has_values: bool


class Save(NamedTuple):
    run: bytes
    journal: Journal
    state: State
    #: For a run that stops until a time.
    due: int | None = None
    #: The wait at which it stands. One that it had before is withdrawn, or its answer parked again.
    wait: PendingWait | None = None
    #: Unless it has taken that answer.
    took_answer: bool = False
    #: It has done what the `resume` of its Run asks for.
    took_resume: bool = False
    #: Records that are written if, and only if, this is stored. Each has its topic.
    outbox: Sequence[tuple[str, Outgoing]] = ()
    #: Its Finished steps and its values, by their keys. None deletes one.
    entries: Mapping[bytes, bytes | None] = {}
    business_key: str | None = None
    #: For a run that ends.
    history: History | None = None
