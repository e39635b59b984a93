"""Finding dead letters."""

from collections import Counter
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated

import msgspec

from metroline.agents.dead_letters import DeadLetters
from metroline.cluster.peers import TIMEOUT_SECONDS, Peers
from metroline.cluster.questions import Asker, Question
from metroline.flow.decoding import Decoder
from metroline.flow.flow import Flow
from metroline.operations.decoding import Showing
from metroline.operations.errors import InvalidInput, NotFound
from metroline.operations.letter_search import SearchTexts
from metroline.operations.paging import (
    Asked,
    OneMessage,
    Page,
    Paged,
    Words,
    from_owner,
    page_of,
    wholeness,
)
from metroline.operations.replay_preview import standing_of
from metroline.tables.browse import Rows, Shown, Window, as_time
from metroline.tables.dead_letters import counts as letter_counts
from metroline.tables.dead_letters import resolution, view
from metroline.tables.dead_letters.commands import Source, parse_id, partition_of
from metroline.tables.dead_letters.keys import CountedCause, State
from metroline.tables.dead_letters.resolution import summary_of
from metroline.tables.dead_letters.view import Letter, Search
from metroline.tables.matching import as_sought

SEARCH_SECONDS = 30.0
NO_SUCH_LETTER = "There is no such dead letter. Resolved ones are kept for 30 days."
Time = Annotated[str | int, msgspec.Meta(description="ISO 8601, or milliseconds since 1970.")]
CauseId = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]


