"""Finding runs by their indexes, and counting them by their tallies."""

import asyncio
import heapq
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from metroline.core.name_patterns import Patterns, matches
from metroline.tables.browse import Stores, store_of
from metroline.tables.format import number
from metroline.tables.runs import keys
from metroline.tables.runs.records import ENDED_STATES, Journal, Run, State, read_journal, read_run
from metroline.tables.storage.state_store import StateStore, end_of

#: Fewer than of other tables, as a run's journal can be large.
RUNS_PER_TURN = 64
#: In these states only the journal knows the step.
_MOVING = ("running", "undoing")


class Place(NamedTuple):
    """What runs are counted by. Those that are running or have ended have the step ""."""

    flow: str
    state: str
    step: str


class Search(msgspec.Struct):
    flow: str | None = None
    #: The business key, or the record's.
    key: str | None = None
    state: State | None = None
    step: str | None = None
    is_unended: bool = False
    #: Also those that may yet turn out to repeat another's `message-id`.
    with_claiming: bool = False
    flows: Patterns = None

    def may_be_at(self, place: Place) -> bool:
        if (self.is_unended and place.state in ENDED_STATES) or not matches(self.flows, place.flow):
            return False
        is_at_step = self.step in (None, place.step) or place.state in _MOVING
        return self.flow in (None, place.flow) and self.state in (None, place.state) and is_at_step

    def matches(self, store: StateStore, id: bytes, run: Run) -> bool:
        if self.key is not None and keys.by_key(self.key) not in map(keys.by_key, _keys_of(run)):
            return False
        is_hidden = run.is_claiming and not self.with_claiming
        if is_hidden or not self.may_be_at(Place(run.flow, run.state, run.step)):
            return False
        return self.step in (None, run.step) or self.step == journal_of(store, id).step


def _keys_of(run: Run) -> Iterator[str]:
    return filter(None, (run.key, run.business_key))


def run_of(store: StateStore, id: bytes) -> Run | None:
    run = read_run(stored) if (stored := store.get(keys.RUN + id)) else None
    return None if run and run.is_forgotten else run


def journal_of(store: StateStore, id: bytes) -> Journal:
    return read_journal(stored) if (stored := store.get(keys.JOURNAL + id)) else Journal()


def step_of(run: Run, journal: Journal) -> str:
    return journal.step if run.state in _MOVING else run.step


def counts(stores: Iterable[StateStore]) -> Counter[Place]:
    """Reads one record for each place, however many runs there are."""
    found: Counter[Place] = Counter()
    for store in stores:
        for key, count in store.under(keys.TALLY):
            found[Place(*key[1:].decode().split("\0", 2))] += int.from_bytes(count)
    return found


def by_flow_and_state(places: Counter[Place]) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = {}
    for (flow, state, _), count in sorted(places.items()):
        found.setdefault(flow, Counter())[state] += count
    return found


async def matching(
    stores: Stores, partition: int, search: Search, newest_first: bool, past: int | None = None
) -> AsyncGenerator[tuple[bytes, Run], None]:
    """In the order of their arrival, from the one after the number `past`.

    A run keeps its number when it changes its place, so it is given at most once.
    """
    while True:
        store = store_of(stores, partition)
        streams = [_entries(store, one, newest_first, past) for one in _prefixes(store, search)]
        entries = list(islice(heapq.merge(*streams, reverse=newest_first), RUNS_PER_TURN))
        del streams  # They hold the database open.
        for _, id in entries:
            store = store_of(stores, partition)
            if (run := run_of(store, id)) and search.matches(store, id, run):
                yield id, run
        if len(entries) < RUNS_PER_TURN:
            return
        past = entries[-1][0]
        await asyncio.sleep(0)


def _prefixes(store: StateStore, search: Search) -> list[bytes]:
    if search.key is not None:
        return [keys.by_key(search.key)]
    places = filter(search.may_be_at, counts([store]))
    return [keys.STATE + "\0".join(place).encode() + b"\0" for place in places]


def _entries(
    store: StateStore, prefix: bytes, newest_first: bool, past: int | None
) -> Iterator[tuple[int, bytes]]:
    start, end = prefix, end_of(prefix)
    if past is not None and newest_first:
        end = prefix + number(past)
    elif past is not None:
        start = prefix + number(past) + b"\0"
    items = store.backwards(start, end) if newest_first else store.items(start, end)
    return ((int.from_bytes(key[len(prefix) :]), id) for key, id in items)
