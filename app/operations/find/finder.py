"""Where the messages of a key or a correlation are, on all workers."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
from aiohttp import web
from pydantic import TypeAdapter

from metroline.config.values import MILLISECOND, Duration
from metroline.core import clock
from metroline.operations.find.items import Found
from metroline.operations.find.questions import Questions
from metroline.operations.paging import Asked
from metroline.runtime import Agents
from metroline.operations.find.search import Search
from metroline.web.peers import Peers
from metroline.web.problems import Problem
from metroline.web.routes import Route

#: On one worker.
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
            raise Problem(400, f"since: It must be {forms}.") from None
        if millis > now:
            raise Problem(400, "since: It is in the future. A time with no zone is in UTC.")
        return max(millis, 0)


class FindingApi:
    def __init__(self, agents: Agents, peers: Peers) -> None:
        self._agents = agents
        self._peers = peers
        self._running = 0
        self._questions = questions = Questions(agents)
        peers.offer(questions.holding_of_key)
        peers.offer_for(agents.letters.table, questions.letters_of_key)
        peers.offer_for(agents.letters.table, questions.letters_of_messages)
        if agents.metro:
            peers.offer_for(agents.metro.table, questions.parked_of_key)
        self.routes = [Route("GET", "/api/find", self.find)]

    async def find(self, request: web.Request, query: FindQuery) -> Found:
        """Where the messages of a key or a correlation are, across all flows and Metro."""
        if not query.key.strip():
            raise Problem(400, "key: It is empty. Give a record's key, or a correlation.")
        since = query.since_millis()
        if self._running >= MOST_AT_ONCE:
            text = f"This worker runs {MOST_AT_ONCE} searches already. Try again in a few seconds."
            raise Problem(429, text, {"Retry-After": "5"})
        self._running += 1
        try:
            search = Search(self._agents, self._peers, self._questions, request)
            return await search.run(query.key, since)
        finally:
            self._running -= 1
