"""What each worker answers about itself, for a search that any of them runs."""

import asyncio

from msgspec.structs import replace

from metroline.agents.table import Table
from metroline.core import clock
from metroline.operations.find import holding
from metroline.operations.find.holding import HELD_SECONDS, Holding
from metroline.operations.find.items import Part
from metroline.operations.find.pace import Pace
from metroline.operations.find.stored import Stored
from metroline.operations.find.wanted import Wanted
from metroline.runtime import Agents

#: It is part of the time that a table is searched for.
CATCH_UP_SECONDS = 4.0


class Questions:
    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._letters = agents.letters
        self._registries = {r for one in agents.flows.values() for r in holding.key_registries(one)}

    async def holding_of_key(self, _: object, key: str) -> dict[str, Holding]:
        wanted, pace, agents = Wanted(key), Pace(HELD_SECONDS), self._agents
        found = {name: await holding.blocked(one, wanted) for name, one in agents.triggers.items()}
        return found | {n: await holding.held(c, wanted, pace) for n, c in agents.consumers.items()}

    async def letters_of_key(self, partitions: list[int], key: str) -> Part:
        stored = Stored(self._letters.table.stores, partitions, key, self._registries)
        is_behind = await _stays_behind(self._letters.table, partitions)
        return replace(await stored.letters(self._letters.owners), is_behind=is_behind)

    async def letters_of_messages(self, partitions: list[int], families: list[bytes]) -> Part:
        stored = Stored(self._letters.table.stores, partitions, "", ())
        return await stored.letters_of(self._letters.owners, families, self._letters.partitions)

    async def parked_of_key(self, partitions: list[int], key: str) -> Part:
        assert self._agents.metro
        table = self._agents.metro.table
        stored = Stored(table.stores, partitions, key, self._registries)
        is_behind = await _stays_behind(table, partitions)
        return replace(await stored.in_metro(), is_behind=is_behind)


async def _stays_behind(table: Table, partitions: list[int]) -> bool:
    """A flow has finished with a message once its command is written, and not yet applied."""
    began = clock.time()
    while not table.has_applied_all(partitions, int(began * 1000)):
        if not 0 <= clock.time() - began < CATCH_UP_SECONDS:
            return True
        await asyncio.sleep(0.05)
    return False
