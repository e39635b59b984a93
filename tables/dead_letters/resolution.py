"""How a letter was resolved, by whom, and whether its replay has failed again."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from metroline.tables.browse import Shown, as_time
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import Action, Add, Event
from metroline.tables.dead_letters.keys import Summary
from metroline.tables.dead_letters.owners import Owners
from metroline.tables.dead_letters.summaries import preview_of
from metroline.tables.storage.state_store import StateStore


class Step(Shown):
    at: datetime
    action: Action
    by: str | None
    note: str | None
    edited: list[str]


def summary_of(store: StateStore, letter: bytes) -> Summary | None:
    key = store.get(keys.ID + letter)
    return keys.read_summary(store.get(key)) if key else None


def step_of(event: Event) -> Step:
    by, note = event.by or None, event.note or None
    return Step(as_time(event.at), event.action, by, note, event.edited)


def resolution_of(summary: Summary) -> Step | None:
    """The event that resolved it. A queued replay takes the note given when it was queued."""
    found, note = None, None
    for step in map(step_of, summary.history if summary.state != "open" else ()):
        if step.action == summary.state:
            found, step.note = step, step.note or note
        note = step.note if step.action == "queued" else None
    return found


def failed_again(store: StateStore, summary: Summary, add: Add) -> str | None:
    """The id of the letter that its failed replay left, under the same flow name."""
    ids = add.ids(add.origin.replays + 1) if summary.state == "replayed" else ()
    return _of_its_group(store, add, ids)


def earlier_letter(store: StateStore, add: Add) -> str | None:
    """The id of the letter whose replay has left this one, under the same flow name."""
    return _of_its_group(store, add, add.ids(add.origin.replays - 1) if add.origin.replays else ())


def _of_its_group(store: StateStore, add: Add, ids: Iterable[bytes]) -> str | None:
    for other in filter(None, (summary_of(store, id) for id in ids)):
        if preview_of(store, other.key[keys.PLACE]).add.group == add.group:
            return other.id.hex()
    return None


def successors(store: StateStore, owners: Owners, letter: bytes) -> list[bytes]:
    """The ids that its failed replay would have in each flow, such as one that was renamed."""
    if not (summary := summary_of(store, letter)):
        return []
    add, found = preview_of(store, summary.key[keys.PLACE]).add, list[bytes]()
    readers = owners.readers(add.source)
    for name in [flow] if (flow := owners.of(add.source).flow) else owners.flows:
        address = owners.address(name)
        origin = add.origin if name in readers else add.origin._replace(topic=address.topic)
        again = msgspec.structs.replace(add, consumer=name, origin=origin, group=address.group)
        found += again.ids(add.origin.replays + 1)[name == add.consumer :]
    return found
