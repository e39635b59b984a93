"""Looking into Metro."""

import re
import time
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from metroline.agents.table import Table
from metroline.connectors.registry.registry import Registry
from metroline.flow.step import Target
from metroline.operations.decoding import Showing
from metroline.operations.letters import SEARCH_SECONDS
from metroline.operations.paging import Asked, Page, Paged, Words, page_of, wholeness
from metroline.runtime import Agents
from metroline.tables.browse import Rows, Shown, Window
from metroline.tables.matching import as_sought
from metroline.tables.metro import view
from metroline.tables.metro.commands import partition_of, slot_of
from metroline.tables.metro.view import Choice, Entry, LineSize
from metroline.tables.topics import METRO, TableTopics
from metroline.web.peers import Peers
from metroline.web.problems import Problem
from metroline.web.routes import Route

_ID = "^[0-9a-f]{48}$"
EntryId = Annotated[str, msgspec.Meta(pattern=_ID)]
Correlation = Annotated[str, msgspec.Meta(min_length=1)]


class MetroLine(Shown):
    """`count` and `bytes` are of what is parked, and `oldest-age` is in seconds."""

    line: str
    count: int
    bytes: int
    oldest_age: float | None
    waiting: int
    stuck: int
    declared: bool


class EntriesQuery(Paged):
    """`correlation` is a whole one, and `q` is text in the correlation, the key or the value."""

    correlation: Correlation | None = None
    kind: Literal["parked", "waiting", "stuck"] | None = None
    q: Words | None = None


class MetroApi:
    def __init__(self, agents: Agents, peers: Peers, registries: Mapping[str, Registry]) -> None:
        config = agents.config
        commands = Target(config.tables_broker, TableTopics.of(config, METRO).commands.name)
        #: An entry does not say where it came from, so it may be from any flow that uses Metro.
        self._origins = [
            (registry.about(f"{settings.topic}-key"), registry.about(f"{settings.topic}-value"))
            for settings in (
                a.flow.settings for a in agents.flows.values() if commands in a.flow.targets
            )
            if (registry := registries.get(config.broker_of(settings)))
        ]
        if not self._origins and (registry := registries.get(config.tables_broker)):
            self._origins.append((registry, registry))
        self._agents = agents
        self._peers = peers
        self._partitions = agents.config.tables.partitions
        questions = (self.sizes_here, self.entries_here, self.chosen_here, self.entry_here)
        for question in (*questions, self.parked_here) if agents.metro else ():
            peers.offer_for(self.table, question)
        self.routes = [
            Route("GET", "/api/metro", self.list_lines),
            Route("GET", "/api/metro/{line}", self.list_entries),
            Route("GET", "/api/metro/{line}/{id}", self.show_entry),
        ]

    @property
    def table(self) -> Table:
        if not self._agents.metro:
            raise Problem(404, "No line is declared under metro.lines.")
        return self._agents.metro.table

    async def list_lines(self, request: web.Request, query: Paged) -> Page[MetroLine]:
        """Metro's lines, with their sizes."""
        if not self._agents.metro:
            return Page(True, [], None, [], None)
        sizes, missing = await self._sizes(request)
        lines = [
            MetroLine(
                name,
                size.parked,
                size.bytes,
                size.oldest and round(max(time.time() - size.oldest / 1000, 0), 3),
                size.waiting,
                size.stuck,
                name in self._agents.config.metro.lines,
            )
            for name, size in sorted(sizes.items())
        ]
        return Page(*wholeness(self.table, missing), *query.slice(lines))

    async def _sizes(self, request: web.Request) -> tuple[dict[str, LineSize], list[int]]:
        parts, missing = await self._peers.gather(request, self.table, self.sizes_here, None)
        sizes = dict.fromkeys(self._agents.config.metro.lines, LineSize())
        for part in parts:
            sizes |= {name: sizes.get(name, LineSize()) + size for name, size in part.items()}
        return sizes, missing

    async def sizes_here(self, partitions: list[int], _: None) -> dict[str, LineSize]:
        return view.sizes([self.table.stores[number] for number in partitions])

    async def line_in(self, request: web.Request) -> str:
        """One that is no longer declared can still hold messages."""
        line = request.match_info["line"]
        if (
            line not in self._agents.config.metro.lines
            and line not in (await self._sizes(request))[0]
        ):
            raise Problem(404, f"There is no line {line}.")
        return line

    async def list_entries(self, request: web.Request, query: EntriesQuery) -> Page[Entry]:
        """A line's parked messages and waiting gets, oldest first."""
        line, correlation, gather = (
            await self.line_in(request),
            query.correlation,
            self._peers.gather,
        )
        homes = (
            [partition_of(slot_of(line, correlation), self._partitions)] if correlation else None
        )
        if query.kind or query.q:
            choice = Choice(line, correlation, query.kind, as_sought(query.q) if query.q else None)
            chosen = (query.window, choice)
            found = await gather(
                request, self.table, self.chosen_here, chosen, homes, SEARCH_SECONDS
            )
        else:  # Release 0.1.0 knows only this question.
            asked = (query.window, line, correlation)
            found = await gather(request, self.table, self.entries_here, asked, homes)
        page, showing = page_of(self.table, found, query.window), Showing()
        for entry in page.items:
            await showing.if_framed(self._origins, entry)
        return page

    async def entries_here(
        self, partitions: list[int], asked: tuple[Window, str, str | None]
    ) -> Rows[Entry]:
        return await self.chosen_here(partitions, (asked[0], Choice(*asked[1:])))

    async def chosen_here(self, partitions: list[int], asked: tuple[Window, Choice]) -> Rows[Entry]:
        causes = self.table.refusals.last_causes
        return await view.entries(self.table.stores, partitions, *asked, causes)

    async def show_entry(self, request: web.Request, _: Asked) -> Entry:
        """All of one message that is parked or waits."""
        line, id = await self.line_in(request), request.match_info["id"]
        if re.fullmatch(_ID, id):
            asked = (line, bytes.fromhex(id))
            home = [partition_of(asked[1], self._partitions)]
            found = await self._peers.gather(request, self.table, self.entry_here, asked, home)
            if found.missing:
                raise Problem(503, str(wholeness(self.table, found.missing)[2]))
            if entry := found.parts[0]:
                await Showing().if_framed(self._origins, entry)
                return entry
        raise Problem(404, f"This message is not on the line {line}, or no longer.")

    async def entry_here(self, partitions: list[int], asked: tuple[str, bytes]) -> Entry | None:
        stores, causes = self.table.stores, self.table.refusals.last_causes
        return await view.whole_entry(stores, partitions[0], *asked, causes) if partitions else None

    async def parked_here(self, partitions: list[int], asked: tuple[str, str | None]) -> int:
        line, correlation = asked
        if correlation:
            return await view.count(self.table.stores, partitions, line, correlation)
        return (await self.sizes_here(partitions, None)).get(line, LineSize()).parked
