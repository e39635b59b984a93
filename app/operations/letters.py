"""Finding dead letters."""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated

import msgspec
from aiohttp import web

from metroline.agents.dead_letters import DeadLetters
from metroline.cluster.questions import Gathered
from metroline.flow.decoding import Decoder
from metroline.operations.decoding import Showing, Texts
from metroline.operations.paging import Asked, Page, Paged, Words, page_of, wholeness
from metroline.tables.browse import Rows, Shown, Window, as_time
from metroline.tables.dead_letters import counts as letter_counts
from metroline.tables.dead_letters import resolution, view
from metroline.tables.dead_letters.commands import Source, parse_id, partition_of
from metroline.tables.dead_letters.keys import Cause, State
from metroline.tables.dead_letters.view import Letter, Search
from metroline.tables.matching import as_sought
from metroline.web.peers import PATIENCE_SECONDS, Peers
from metroline.web.problems import Problem
from metroline.web.routes import Route

SEARCH_SECONDS = 30.0
Time = Annotated[str | int, msgspec.Meta(description="ISO 8601, or milliseconds since 1970.")]
CauseId = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]


class Filter(Asked):
    """`q` is text in the key, value, headers, message id or a note, and `error` in the error.

    With `no-flow`, only the letters that no flow has.
    """

    consumer: Words | None = None
    state: State = "open"
    cause: CauseId | None = None
    error: Words | None = None
    q: Words | None = None
    since: Time | None = None
    until: Time | None = None
    no_flow: bool = False

    def search(self) -> Search:
        return Search(
            self.state,
            self.consumer,
            bytes.fromhex(self.cause) if self.cause else None,
            as_sought(self.error) if self.error else None,
            as_sought(self.q) if self.q else None,
            _millis("since", self.since, 0),
            _millis("until", self.until, 2**47),
            no_flow=self.no_flow,
        )


class LettersQuery(Paged):
    consumer: Words | None = None
    state: State = "open"
    cause: CauseId | None = None
    error: Words | None = None
    q: Words | None = None
    since: Time | None = None
    until: Time | None = None
    no_flow: bool = False

    @property
    def filter(self) -> Filter:
        return Filter(*(getattr(self, name) for name in Filter.__struct_fields__))


class CausesQuery(Paged):
    consumer: Words | None = None


class OpenCause(Shown):
    """Its id is for the filter `cause`."""

    id: str
    consumer: str
    type: str
    cause: str
    count: int
    last_failed_at: datetime


def _millis(field: str, time: str | int | None, default: int) -> int:
    try:
        if isinstance(time, str) and not time.isdigit():
            moment = datetime.fromisoformat(time)
            time = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
        elif time is not None and 0 < int(time) < 10**11:  # A date in digits, or seconds.
            raise ValueError(time)
        return default if time is None else min(max(int(time), 0), 2**47)
    except (ValueError, OverflowError):
        examples = "such as 2026-03-01T14:00:00Z, or milliseconds since 1970"
        raise Problem(400, f"{field}: Expected a time {examples}.") from None


