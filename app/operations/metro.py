"""Looking into Metro."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Annotated, Literal

import msgspec

from metroline.agents.table import Table
from metroline.cluster.peers import TIMEOUT_SECONDS, Peers
from metroline.cluster.questions import Asker, Question
from metroline.config.model import Config
from metroline.connectors.registry.registry import Registry
from metroline.core import clock
from metroline.flow.flow import Flow
from metroline.flow.step import Target
from metroline.formats.masks.masker import Mask
from metroline.operations.access.masks import Masks
from metroline.operations.access.messages import hide_in, masker_for, searchable
from metroline.operations.decoding import Origin, Showing
from metroline.operations.errors import NotFound
from metroline.operations.letters import SEARCH_SECONDS
from metroline.operations.paging import (
    OneMessage,
    Page,
    Paged,
    Words,
    from_owner,
    page_of,
    wholeness,
)
from metroline.tables.browse import Rows, Shown, Window
from metroline.tables.matching import as_sought
from metroline.tables.metro import view
from metroline.tables.metro.commands import partition_of, slot_of
from metroline.tables.metro.view import Choice, Entry, LineSize
from metroline.tables.topics import METRO, TableTopics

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


SIZES = Question[None, dict[str, LineSize]]("metro.sizes")
ENTRIES = Question[tuple[Window, Choice], Rows[Entry]]("metro.entries")
ENTRY = Question[tuple[str, bytes], Entry | None]("metro.entry")


def origins_of(
    config: Config, flows: Iterable[Flow], registries: Mapping[str, Registry]
) -> list[Origin]:
    """An entry does not say where it came from, so it may be from any flow that uses Metro."""
    commands = Target(config.tables_broker, TableTopics.of(config, METRO).commands.name)
    origins = [
        (registry.about(f"{settings.topic}-key"), registry.about(f"{settings.topic}-value"))
        for settings in (flow.settings for flow in flows if commands in flow.targets)
        if (registry := registries.get(config.broker_of(settings)))
    ]
    if not origins and (registry := registries.get(config.tables_broker)):
        return [(registry, registry)]
    return origins


class MetroBrowser:
    def __init__(
        self,
        table: Table | None,
        lines: Collection[str],
        origins: list[Origin],
        masks: Masks,
        peers: Peers,
    ) -> None:
        """There is no table if no line is declared."""
        self._table = table
        self._declared = lines
        self._origins, self._masks = origins, masks
        self._peers = peers
        if table:
            peers.answer_for(table, SIZES, self._local_sizes)
            peers.answer_for(table, ENTRIES, self._local_entries)
            peers.answer_for(table, ENTRY, self._local_entry)

    @property
    def table(self) -> Table:
        if not self._table:
            raise NotFound("No line is declared under metro.lines.")
        return self._table

    async def list_lines(self, _: Asker, query: Paged) -> Page[MetroLine]:
        """Metro's lines, with their sizes."""
        if not self._table:
            return Page(True, [], None, [], None)
        sizes, missing = await self._sizes()
        lines = [
            MetroLine(
                name,
                size.parked,
                size.bytes,
                size.oldest and round(max(clock.time() - size.oldest / 1000, 0), 3),
                size.waiting,
                size.stuck,
                name in self._declared,
            )
            for name, size in sorted(sizes.items())
        ]
        return Page(*wholeness(self.table, missing), *query.slice(lines))

    async def _sizes(self) -> tuple[dict[str, LineSize], list[int]]:
        parts, missing = await self._peers.gather(self.table, SIZES, None)
        sizes = dict.fromkeys(self._declared, LineSize())
        for part in parts:
            sizes |= {name: sizes.get(name, LineSize()) + size for name, size in part.items()}
        return sizes, missing

    def local_lines(self) -> dict[str, LineSize] | None:
        """What this worker's partitions hold. None if there is no Metro."""
        if not self._table:
            return None
        sizes = view.sizes(list(self._table.stores.values()))
        return dict.fromkeys(self._declared, LineSize()) | sizes

    async def _local_sizes(self, partitions: list[int], _: None) -> dict[str, LineSize]:
        return view.sizes([self.table.stores[number] for number in partitions])

    async def check_line(self, line: str) -> None:
        """One that is no longer declared can still hold messages."""
        if line not in self._declared and line not in (await self._sizes())[0]:
            raise NotFound(f"There is no line {line}.")

    async def list_entries(self, _: Asker, line: str, query: EntriesQuery) -> Page[Entry]:
        """A line's parked messages and waiting gets, oldest first."""
        await self.check_line(line)
        table, correlation = self.table, query.correlation
        homes = (
            [partition_of(slot_of(line, correlation), table.partitions)] if correlation else None
        )
        choice = Choice(line, correlation, query.kind, as_sought(query.q) if query.q else None)
        seconds = SEARCH_SECONDS if query.kind or query.q else TIMEOUT_SECONDS
        found = await self._peers.gather(table, ENTRIES, (query.window, choice), homes, seconds)
        page, showing = page_of(table, found, query.window), Showing()
        for entry in page.items:
            await showing.if_framed(self._origins, entry)
        return page

    async def _local_entries(
        self, partitions: list[int], asked: tuple[Window, Choice]
    ) -> Rows[Entry]:
        causes = self.table.refusals.last_causes
        masked = partial(_masked, mask) if (mask := self._masks.of_line(asked[1].line)) else None
        return await view.entries(self.table.stores, partitions, *asked, causes, masked)

    async def show_entry(self, _: Asker, line: str, id: str, query: OneMessage) -> Entry:
        """All of one message that is parked or waits."""
        await self.check_line(line)
        if re.fullmatch(_ID, id):
            asked = (line, bytes.fromhex(id))
            home = [partition_of(asked[1], self.table.partitions)]
            found = await self._peers.gather(self.table, ENTRY, asked, home)
            if entry := from_owner(self.table, found):
                await Showing().if_framed(self._origins, entry)
                return entry
        raise NotFound(f"This message is not on the line {line}, or no longer.")

    async def _local_entry(self, partitions: list[int], asked: tuple[str, bytes]) -> Entry | None:
        causes = self.table.refusals.last_causes
        return await view.whole_entry(self.table.stores, partitions[0], *asked, causes)


def _masked(mask: Mask, entry: Entry) -> list[bytes]:
    hide_in(masker := masker_for(mask, entry), entry)
    return [*searchable(entry), masker.text(entry.correlation or "").encode()]
