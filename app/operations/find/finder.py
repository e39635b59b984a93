"""Where the messages of a key or a correlation are, on all workers."""

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

import msgspec
from pydantic import TypeAdapter

from metroline.agents.dead_letters import DeadLetters
from metroline.agents.table import Table
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker
from metroline.config.values import MILLISECOND, Duration
from metroline.core import clock
from metroline.core.name_patterns import matches
from metroline.operations.errors import Busy, InvalidInput
from metroline.operations.find.items import Found
from metroline.operations.find.questions import LocalSearch
from metroline.operations.find.search import KeySearch
from metroline.operations.flows.lookup import FlowAgents
from metroline.operations.paging import (
    Asked,
)

#: How many searches one worker runs at a time.
MOST_AT_ONCE = 2


class FindQuery(Asked):
    """`since` is a duration such as 90m, or a time in ISO 8601."""

    key: Annotated[str, msgspec.Meta(max_length=4096)]
    since: Annotated[str, msgspec.Meta(max_length=100)] = "24h"

    def since_millis(self) -> int:
        text, now = self.since.strip(), clock.time_ns() // 1_000_000
        try:
            if text[-1:].isalpha() and "-" not in text:
                span: timedelta = TypeAdapter(Duration).validate_python(text)
                return max(now - span // MILLISECOND, 0)
            moment = datetime.fromisoformat(text.upper())
            millis = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
        except (ValueError, OverflowError):
            forms = "a duration such as 90m, 24h or 7d, or a time such as 2026-03-01T14:00:00Z"
            raise InvalidInput(f"since: It must be {forms}.") from None
        if millis > now:
            raise InvalidInput("since: It is in the future. A time with no zone is in UTC.")
        return max(millis, 0)


class MessageFinder:
    def __init__(
        self,
        flows: FlowAgents,
        letters: DeadLetters,
        metro: Table | None,
        runs: Table,
        peers: Peers,
    ) -> None:
        self._new_search = partial(KeySearch, letters.table, metro, runs, peers)
        self._flows = flows
        LocalSearch(flows, letters, metro, runs, peers)  # It registers its answers with `peers`.
        self._running = 0

    async def find(self, asker: Asker, query: FindQuery) -> Found:
        """Where the messages of a key or a correlation are, across all flows and Metro."""
        if not query.key.strip():
            raise InvalidInput("key: It is empty. Give a record's key, or a correlation.")
        since = query.since_millis()
        if self._running >= MOST_AT_ONCE:
            text = f"This worker runs {MOST_AT_ONCE} searches already. Try again in a few seconds."
            raise Busy(text)
        flows = {name: one for name, one in self._flows.items() if matches(asker.flows, name)}
        self._running += 1
        try:
            return await self._new_search(flows).run(asker, query.key, since)
        finally:
            self._running -= 1
