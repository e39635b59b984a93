"""The open letters, counted by where they came from.

The counts are in memory, and are derived from the state store, so they need no changelog.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

from metroline.tables.browse import ITEMS_PER_TURN, Stores, store_of
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.causes import cause_id
from metroline.tables.dead_letters.commands import Source
from metroline.tables.dead_letters.keys import CountedCause
from metroline.tables.dead_letters.owners import Owners
from metroline.tables.dead_letters.summaries import preview_of
from metroline.tables.storage.state_store import Changes, StateStore, end_of

MOST_STRAYS_NAMED = 10
_OPEN = keys.summaries("open")
_END = end_of(_OPEN)


class LetterCounts:
    """The counts of one partition. It reads each letter once, and then watches the writes."""

    def __init__(self) -> None:
        self.counts: Counter[Source] = Counter()
        #: By the cause that the letters were stored with.
        self.causes: dict[Source, Counter[bytes]] = defaultdict(Counter)
        #: By cause, the id of a letter that has it. That may have been resolved since.
        self.examples: dict[tuple[Source, bytes], bytes] = {}
        #: The keys before this one are counted.
        self._reached = _OPEN

    def read_on(self, store: StateStore) -> bool:
        """Count a few more, and return whether that was all."""
        if self._reached == _END:
            return True
        items = list(islice(store.items(self._reached, _END), ITEMS_PER_TURN))
        for key, stored in items:
            self._count(store, key, stored, 1)
            self._reached = key + b"\0"
        if len(items) < ITEMS_PER_TURN:
            self._reached = _END
        return self._reached == _END

    def __call__(self, store: StateStore, changes: Changes, sign: int) -> None:
        for key in changes:
            if _OPEN <= key < self._reached and (stored := store.get(key)):
                self._count(store, key, stored, sign)

    def _count(self, store: StateStore, key: bytes, stored: bytes, change: int) -> None:
        source, cause = preview_of(store, key[keys.PLACE]).source, keys.read_summary(stored).cause
        self.counts[source] += change
        self.causes[source][cause] += change
        if change > 0:
            self.examples[source, cause] = key[-16:]
        elif not self.causes[source][cause]:
            del self.examples[source, cause]
        if not self.counts[source]:
            del self.counts[source], self.causes[source]
        elif not self.causes[source][cause]:
            del self.causes[source][cause]


async def counts_of(stores: Stores, partition: int) -> LetterCounts:
    """Finish counting. If the caller is cancelled, the next one continues where it stopped."""
    while True:
        store = store_of(stores, partition)
        if not isinstance(counter := store.watcher, LetterCounts):
            store.watcher = counter = LetterCounts()
        if counter.read_on(store):
            return counter
        await asyncio.sleep(0)


async def open_counts(stores: Stores, partitions: Sequence[int]) -> Counter[Source]:
    counts: Counter[Source] = Counter()
    for partition in partitions:
        counts.update((await counts_of(stores, partition)).counts)
    return counts


async def causes(
    stores: Stores, partitions: Sequence[int], owners: Owners
) -> dict[str, CountedCause]:
    """The causes by their ids, each under the flow that its letters belong to now."""
    found: dict[str, CountedCause] = {}
    for partition in partitions:
        counter = await counts_of(stores, partition)
        counted = [(one, *item) for one, of in counter.causes.items() for item in of.items()]
        for index, (source, name, count) in enumerate(counted):
            if stored := store_of(stores, partition).get(keys.CAUSE + name):
                cause = keys.read_counted_cause(stored)
                cause.consumer, cause.count = owners.of(source).flow, count
                cause.example = counter.examples.get((source, name), b"")
                add_cause(found, cause_id(cause.consumer, cause.type, cause.text).hex(), cause)
            if not index % ITEMS_PER_TURN:
                await asyncio.sleep(0)
    return found


def add_cause(found: dict[str, CountedCause], name: str, cause: CountedCause) -> None:
    if (known := found.setdefault(name, cause)) is not cause:
        known.count += cause.count
        known.last_failed_at = max(known.last_failed_at, cause.last_failed_at)


def by_flow(counts: Mapping[Source, int], owners: Owners) -> Counter[str]:
    """Letters that belong to no flow are counted under the empty name."""
    found: Counter[str] = Counter()
    for source, count in counts.items():
        found[owners.of(source).flow] += count
    return found


def strays(counts: Mapping[Source, int], owners: Owners) -> list[str]:
    """What to tell an operator of the letters that no flow has."""
    found: Counter[str] = Counter()
    for source, count in counts.items():
        if reason := owners.of(source).reason:
            found[reason] += count
    named = found.most_common(MOST_STRAYS_NAMED)
    if rest := found.total() - sum(count for _, count in named):
        named.append(("they are of yet other topics and groups", rest))
    return [
        f"No flow has {count:,} open dead letter{'s' * (count != 1)}: {reason}. "
        "See `metroline dlt list --no-flow`, and replay --into a flow, or discard."
        for reason, count in named
    ]
