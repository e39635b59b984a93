"""One search for a key. It looks in the order in which messages move, so it misses none."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET

from metroline.agents.flow_agent import FlowAgent
from metroline.agents.table import Table
from metroline.cluster.peers import TIMEOUT_SECONDS, Peers
from metroline.cluster.questions import Asker, Question
from metroline.core.errors import Failure
from metroline.message import Message
from metroline.operations.find.holding import Holding
from metroline.operations.find.items import MOST_ITEMS, Found, Sighting, TableHits
from metroline.operations.find.progress import GroupProgress
from metroline.operations.find.questions import (
    HOLDING,
    LETTERS_OF_KEY,
    LETTERS_OF_MESSAGES,
    PARKED,
    RUNS_OF_KEYS,
)
from metroline.operations.find.runs import beside_runs
from metroline.operations.find.stored import SCAN_SECONDS
from metroline.operations.find.timeline import MessagePath, Timeline, oldest_first
from metroline.operations.flows.lookup import FlowAgents, unserved
from metroline.operations.paging import (
    wholeness,
)
from metroline.tables.browse import as_time
from metroline.tables.dead_letters.commands import family_of

#: Of the messages whose letters are looked up by their ids.
MOST_LOOKED_UP = 20_000
_LETTERS = "the dead letters"


class KeySearch:
    def __init__(
        self,
        letters: Table,
        metro: Table | None,
        runs: Table,
        peers: Peers,
        flows: FlowAgents,
    ) -> None:
        self._flows = flows
        self._letters = letters
        self._metro = metro
        self._runs = runs
        #: The key's runs, and whether those are all.
        self._found_runs: tuple[list[Sighting], bool] = ([], True)
        self._peers = peers
        self._gaps: list[str] = []
        self._caveats: list[str] = []
        self._is_truncated = False
        self._behind: set[Table] = set()
        self._holdings: dict[str, Holding] = defaultdict(Holding)

    async def run(self, asker: Asker, key: str, since: int) -> Found:
        by_connection = defaultdict(list)
        for agent in self._flows.values():
            by_connection[agent.connection].append(agent)
        every = [GroupProgress(agents) for agents in by_connection.values()]
        await asyncio.gather(*(one.note_commits() for one in every))
        await self._ask_what_is_held(asker, key, [])
        table = self._letters
        (letters, _), parked, _ = await asyncio.gather(
            self._ask(table, _LETTERS, LETTERS_OF_KEY, key),
            self._parked(key),
            asyncio.gather(*(one.read(key, since) for one in every)),
        )
        hits = (hit for one in every for its in one.reading.hits.values() for hit in its)
        if padded := {hit.key for hit in hits if hit.key and hit.key != hit.key.strip()}:
            await self._ask_what_is_held(asker, key, sorted(padded))
        lines = [
            (p, r, Timeline(r, p.reading.hits, p.commits, p.deleted_until))
            for p in every
            for r in p.routes
        ]
        families = [family_of(r.flow, id) for _, r, line in lines for id in line.message_ids]
        more, are_letters_known = list[Sighting](), True
        if asked := families[:MOST_LOOKED_UP]:
            more, are_letters_known = await self._ask(table, _LETTERS, LETTERS_OF_MESSAGES, asked)
        are_letters_known &= asked == families and table not in self._behind
        letters = list({one.letter: one for one in (*letters, *more)}.values())
        self._found_runs = await self._ask_for_runs(key, every)
        items = [*letters, *parked, *self._found_runs[0]]
        for progress in every:
            self._gaps += progress.problems
            self._is_truncated |= bool(progress.reading.overfull)
        for progress, route, line in lines:
            own = [one for one in letters if one.flow == route.flow]
            items += self._vouched(progress, route, line, own, are_letters_known)
        is_truncated = self._is_truncated or len(items) > MOST_ITEMS
        problems = list(dict.fromkeys([*self._gaps, *self._caveats]))
        shown = oldest_first(items)
        for one in shown:
            one.reason = _why_still(one, self._holdings[one.flow or ""]) or UNSET
        return Found(key.strip(), as_time(since), shown, is_truncated, not self._gaps, problems)

    async def _ask_what_is_held(self, asker: Asker, key: str, spellings: list[bytes]) -> None:
        answers, silent = await self._peers.ask_all(asker, HOLDING, (key, spellings))
        self._holdings.clear()
        self._gaps += [f"The worker at {url} does not answer." for url in silent]
        for name, part in (pair for answer in answers.values() for pair in answer.items()):
            whole = self._holdings[name]
            whole.items += part.items
            whole.served += part.served
            whole.heads += part.heads
            whole.shut, whole.blocked = whole.shut or part.shut, whole.blocked | part.blocked
            self._is_truncated |= part.is_truncated

    async def _parked(self, key: str) -> list[Sighting]:
        if not self._metro:
            return []
        return (await self._ask(self._metro, "Metro's messages", PARKED, key))[0]

    async def _ask_for_runs(
        self, key: str, every: Sequence[GroupProgress]
    ) -> tuple[list[Sighting], bool]:
        """A run has its record's key as flows read it, which need not be what was typed."""
        if not self._runs.is_in_use:
            return [], True
        keys, are_all = {key}, True
        for progress, route in ((one, route) for one in every for route in one.routes):
            flow = self._flows[route.flow].flow
            hits = progress.reading.hits.get(route.source, ()) if flow.settings.is_durable else ()
            for raw in {hit.key for hit in hits}:
                try:
                    keys.add(Message(await flow.typed_key(raw)).key or key)
                except Failure as failure:
                    self._gaps.append(f"Not all of the runs were searched: {failure.message}.")
                    are_all = False
                    break
        runs, is_whole = await self._ask(self._runs, "the runs", RUNS_OF_KEYS, sorted(keys))
        return runs, are_all and is_whole

    async def _ask(
        self, table: Table, what: str, question: Question[Any, TableHits], asked: Any
    ) -> tuple[list[Sighting], bool]:
        """The items, and whether they are all."""
        seconds = SCAN_SECONDS + TIMEOUT_SECONDS
        parts, missing = await self._peers.gather(table, question, asked, None, seconds)
        causes = [f"{part.trouble}." for part in parts if part.trouble]
        if any(part.is_behind for part in parts):
            self._behind.add(table)
            causes.append("the newest are still on their way there.")
        causes += [str(wholeness(table, missing)[2])] if missing else []
        self._gaps += [f"Not all of {what} were searched: {cause}" for cause in causes]
        self._is_truncated |= (is_cut := any(part.is_truncated for part in parts))
        return [item for part in parts for item in part.items], not (causes or is_cut)

    def _vouched(
        self,
        progress: GroupProgress,
        route: MessagePath,
        line: Timeline,
        letters: Sequence[Sighting],
        are_letters_known: bool,
    ) -> list[Sighting]:
        """A message is called handled only if every place that it could have gone to was seen."""
        agent, holding = self._flows[route.flow], self._holdings[route.flow]
        items, unknown = line.items(letters, holding)
        runs, are_all = self._found_runs
        own = [one for one in runs if one.flow == route.flow]
        items, without_runs = beside_runs(items, own, agent.settings.is_durable, are_all)
        unknown += without_runs
        if any(one.state == "no-run" for one in items):
            self._caveats.append(
                f"A message of {route.flow} with `no-run` has ended longer ago than its `history` "
                "is kept, has repeated a `message-id`, or came before the flow was durable."
            )
        reading, is_sure = progress.reading, are_letters_known
        if route.dlt:
            is_sure = not {*reading.unread, *reading.overfull}.intersection(route.failures)
        if missing := unserved(agent, holding.served):
            numbers = ", ".join(map(str, missing))
            self._gaps.append(f"The held keys of {route.flow} are unknown on partitions {numbers}.")
        kept = [
            one
            for one in items
            if one.state != "handled" or (is_sure and one.partition not in missing)
        ]
        if unknown := unknown + len(items) - len(kept):
            self._gaps.append(
                f"{route.flow} has {unknown:,} more of this key's messages, "
                "but it is not known what became of them."
            )
        if any(one.state == "unknown" for one in kept):
            self._gaps.append(
                f"Retention has deleted records from the retry topics or the DLT of {route.flow}. "
                "A message that is `unknown` was either handled, or has failed and is lost there."
            )
        if handled := [one for one in kept if one.state == "handled"]:
            self._caveats += _caveats_of(agent)
        for one in () if agent.waits else handled:
            one.only_started = True
        return kept


def _why_still(item: Sighting, holding: Holding) -> str | None:
    is_unended = item.run_state in ("running", "retrying", "sleeping", "undoing")
    if not (item.state in ("not-read-yet", "waiting", "held") or is_unended):
        return None
    if holding.shut or item.state != "not-read-yet" or not holding.blocked:
        return holding.shut
    number = item.partition if item.partition in holding.blocked else min(holding.blocked)
    return f"{item.flow} is blocked at the offset {holding.blocked[number]} of partition {number}."


def _caveats_of(agent: FlowAgent) -> list[str]:
    """The settings with which `handled` does not prove a success."""
    name, caveats = agent.flow.name, []
    if not agent.waits:
        caveats.append(f"{name} does not wait for its flow, so `handled` only means started.")
    if agent.flow.config.offset_reset_of(agent.settings) == "latest":
        caveats.append(
            f"{name} has offset-reset: latest, so a record from before its first start "
            "shows as `handled` although it never ran."
        )
    return caveats