class Filter(Asked):
    """`q` is text in the key, value, headers, error, message id or a note. `error` is in the error.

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

    def search(self, asker: Asker) -> Search:
        return Search(
            self.state,
            self.consumer,
            bytes.fromhex(self.cause) if self.cause else None,
            as_sought(self.error) if self.error else None,
            as_sought(self.q) if self.q else None,
            _millis("since", self.since, 0),
            _millis("until", self.until, 2**47),
            no_flow=self.no_flow,
            flows=asker.flows,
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
    """Its id is for the filter `cause`, and `example` is that of a letter which has had it."""

    id: str
    consumer: str
    type: str
    cause: str
    count: int
    last_failed_at: datetime
    example: str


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
        raise InvalidInput(f"{field}: Expected a time {examples}.") from None


LIST = Question[tuple[Window, Search], Rows[Letter]]("letters.list")
ONE = Question[bytes, Letter | None]("letters.one")
SUCCESSORS = Question[bytes, list[bytes]]("letters.successors")
KNOWN = Question[list[bytes], list[bytes]]("letters.known")
CAUSES = Question[None, dict[str, CountedCause]]("letters.causes")
COUNTS = Question[None, list[tuple[Source, int]]]("letters.counts")


class LetterBrowser:
    def __init__(
        self,
        letters: DeadLetters,
        peers: Peers,
        texts: Callable[[], SearchTexts],
        decoders: Mapping[str, Decoder],
        flows: Mapping[str, Flow],
    ) -> None:
        self._flows, self._texts = flows, texts
        self._decoders = decoders
        self._table = table = letters.table
        self._owners = letters.owners
        self._peers = peers
        peers.answer_for(table, LIST, self._local_list)
        peers.answer_for(table, ONE, self._local_one)
        peers.answer_for(table, SUCCESSORS, self._local_successors)
        peers.answer_for(table, KNOWN, self._local_known)
        peers.answer_for(table, CAUSES, self._local_causes)
        peers.answer_for(table, COUNTS, self._local_counts)

    async def list_letters(self, asker: Asker, query: LettersQuery) -> Page[Letter]:
        """Dead letters, newest first."""
        asked = (query.window, query.filter.search(asker))
        seconds = TIMEOUT_SECONDS if asked[1] == Search() else SEARCH_SECONDS
        found = await self._peers.gather(self._table, LIST, asked, seconds=seconds)
        page, showing = page_of(self._table, found, query.window), Showing()
        for letter in page.items:
            await showing.of_flow(self._decoders.get(letter.consumer), letter)
        return page

    async def _local_list(
        self, partitions: list[int], asked: tuple[Window, Search]
    ) -> Rows[Letter]:
        stores, texts = self._table.stores, self._texts()
        while True:
            rows = await view.letters(stores, partitions, self._owners, *asked, texts)
            if not await texts.learned_more():
                return rows

    async def show_letter(self, _: Asker, id: str, query: OneMessage) -> Letter:
        """One dead letter, with its stack trace and its history."""
        if letter := parse_id(id):
            home = [partition_of(letter, self._table.partitions)]
            found = await self._peers.gather(self._table, ONE, letter, home)
            if shown := from_owner(self._table, found):
                showing, decoder = Showing(), self._decoders.get(shown.consumer)
                await showing.of_flow(decoder, shown)
                if shown.mended:
                    await showing.of_flow(decoder, shown.mended)
                if shown.state == "replayed" and not shown.failed_again:
                    shown.failed_again = await self._failed_elsewhere(letter, home)
                return shown
        raise NotFound(NO_SUCH_LETTER)

    async def _local_one(self, partitions: list[int], letter: bytes) -> Letter | None:
        store = self._table.stores[partitions[0]]
        if shown := view.whole_letter(store, self._owners, letter):
            flow = self._flows.get(shown.consumer)
            shown.steps = standing_of(flow, view.outline_of(store, letter)) if flow else None
        return shown

    async def _failed_elsewhere(self, letter: bytes, home: list[int]) -> str | None:
        parts, _ = await self._peers.gather(self._table, SUCCESSORS, letter, home)
        ids = list(chain(*parts))
        homes = {partition_of(id, self._table.partitions) for id in ids}
        parts, _ = await self._peers.gather(self._table, KNOWN, ids, homes)
        return next((id.hex() for id in chain(*parts)), None)

    async def _local_successors(self, partitions: list[int], letter: bytes) -> list[bytes]:
        return resolution.successors(self._table.stores[partitions[0]], self._owners, letter)

    async def _local_known(self, partitions: list[int], ids: list[bytes]) -> list[bytes]:
        stores = [self._table.stores[number] for number in partitions]
        return [id for id in ids if any(summary_of(store, id) for store in stores)]

    async def list_causes(self, _: Asker, query: CausesQuery) -> Page[OpenCause]:
        """The open dead letters, counted by consumer and cause. The most frequent come first."""
        parts, missing = await self._peers.gather(self._table, CAUSES, None)
        found: dict[str, CountedCause] = {}
        for part in parts:
            for name, cause in part.items():
                letter_counts.add_cause(found, name, cause)
        causes = [
            OpenCause(
                name,
                c.consumer,
                c.type,
                c.text,
                c.count,
                as_time(c.last_failed_at),
                c.example.hex(),
            )
            for name, c in found.items()
            if query.consumer in (None, c.consumer)
        ]
        causes.sort(key=lambda cause: (-cause.count, cause.id))
        return Page(*wholeness(self._table, missing), *query.slice(causes))

    async def _local_causes(self, partitions: list[int], _: None) -> dict[str, CountedCause]:
        return await letter_counts.causes(self._table.stores, partitions, self._owners)

    async def counts(self) -> tuple[Counter[str], list[str], list[int]]:
        """The open letters by flow, what to say of those with none, and the missing partitions."""
        parts, missing = await self._peers.gather(self._table, COUNTS, None)
        sources: Counter[Source] = Counter()
        for part in parts:
            sources.update(dict(part))
        counts = letter_counts.by_flow(sources, self._owners)
        return counts, letter_counts.strays(sources, self._owners), missing

    async def local_counts_by_flow(self) -> Counter[str]:
        """The open letters in this worker's partitions. Raises PartitionMoved."""
        sources = await letter_counts.open_counts(self._table.stores, list(self._table.stores))
        return letter_counts.by_flow(sources, self._owners)

    async def _local_counts(self, partitions: list[int], _: None) -> list[tuple[Source, int]]:
        return list((await letter_counts.open_counts(self._table.stores, partitions)).items())
