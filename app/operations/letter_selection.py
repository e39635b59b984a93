"""Which letters a replay or a discard is about, and which of them cannot be replayed."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import msgspec
from aiohttp import web

from metroline.agents.dead_letters import DeadLetters
from metroline.flow.decoding import Decoder
from metroline.operations.decoding import Texts
from metroline.operations.letters import SEARCH_SECONDS
from metroline.tables.browse import ITEMS_PER_TURN, disk_of
from metroline.tables.dead_letters import keys, view
from metroline.tables.dead_letters.commands import parse_id, partition_of
from metroline.tables.dead_letters.keys import State
from metroline.tables.dead_letters.summaries import head_of, target_of
from metroline.tables.dead_letters.view import Search
from metroline.web.peers import PATIENCE_SECONDS, Peers

#: The ids in each partition.
Chosen = dict[int, list[bytes]]


class Order(msgspec.Struct):
    #: Without it, the letters that are named.
    search: Search | None
    named: Chosen
    is_replay: bool
    into: str
    state: State = "open"


class Choice(msgspec.Struct):
    chosen: Chosen = msgspec.field(default_factory=dict)
    #: How many are left out, by the reason.
    refused: dict[str, int] = msgspec.field(default_factory=dict)


class Chooser:
    def __init__(self, letters: DeadLetters, peers: Peers, decoders: Mapping[str, Decoder]) -> None:
        self._decoders = decoders
        self._letters = letters
        self._table = letters.table
        self._peers = peers
        for question in (self.choice_here, self.matches_here, self.open_here):
            peers.offer_for(self._table, question)

    def by_partition(self, ids: Sequence[str]) -> Chosen:
        named: Chosen = defaultdict(list)
        for letter in filter(None, map(parse_id, dict.fromkeys(ids))):
            named[partition_of(letter, self._letters.partitions)].append(letter)
        return dict(named)

    async def choose(self, request: web.Request, order: Order) -> tuple[Choice, list[int]]:
        """And the partitions that are missing from it."""
        gather, table, search = self._peers.gather, self._table, order.search
        homes, seconds = (None, SEARCH_SECONDS) if search else (list(order.named), PATIENCE_SECONDS)
        parts, missing = await gather(request, table, self.choice_here, order, homes, seconds)
        if missing and order.state == "open" and not (order.into or (search and search.no_flow)):
            # A worker of release 0.1.0 knows only these two questions.
            named = (order.named, order.is_replay)
            older, missing = await (
                gather(request, table, self.matches_here, search, missing, seconds)
                if search
                else gather(request, table, self.open_here, named, missing)
            )
            parts += map(Choice, older)
        chosen = {n: ids for part in parts for n, ids in part.chosen.items() if ids}
        return Choice(chosen, sum((Counter(part.refused) for part in parts), Counter())), missing

    async def choice_here(self, partitions: list[int], order: Order) -> Choice:
        if order.search:
            found = await self.matches_here(partitions, order.search)
        else:
            found = await self._named(partitions, order.named, order.is_replay, order.state)
        if not order.is_replay:
            return Choice(found)
        choice = Choice()
        for number, ids in found.items():
            for index, letter in enumerate(ids):
                if not index % ITEMS_PER_TURN:
                    await asyncio.sleep(0)
                store = disk_of(self._table.stores, number)
                if key := store.get(keys.ID + letter):
                    head = head_of(store, key[keys.PLACE])
                    if reason := target_of(head, self._letters.owners, order.into).reason:
                        choice.refused[reason] = choice.refused.get(reason, 0) + 1
                    else:
                        choice.chosen.setdefault(number, []).append(letter)
        return choice

    async def matches_here(self, partitions: list[int], search: Search) -> Chosen:
        stores, owners, texts = self._table.stores, self._letters.owners, Texts(self._decoders)
        while True:
            found = {n: await view.select(stores, n, owners, search, texts.of) for n in partitions}
            if not await texts.learned_more():
                return found

    async def open_here(self, partitions: list[int], asked: tuple[Chosen, bool]) -> Chosen:
        return await self._named(partitions, *asked, "open")

    async def _named(
        self, partitions: list[int], named: Chosen, without_queued: bool, state: State
    ) -> Chosen:
        found = {}
        for number in partitions:
            store = disk_of(self._table.stores, number)
            summaries = (view.summary_of(store, letter) for letter in named.get(number, ()))
            wanted = [one for one in summaries if one and one.state == state]
            wanted = [one for one in wanted if not (without_queued and one.queued_in)]
            found[number] = [one.id for one in sorted(wanted, key=lambda one: one.failed_at)]
            await asyncio.sleep(0)
        return found