class LettersApi:
    def __init__(self, letters: DeadLetters, peers: Peers, decoders: Mapping[str, Decoder]) -> None:
        self._decoders = decoders
        self._table = letters.table
        self._partitions = letters.partitions
        self._owners = letters.owners
        self._peers = peers
        questions = (self.letters_here, self.letter_here, self.successors_here, self.known_here)
        for question in (*questions, self.causes_here, self.counts_here):
            peers.offer_for(self._table, question)
        self.routes = [
            Route("GET", "/api/dead-letters", self.list_letters),
            Route("GET", "/api/dead-letters/causes", self.list_causes),
            Route("GET", "/api/dead-letters/{id}", self.show_letter),
        ]

    async def list_letters(self, request: web.Request, query: LettersQuery) -> Page[Letter]:
        """Dead letters, newest first."""
        asked = (query.window, query.filter.search())
        patience = {"seconds": SEARCH_SECONDS} if query.filter != Filter() else {}
        found = await self._peers.gather(
            request, self._table, self.letters_here, asked, None, **patience
        )
        page, showing = page_of(self._table, found, query.window), Showing()
        for letter in page.items:
            await showing.of_flow(self._decoders.get(letter.consumer), letter)
        return page

    async def letters_here(
        self, partitions: list[int], asked: tuple[Window, Search]
    ) -> Rows[Letter]:
        texts = Texts(self._decoders)
        while True:
            rows = await view.letters(
                self._table.stores, partitions, self._owners, *asked, texts.of
            )
            if not await texts.learned_more():
                return rows

    async def show_letter(self, request: web.Request, _: Asked) -> Letter:
        """One dead letter, with its stack trace and its history."""
        if letter := parse_id(request.match_info["id"]):
            home = [partition_of(letter, self._partitions)]
            found = await self._peers.gather(request, self._table, self.letter_here, letter, home)
            if found.missing:
                raise Problem(503, str(wholeness(self._table, found.missing)[2]))
            if shown := found.parts[0]:
                showing, decoder = Showing(), self._decoders.get(shown.consumer)
                await showing.of_flow(decoder, shown)
                if shown.mended:
                    await showing.of_flow(decoder, shown.mended)
                if shown.state == "replayed" and not shown.failed_again:
                    shown.failed_again = await self._failed_elsewhere(request, letter, home)
                return shown
        raise Problem(404, "There is no such dead letter. Resolved ones are kept for 30 days.")

    async def letter_here(self, partitions: list[int], letter: bytes) -> Letter | None:
        stores = self._table.stores
        return (
            view.whole_letter(stores[partitions[0]], self._owners, letter) if partitions else None
        )

    async def _failed_elsewhere(
        self, request: web.Request, letter: bytes, home: list[int]
    ) -> str | None:
        gather, table = self._peers.gather, self._table
        parts, _ = await gather(request, table, self.successors_here, letter, home)
        ids = list(chain(*parts))
        homes = {partition_of(id, self._partitions) for id in ids}
        parts, _ = await gather(request, table, self.known_here, ids, homes)
        return next((id.hex() for id in chain(*parts)), None)

    async def successors_here(self, partitions: list[int], letter: bytes) -> list[bytes]:
        stores = self._table.stores
        return (
            resolution.successors(stores[partitions[0]], self._owners, letter) if partitions else []
        )

    async def known_here(self, partitions: list[int], ids: list[bytes]) -> list[bytes]:
        stores = [self._table.stores[number] for number in partitions]
        return [id for id in ids if any(view.summary_of(store, id) for store in stores)]

    async def list_causes(self, request: web.Request, query: CausesQuery) -> Page[OpenCause]:
        """The open dead letters, counted by consumer and cause. The most frequent come first."""
        causes, missing = await self.causes(request)
        wanted = [cause for cause in causes if query.consumer in (None, cause.consumer)]
        return Page(*wholeness(self._table, missing), *query.slice(wanted))

    async def causes(
        self, request: web.Request, partitions: list[int] | None = None
    ) -> Gathered[OpenCause]:
        gather = self._peers.gather
        parts, missing = await gather(request, self._table, self.causes_here, None, partitions)
        found: dict[str, Cause] = {}
        for part in parts:
            for name, cause in part.items():
                letter_counts.add_cause(found, name, cause)
        causes = [
            OpenCause(name, c.consumer, c.type, c.text, c.count, as_time(c.last_failed_at))
            for name, c in found.items()
        ]
        return Gathered(sorted(causes, key=lambda cause: (-cause.count, cause.id)), missing)

    async def causes_here(self, partitions: list[int], _: None) -> dict[str, Cause]:
        return await letter_counts.causes(self._table.stores, partitions, self._owners)

    async def counts(self, request: web.Request) -> tuple[Counter[str], list[str], list[int]]:
        """The open letters by flow, what to say of those with none, and the missing partitions."""
        deadline = time.monotonic() + PATIENCE_SECONDS / 2
        parts, missing = await self._peers.gather(request, self._table, self.counts_here, None)
        sources: Counter[Source] = Counter()
        for part in parts:
            sources.update(dict(part))
        counts = letter_counts.by_flow(sources, self._owners)
        # A worker of release 0.1.0 has only its causes. One that is silent is not asked twice.
        if missing and time.monotonic() < deadline:
            causes, missing = await self.causes(request, missing)
            for cause in causes:
                counts[cause.consumer if cause.consumer in self._owners.flows else ""] += (
                    cause.count
                )
        return counts, letter_counts.strays(sources, self._owners), missing

    async def counts_here(self, partitions: list[int], _: None) -> list[tuple[Source, int]]:
        return list((await letter_counts.open_counts(self._table.stores, partitions)).items())
