"""A key's runs, and what they say of its records in durable flows."""

from collections.abc import Sequence
from contextlib import aclosing

from msgspec import UNSET

from metroline.operations.find.items import Sighting, TableHits
from metroline.tables.browse import Stores, store_of
from metroline.tables.runs import view
from metroline.tables.runs.records import Run
from metroline.tables.runs.search import Search, journal_of, matching


async def runs_of(stores: Stores, partitions: Sequence[int], keys: Sequence[str]) -> TableHits:
    """Those that have one of these as their record's key or their business key."""
    hits, seen = TableHits(), set[bytes]()
    for partition, key in ((partition, key) for partition in partitions for key in keys):
        search = Search(key=key, with_claiming=True)
        async with aclosing(matching(stores, partition, search, True)) as matches:
            async for id, run in matches:
                if id not in seen:
                    seen.add(id)
                    journal = journal_of(store_of(stores, partition), id)
                    hits.add(_sighting(view.shown(id, run, journal), run))
                if hits.is_truncated:
                    return hits
    return hits


def _sighting(shown: view.ShownRun, run: Run) -> Sighting:
    return Sighting(
        *(shown.flow, None, shown.message_id, "run", shown.changed_at, *run.origin[:3]),
        error=(shown.error and shown.error.message) or shown.reason or UNSET,
        due=shown.until or UNSET,
        run=shown.id,
        run_state=shown.state,
        step=shown.step or UNSET,
    )


def beside_runs(
    items: Sequence[Sighting], runs: Sequence[Sighting], is_durable: bool, are_all: bool
) -> tuple[list[Sighting], int]:
    """One flow's items, and how many are left out as their runs are not known.

    A durable flow's offset moves when a run is started, and so tells nothing of its end.
    """
    started, kept, unknown = {(run.partition, run.offset) for run in runs}, [], 0
    for item in items:
        is_past = item.state in ("handled", "unknown")
        if (item.partition, item.offset) in started and (is_past or item.state == "not-read-yet"):
            continue
        if is_past and is_durable and not are_all:
            unknown += 1
            continue
        if is_past and is_durable:
            item.state = "no-run"
        kept.append(item)
    return kept, unknown
