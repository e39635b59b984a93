"""What an operator's exit would take, and what has become of it."""

from collections.abc import Iterator
from typing import NamedTuple

from metroline.tables import browse
from metroline.tables.browse import Stores
from metroline.tables.format import number
from metroline.tables.metro import keys, results
from metroline.tables.metro.commands import SLOT_BYTES, Exit, read_put
from metroline.tables.metro.drains import read_drain
from metroline.tables.metro.lines import read_tally
from metroline.tables.storage.checkpoint import CHECKPOINT, Checkpoint
from metroline.tables.storage.refusals import RefusalCache
from metroline.tables.storage.state_store import StateStore, end_of

_LAST = 2**64 - 1


class Survey(NamedTuple):
    parked: int
    #: The number of what will be parked next.
    mark: int
    #: The merges and runs that wait, and have counted on some of them.
    waiting: int = 0


class Outcome(NamedTuple):
    has_ended: bool
    stayed: int = 0
    cause: str | None = None
    sent: int = 0


def _range(exit: Exit, before: int) -> browse.Range:
    if exit.only:
        return keys.PARKED + exit.only, end_of(keys.PARKED + exit.only)
    is_whole = exit.correlation is None
    prefix = keys.by_age(keys.PARKED, exit.line) if is_whole else keys.PARKED + exit.slot
    return prefix, prefix + number(before)


async def _count(stores: Stores, partition: int, exit: Exit, before: int) -> int:
    scan = browse.scan(stores, partition, *_range(exit, before))
    return sum([len(items) async for items in scan])


def _keys(store: StateStore, exit: Exit, before: int) -> Iterator[bytes]:
    items = store.items(*_range(exit, before))
    return (key if key.startswith(keys.PARKED) else value for key, value in items)


async def survey(stores: Stores, partition: int, exit: Exit, before: int | None) -> Survey:
    store = browse.store_of(stores, partition)
    mark = before or Checkpoint.decode(store.get(CHECKPOINT)).last_number + 1
    parked = await _parked(stores, partition, exit, mark)
    return Survey(parked, mark, await _waiting(stores, partition, exit) if parked else 0)


async def _waiting(stores: Stores, partition: int, exit: Exit) -> int:
    prefix = keys.by_age(keys.WAITING, exit.line)
    if exit.correlation is not None:
        prefix = keys.WAITING + (exit.only[:SLOT_BYTES] or exit.slot)
    count = 0
    async for items in browse.scan(stores, partition, prefix, end_of(prefix)):
        slots = (
            (key if key.startswith(keys.WAITING) else value)[keys.QUEUE][1:] for key, value in items
        )
        count += sum(any(stores[partition].under(keys.PARKED + slot)) for slot in slots)
    return count


async def _parked(stores: Stores, partition: int, exit: Exit, mark: int) -> int:
    store = browse.store_of(stores, partition)
    if exit.only:
        return sum(key[keys.LINE] == exit.line.encode() for key in _keys(store, exit, 0))
    if exit.correlation is not None:
        return await _count(stores, partition, exit, mark)
    stored, prefix = store.get(keys.TALLY + exit.line.encode()), _range(exit, mark)
    parked = read_tally(stored).parked if stored else 0
    newer = browse.scan(stores, partition, prefix[1], prefix[0] + number(_LAST))
    return max(parked - sum([len(items) async for items in newer]), 0)


async def outcome(
    stores: Stores, partition: int, exit: Exit, before: int, refusals: RefusalCache
) -> Outcome:
    store = browse.store_of(stores, partition)
    if store.get(keys.OPERATION + exit.operation) is None:
        return Outcome(False)
    sent = int.from_bytes(store.get(keys.SENT + exit.operation) or b"")
    key = next(_keys(store, exit, before), None)
    refusal = refusals.refusal(exit.to, results.taken(read_put(store.get(key)))) if key else None
    is_stopped = bool(refusal and not refusal.of_the_record and not exit.before)
    drains = (read_drain(stored) for _, stored in store.head(keys.DRAIN))
    alike = ((drain.line, drain.to, drain.ends_if_stopped) for drain in drains)
    if not (is_stopped or exit.only) and (exit.line, exit.to, bool(exit.before)) in alike:
        return Outcome(False)
    if not key:
        return Outcome(True, sent=sent)
    cause = refusal.cause if refusal else refusals.last_causes.get(exit.to)
    return Outcome(True, await _count(stores, partition, exit, before), cause, sent)
