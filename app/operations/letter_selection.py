"""Which letters a replay or a discard is about, and which of them cannot be replayed."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import msgspec

from metroline.agents.dead_letters import DeadLetters
from metroline.cluster.peers import TIMEOUT_SECONDS, Peers
from metroline.cluster.questions import Question
from metroline.core.name_patterns import Patterns, matches
from metroline.flow.flow import Flow
from metroline.flow.replay_plan import Plan
from metroline.operations.letter_search import SearchTexts
from metroline.operations.letters import SEARCH_SECONDS
from metroline.operations.replay_preview import Planner
from metroline.tables.browse import ITEMS_PER_TURN, store_of
from metroline.tables.dead_letters import keys, view
from metroline.tables.dead_letters.causes import cause_of
from metroline.tables.dead_letters.commands import Restart, parse_id, partition_of
from metroline.tables.dead_letters.keys import State, Summary
from metroline.tables.dead_letters.owners import Owners
from metroline.tables.dead_letters.resolution import summary_of
from metroline.tables.dead_letters.summaries import preview_of, target_of
from metroline.tables.dead_letters.view import Search
from metroline.tables.storage.state_store import StateStore

#: The ids in each partition.
Chosen = dict[int, list[bytes]]


class Criteria(msgspec.Struct):
    #: If there is no search, the letters are those that are named.
    search: Search | None
    named: Chosen
    is_replay: bool
    into: str
    state: State = "open"
    restart: Restart = Restart()
    as_new: bool = False
    flows: Patterns = None


class SelectedLetters(msgspec.Struct):
    chosen: Chosen = msgspec.field(default_factory=dict)
    #: How many are left out, by the reason.
    refused: dict[str, int] = msgspec.field(default_factory=dict)
    #: Whether some of those are left out because no flow has them.
    has_strays: bool = False
    #: For a replay: a flow, what it would do, and with how many of the chosen.
    plans: list[tuple[tuple[str, Plan], int]] = msgspec.field(default_factory=list)
    #: For the audit log: their flows, and the id and text of two of their causes at most.
    flows: set[str] = msgspec.field(default_factory=set)
    causes: dict[str, str] = msgspec.field(default_factory=dict)


CHOICE = Question[Criteria, SelectedLetters]("letters.choice")


class LetterSelector:
    def __init__(
        self,
        letters: DeadLetters,
        peers: Peers,
        texts: Callable[[], SearchTexts],
        flows: Mapping[str, Flow],
    ) -> None:
        self._flows = flows
        self._texts = texts
        self._letters = letters
        self._table = letters.table
        self._peers = peers
        peers.answer_for(self._table, CHOICE, self._local_choice)

    def by_partition(self, ids: Sequence[str]) -> Chosen:
        named: Chosen = defaultdict(list)
        for letter in filter(None, map(parse_id, dict.fromkeys(ids))):
            named[partition_of(letter, self._letters.partitions)].append(letter)
        return dict(named)

    async def choose(self, criteria: Criteria) -> tuple[SelectedLetters, list[int]]:
        """The chosen letters, and the partitions that could not be asked."""
        search = criteria.search
        homes, seconds = (
            (None, SEARCH_SECONDS) if search else (list(criteria.named), TIMEOUT_SECONDS)
        )
        parts, missing = await self._peers.gather(self._table, CHOICE, criteria, homes, seconds)
        chosen = {n: ids for part in parts for n, ids in part.chosen.items() if ids}
        refused = sum((Counter(part.refused) for part in parts), Counter[str]())
        plans = sum((Counter(dict(part.plans)) for part in parts), Counter[tuple[str, Plan]]())
        has_strays = any(part.has_strays for part in parts)
        whole = SelectedLetters(chosen, refused, has_strays, plans.most_common())
        for part in parts:
            whole.flows |= part.flows
            whole.causes |= part.causes
        return whole, missing

    async def _local_choice(self, partitions: list[int], criteria: Criteria) -> SelectedLetters:
        choice, owners = await self._choice_in(partitions, criteria), self._letters.owners
        for number, ids in choice.chosen.items():
            for index, letter in enumerate(ids):
                if not index % ITEMS_PER_TURN:
                    await asyncio.sleep(0)
                store = store_of(self._table.stores, number)
                if summary := summary_of(store, letter):
                    choice.flows.add(flow := criteria.into or _flow_of(store, owners, summary))
                    cause = view.cause_in(summary, flow).hex()
                    if cause not in choice.causes and len(choice.causes) < 2:
                        choice.causes[cause] = cause_of(summary.error_type, summary.error_message)
        return choice

    async def _choice_in(self, partitions: list[int], criteria: Criteria) -> SelectedLetters:
        if criteria.search:
            found = await self._matches(partitions, criteria.search)
        else:
            found = await self._named(partitions, criteria)
        if not criteria.is_replay:
            return (
                await self._reopenable(found)
                if criteria.state == "discarded"
                else SelectedLetters(found)
            )
        choice, planner = SelectedLetters(), Planner(self._flows, criteria.restart, criteria.as_new)
        for number, ids in found.items():
            for index, letter in enumerate(ids):
                if not index % ITEMS_PER_TURN:
                    await asyncio.sleep(0)
                store = store_of(self._table.stores, number)
                if key := store.get(keys.ID + letter):
                    head = preview_of(store, key[keys.PLACE])
                    flow, reason, _ = target_of(head, self._letters.owners, criteria.into)
                    choice.has_strays |= bool(reason)
                    if reason := reason or planner.add(flow, head.add.outline):
                        choice.refused[reason] = choice.refused.get(reason, 0) + 1
                    else:
                        choice.chosen.setdefault(number, []).append(letter)
        choice.plans = list(planner.counts.items())
        return choice

    async def _reopenable(self, found: Chosen) -> SelectedLetters:
        chosen: Chosen = defaultdict(list)
        for number, ids in found.items():
            for index, letter in enumerate(ids):
                if not index % ITEMS_PER_TURN:
                    await asyncio.sleep(0)
                if store_of(self._table.stores, number).get(keys.SETTLED + letter) is None:
                    chosen[number].append(letter)
        final = sum(map(len, found.values())) - sum(map(len, chosen.values()))
        return SelectedLetters(dict(chosen), {"its run was cancelled": final} if final else {})

    async def _matches(self, partitions: list[int], search: Search) -> Chosen:
        stores, owners = self._table.stores, self._letters.owners
        texts = self._texts()
        while True:
            found = {n: await view.select(stores, n, owners, search, texts) for n in partitions}
            if not await texts.learned_more():
                return found

    async def _named(self, partitions: list[int], criteria: Criteria) -> Chosen:
        found = {}
        for number in partitions:
            store = store_of(self._table.stores, number)
            summaries = (summary_of(store, letter) for letter in criteria.named.get(number, ()))
            wanted = [one for one in summaries if one and one.state == criteria.state]
            wanted = [one for one in wanted if not (criteria.is_replay and one.queued_in)]
            if criteria.flows is not None:
                flow_of = partial(_flow_of, store, self._letters.owners)
                wanted = [one for one in wanted if matches(criteria.flows, flow_of(one))]
            found[number] = [one.id for one in sorted(wanted, key=lambda one: one.failed_at)]
            await asyncio.sleep(0)
        return found


def _flow_of(store: StateStore, owners: Owners, summary: Summary) -> str:
    return owners.of(preview_of(store, summary.key[keys.PLACE]).source).flow
