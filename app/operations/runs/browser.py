"""Finding and counting runs."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated

import msgspec

from metroline.agents.table import Table
from metroline.cluster.peers import TIMEOUT_SECONDS, Peers
from metroline.cluster.questions import Asker, Question
from metroline.flow.flow import Flow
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
from metroline.operations.runs.variables import variables_of
from metroline.tables.browse import Rows, Shown, Window
from metroline.tables.runs import search, view
from metroline.tables.runs.commands import partition_of
from metroline.tables.runs.records import State
from metroline.tables.runs.search import Place, Search
from metroline.tables.runs.view import ShownRun, WholeRun

NO_SUCH_RUN = "There is no such run. One that has ended is kept for its flow's `history`."
Key = Annotated[str, msgspec.Meta(min_length=1)]


class RunsQuery(Paged):
    """`key` is a whole business key, or a record's key."""

    flow: Words | None = None
    key: Key | None = None
    state: State | None = None
    step: Words | None = None


class CountsQuery(Paged):
    flow: Words | None = None


class RunCount(Shown):
    """Runs that are running, undoing or have ended are not counted by their step."""

    flow: str
    state: str
    step: str | None
    count: int


LIST = Question[tuple[Window, Search], Rows[ShownRun]]("runs.list")
ONE = Question[bytes, WholeRun | None]("runs.one")
COUNTS = Question[None, list[tuple[Place, int]]]("runs.counts")


def parse_id(text: str) -> bytes | None:
    text = text.strip()
    return bytes.fromhex(text) if re.fullmatch("[0-9a-fA-F]{32}", text) else None


class RunBrowser:
    def __init__(self, table: Table, consumers: Mapping[str, Flow], peers: Peers) -> None:
        self._table = table
        self._peers = peers
        self._consumers = consumers
        peers.answer_for(table, LIST, self._local_list)
        peers.answer_for(table, ONE, self._local_one)
        peers.answer_for(table, COUNTS, self._local_counts)

    def _keeps_values(self, name: str) -> bool:
        flow = self._consumers.get(name)
        return flow is not None and flow.config.all_consumers[name].history.values

    @property
    def table(self) -> Table:
        if not self._table.is_in_use:
            raise NotFound("There are no runs, as no flow has `durable: true`.")
        return self._table

    async def list_runs(self, asker: Asker, query: RunsQuery) -> Page[ShownRun]:
        """The runs of durable flows, newest first."""
        if not self._table.is_in_use:
            return Page(True, [], None, [], None)
        asked = (
            query.window,
            Search(query.flow, query.key, query.state, query.step, flows=asker.flows),
        )
        seconds = SEARCH_SECONDS if query.step else TIMEOUT_SECONDS
        found = await self._peers.gather(self._table, LIST, asked, seconds=seconds)
        return page_of(self._table, found, query.window)

    async def _local_list(
        self, partitions: list[int], asked: tuple[Window, Search]
    ) -> Rows[ShownRun]:
        return await view.runs(self.table.stores, partitions, *asked)

    async def show_run(self, _: Asker, id: str, query: OneMessage) -> WholeRun:
        """One run, with the times, attempts and errors of its steps."""
        table = self.table
        if run := parse_id(id):
            found = await self._peers.gather(table, ONE, run, [partition_of(run, table.partitions)])
            if whole := from_owner(table, found):
                return whole
        raise NotFound(NO_SUCH_RUN)

    async def _local_one(self, partitions: list[int], id: bytes) -> WholeRun | None:
        store = self.table.stores[partitions[0]]
        if (whole := view.whole_run(store, id)) and self._keeps_values(whole.flow):
            whole.vars = variables_of(search.journal_of(store, id))
        return whole

    async def list_counts(self, _: Asker, query: CountsQuery) -> Page[RunCount]:
        """How many runs there are, by flow, state and step."""
        if not self._table.is_in_use:
            return Page(True, [], None, [], None)
        counts, missing = await self.counts()
        items = [
            RunCount(flow, state, step or None, count)
            for (flow, state, step), count in sorted(counts.items())
            if query.flow in (None, flow)
        ]
        return Page(*wholeness(self._table, missing), *query.slice(items))

    async def counts(self) -> tuple[Counter[Place], list[int]]:
        """With the partitions that are missing from them."""
        if not self._table.is_in_use:
            return Counter(), []
        parts, missing = await self._peers.gather(self._table, COUNTS, None)
        return sum((Counter(dict(part)) for part in parts), Counter[Place]()), missing

    async def _local_counts(self, partitions: list[int], _: None) -> list[tuple[Place, int]]:
        return list(search.counts(self.table.stores[number] for number in partitions).items())

    def local_counts(self) -> Counter[Place] | None:
        """Of this worker's partitions. None if no flow is durable."""
        return search.counts(self._table.stores.values()) if self._table.is_in_use else None
