"""A key's messages among this worker's dead letters and in its part of Metro."""

from collections.abc import AsyncIterator, Collection, Sequence
from functools import partial

from msgspec import UNSET

from metroline.connectors.registry.registry import Registry
from metroline.formats.charsets import BOM
from metroline.kafka.retry_headers import renewal_of
from metroline.operations.find.cpu_budget import CpuBudget, OutOfTime
from metroline.operations.find.items import Sighting, TableHits, Whereabouts
from metroline.operations.find.wanted import Wanted
from metroline.tables.browse import Stores, as_time, store_of
from metroline.tables.dead_letters import keys as letter_keys
from metroline.tables.dead_letters.commands import partition_of, read_add
from metroline.tables.dead_letters.owners import Owners
from metroline.tables.dead_letters.resolution import summary_of
from metroline.tables.dead_letters.summaries import preview_of
from metroline.tables.format import load_headers
from metroline.tables.metro import keys as metro_keys
from metroline.tables.metro.commands import Carrier, read_asker, read_put, slot_of
from metroline.tables.metro.departures import LONGEST, Departure, read_departure, time_of
from metroline.tables.storage.state_store import StateStore

SCAN_SECONDS = 8.0
TOO_MANY = "there are too many to go through in one search"


class TableSearch:
    """For one search of one table. Its methods raise PartitionMoved or HeldUp."""

    def __init__(
        self,
        stores: Stores,
        partitions: Sequence[int],
        typed: str,
        registries: Collection[Registry],
        key_formats: Collection[str] = (),
    ) -> None:
        self._stores = [partial(store_of, stores, number) for number in partitions]
        self._numbers = partitions
        self._wanted = Wanted(typed, key_formats)
        self._registries = registries
        self._budget = CpuBudget(SCAN_SECONDS)
        # Most values need no decoding, as they lack these bytes.
        core = typed.strip().removeprefix(BOM).encode()
        is_plain = not registries and all(core in key for key in self._wanted.keys)
        self._holding = core if is_plain else b""

    async def letters(self, owners: Owners) -> TableHits:
        """Those whose record has the key."""

        async def search() -> AsyncIterator[Sighting | None]:
            for store in self._stores:
                async for key, stored in self._budget.scan(store, letter_keys.BODY, self._holding):
                    content = read_add(stored).content
                    if content and await self._wanted.is_key(content.key, self._registries):
                        yield _letter(store(), owners, key[-16:])

        return await self._collect(search())

    async def letters_of(self, owners: Owners, families: Sequence[bytes], count: int) -> TableHits:
        """Those of known messages. One may have lost its key, or have had it mended."""

        async def search() -> AsyncIterator[Sighting | None]:
            stores = dict(zip(self._numbers, self._stores, strict=True))
            for family in families:
                if store := stores.get(partition_of(family, count)):
                    async for key, _ in self._budget.scan(store, letter_keys.ID + family):
                        yield _letter(store(), owners, key[-16:])

        return await self._collect(search())

    async def in_metro(self, declared: Collection[str]) -> TableHits:
        """By correlation, which is one look-up for each line. Then by key, which is not."""

        async def search() -> AsyncIterator[Sighting]:
            texts = self._wanted.texts
            kinds = (metro_keys.PARKED, metro_keys.WAITING, metro_keys.DEPARTURE)
            for store in self._stores:
                lines = {
                    *declared,
                    *(key[1:].decode() for key, _ in store().under(metro_keys.TALLY)),
                }
                slots = [slot_of(line, text) for line in lines for text in texts]
                for prefix in (kind + slot for slot in slots for kind in kinds):
                    async for key, stored in self._budget.scan(store, prefix):
                        yield _entry(key, _carrier(key, stored))
            for store, kind in ((store, kind) for store in self._stores for kind in kinds):
                async for key, stored in self._budget.scan(store, kind, self._holding):
                    one = _carrier(key, stored)
                    if one.correlation in texts:
                        continue
                    is_padded = (one.correlation or "").strip() in texts
                    if is_padded or await self._wanted.is_key(one.key, self._registries):
                        yield _entry(key, one)

        return await self._collect(search())

    async def _collect(self, items: AsyncIterator[Sighting | None]) -> TableHits:
        part = TableHits()
        try:
            async for item in items:
                if item:
                    part.add(item)
                if part.is_truncated:
                    break
        except OutOfTime:
            part.trouble = TOO_MANY
        for cause in self._wanted.trouble.values():
            part.trouble = f"their keys cannot be decoded: {cause}"
        return part


def _letter(store: StateStore, owners: Owners, id: bytes) -> Sighting | None:
    if not (summary := summary_of(store, id)):
        return None
    add = preview_of(store, summary.key[letter_keys.PLACE]).add
    renewal = renewal_of(load_headers(add.content.headers)) if add.content else ""
    return Sighting(
        owners.of(add.source).flow or None,
        None,
        add.origin.message_id + renewal,
        "dead-letter",
        as_time(summary.failed_at),
        *add.origin[:3],
        attempt=add.attempts or UNSET,
        error=summary.error_message or summary.error_type,
        letter=id.hex(),
        letter_state=summary.state,
        replays=add.origin.replays,
    )


def _carrier(key: bytes, stored: bytes) -> Carrier | Departure:
    if key.startswith(metro_keys.DEPARTURE):
        return read_departure(stored)
    return read_put(stored) if key.startswith(metro_keys.PARKED) else read_asker(stored)


def _entry(key: bytes, message: Carrier | Departure) -> Sighting:
    due = key[metro_keys.DUE]
    correlation = UNSET if message.correlation is None else message.correlation[:LONGEST]
    if isinstance(message, Departure):
        state: Whereabouts = "expired" if message.has_expired else "released"
        head = (None, message.line, None, state, as_time(time_of(key)))
        return Sighting(*head, correlation=correlation, to=message.to)
    return Sighting(
        None,
        message.line,
        None,
        "parked" if key.startswith(metro_keys.PARKED) else "waiting",
        as_time(int.from_bytes(key[metro_keys.SINCE])),
        error="It is stuck: it cannot be delivered." if key[metro_keys.STUCK_AT] else UNSET,
        due=UNSET if due == metro_keys.NEVER else as_time(int.from_bytes(due)),
        correlation=correlation,
        entry=key[1 : metro_keys.NUMBER.stop].hex(),
    )
