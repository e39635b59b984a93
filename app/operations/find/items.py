"""What a search answers."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from metroline.tables.browse import Shown

MOST_ITEMS = 1000

Whereabouts = Literal[
    "not-read-yet",
    "handled",
    "waiting",
    "held",
    "dead-letter",
    "parked",
    "unknown",
    "run",
    "no-run",
    "released",
    "expired",
]


class Sighting(Shown):
    """One message in one flow, or on one of Metro's lines.

    `time` is when it failed last or came to its line, and otherwise its record's timestamp.
    `topic`, `partition` and `offset` are the first delivery's, which Metro does not keep.
    `attempt` is the one to come, or else the last one. One that is `handled` but `only-started`
    is of a trigger that does not wait, and may have failed. Of one that is `unknown`, a retry or a
    dead letter may have been deleted by retention. In a durable flow it is a `run`, with a
    `run-state` and a `step`, or else `no-run` is kept for it. One that was `released` from its line
    or has `expired` went `to` a topic. `reason` says why one that is due does not move.
    """

    flow: str | None
    line: str | None
    message_id: str | None
    state: Whereabouts
    time: datetime
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    attempt: int | UnsetType = UNSET
    error: str | UnsetType = UNSET
    due: datetime | UnsetType = UNSET
    letter: str | UnsetType = UNSET
    letter_state: str | UnsetType = UNSET
    correlation: str | UnsetType = UNSET
    #: How often an operator had replayed it before.
    replays: int = 0
    only_started: bool | UnsetType = UNSET
    run: str | UnsetType = UNSET
    run_state: str | UnsetType = UNSET
    step: str | UnsetType = UNSET
    #: Its id on its line.
    entry: str | UnsetType = UNSET
    to: str | UnsetType = UNSET
    reason: str | UnsetType = UNSET


class Found(Shown):
    """Oldest first. If it is not `complete`, `problems` says what could not be searched.

    `truncated` means that there are more items. Those that are handled are left out first.
    """

    key: str
    since: datetime
    items: list[Sighting]
    truncated: bool
    complete: bool
    problems: list[str]


class TableHits(msgspec.Struct):
    """What one worker has on its disks."""

    items: list[Sighting] = []
    is_truncated: bool = False
    #: Why it may have more.
    trouble: str | None = None
    #: Commands from before the search are still to be applied.
    is_behind: bool = False

    def add(self, item: Sighting) -> None:
        if len(self.items) < MOST_ITEMS:
            self.items.append(item)
        else:
            self.is_truncated = True
