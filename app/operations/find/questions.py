"""What each worker answers about itself, for a search that any of them runs."""

import asyncio
from functools import partial

from msgspec.structs import replace

from metroline.agents.dead_letters import DeadLetters
from metroline.agents.table import Table
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.connectors.registry.registry import Registry
from metroline.core import clock
from metroline.operations.find.cpu_budget import CpuBudget
from metroline.operations.find.holding import HELD_SECONDS, Holding, holding_in, key_registries
from metroline.operations.find.items import TableHits
from metroline.operations.find.runs import runs_of
from metroline.operations.find.stored import TableSearch
from metroline.operations.find.wanted import Wanted
from metroline.operations.flows.lookup import FlowAgents

#: How long a search waits for a table to apply its commands. It counts towards SCAN_SECONDS.
CATCH_UP_SECONDS = 4.0


#: What was typed, and the other spellings of that key which have been found.
HOLDING = Question[tuple[str, list[bytes]], dict[str, Holding]]("find.holding")
LETTERS_OF_KEY = Question[str, TableHits]("find.letters-of-key")
LETTERS_OF_MESSAGES = Question[list[bytes], TableHits]("find.letters-of-messages")
PARKED = Question[str, TableHits]("find.parked")
RUNS_OF_KEYS = Question[list[str], TableHits]("find.runs-of-keys")


class LocalSearch:
    def __init__(
        self,
        flows: FlowAgents,
        letters: DeadLetters,
        metro: Table | None,
        runs: Table,
        peers: Peers,
    ) -> None:
        self._flows = flows
        self._letters = letters
        peers.answer(HOLDING, self._holding)
        peers.answer_for(letters.table, LETTERS_OF_KEY, self._letters_of_key)
        peers.answer_for(letters.table, LETTERS_OF_MESSAGES, self._letters_of_messages)
        if metro:
            peers.answer_for(metro, PARKED, partial(self._parked, metro))
        peers.answer_for(runs, RUNS_OF_KEYS, partial(_runs_of_keys, runs))

    @property
    def _key_formats(self) -> set[str]:
        return {agent.settings.key_format for agent in self._flows.values()}

    @property
    def _registries(self) -> set[Registry]:
        return {one for agent in self._flows.values() for one in key_registries(agent)}

    async def _holding(self, _: Asker, asked: tuple[str, list[bytes]]) -> dict[str, Holding]:
        wanted, budget = Wanted(asked[0], self._key_formats), CpuBudget(HELD_SECONDS)
        wanted.keys.update(asked[1])
        return {name: await holding_in(one, wanted, budget) for name, one in self._flows.items()}

    async def _letters_of_key(self, partitions: list[int], key: str) -> TableHits:
        stored = TableSearch(
            self._letters.table.stores, partitions, key, self._registries, self._key_formats
        )
        is_behind = await _stays_behind(self._letters.table, partitions)
        return replace(await stored.letters(self._letters.owners), is_behind=is_behind)

    async def _letters_of_messages(self, partitions: list[int], families: list[bytes]) -> TableHits:
        stored = TableSearch(self._letters.table.stores, partitions, "", ())
        return await stored.letters_of(self._letters.owners, families, self._letters.partitions)

    async def _parked(self, table: Table, partitions: list[int], key: str) -> TableHits:
        stored = TableSearch(table.stores, partitions, key, self._registries, self._key_formats)
        lines = {line for one in self._flows.values() for line in one.flow.config.metro.lines}
        is_behind = await _stays_behind(table, partitions)
        return replace(await stored.in_metro(lines), is_behind=is_behind)


async def _runs_of_keys(table: Table, partitions: list[int], keys: list[str]) -> TableHits:
    is_behind = await _stays_behind(table, partitions)
    return replace(await runs_of(table.stores, partitions, keys), is_behind=is_behind)


async def _stays_behind(table: Table, partitions: list[int]) -> bool:
    """A flow has finished with a message once its command is written, and not yet applied."""
    began = clock.time()
    while not table.has_applied_all(partitions, int(began * 1000)):
        if not 0 <= clock.time() - began < CATCH_UP_SECONDS:
            return True
        await asyncio.sleep(0.05)
    return False
