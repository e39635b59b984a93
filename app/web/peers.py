"""Asking the other workers, so that any one of them can answer for all."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar, get_type_hints

import msgspec
from aiohttp import web
from yarl import URL

from metroline.agents.table import Table
from metroline.cluster.questions import Gathered
from metroline.core import logs
from metroline.core.errors import Failure
from metroline.http import Http, Request
from metroline.kafka.records import HeldUp
from metroline.runtime import Agents
from metroline.tables.browse import PartitionMoved
from metroline.web.access import PROXY_USER, vouch_for
from metroline.web.problems import Problem
from metroline.web.routes import read_body

A = TypeVar("A")
R = TypeVar("R")
#: What a worker answers about itself. The annotations of its last argument and its result count.
Question = Callable[[web.Request, A], Awaitable[R]]
#: Likewise, about those of a table's partitions that are ready there.
TableQuestion = Callable[[list[int], A], Awaitable[R]]

PATIENCE_SECONDS = 5.0
MOST_REPLY_BYTES = 128 << 20
_MSGPACK = "application/msgpack"
_rarely = logs.Rarely(logging.getLogger(__name__))


class _Offer(NamedTuple):
    answer: Question[Any, Any]
    asked: Any
    answered: Any


class Peers:
    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._http = Http(MOST_REPLY_BYTES)
        self._offers: dict[str, _Offer] = {}
        self.close = self._http.close

    def offer(self, question: Question[Any, Any]) -> None:
        *_, asked, answered = get_type_hints(question).values()
        self._offers[question.__name__] = _Offer(question, asked, answered)

    def offer_for(self, table: Table, question: TableQuestion[Any, Any]) -> None:
        async def answer(_: web.Request, asked: tuple[list[int], Any]) -> Any:
            ready = [number for number in asked[0] if number in table.stores]
            try:
                return ready, await question(ready, asked[1])
            except (PartitionMoved, HeldUp):
                return [], await question([], asked[1])

        *_, asked, answered = get_type_hints(question).values()
        types = (tuple[list[int], asked], tuple[list[int], answered])  # type: ignore[valid-type]
        self._offers[question.__name__] = _Offer(answer, *types)

    async def serve(self, request: web.Request) -> web.Response:
        if not (offer := self._offers.get(request.match_info["question"])):
            raise web.HTTPNotFound
        try:
            asked = msgspec.msgpack.decode(await read_body(request, _MSGPACK), type=offer.asked)
        except msgspec.DecodeError as error:
            raise Problem(400, str(error)) from None
        body = msgspec.msgpack.encode(await offer.answer(request, asked))
        return web.Response(body=body, content_type=_MSGPACK)

    async def ask_all(
        self,
        request: web.Request,
        question: Question[A, R],
        asked: A,
        seconds: float = PATIENCE_SECONDS,
        until: Callable[[R], bool] | None = None,
    ) -> tuple[dict[str, R], list[str]]:
        """The answers by address, and the addresses that gave none.

        After an answer for which `until` holds, no other worker is waited for.
        """
        questions = dict.fromkeys(
            (one.partition("#")[0] for one in self._agents.addresses()), asked
        )
        answers = await self._ask(request, question.__name__, questions, seconds, until)
        return answers, sorted(questions.keys() - answers.keys())

    async def gather(
        self,
        request: web.Request,
        table: Table,
        question: TableQuestion[A, R],
        asked: A,
        partitions: Collection[int] | None = None,
        seconds: float = PATIENCE_SECONDS,
    ) -> Gathered[R]:
        wanted = set(range(table.partitions) if partitions is None else partitions)
        shares = defaultdict(list)
        for number, url in table.owners().items():
            if number in wanted:
                shares[url.partition("#")[0]].append(number)
        questions = {url: (numbers, asked) for url, numbers in shares.items()}
        answers = (await self._ask(request, question.__name__, questions, seconds)).values()
        missing = wanted.difference(*(ready for ready, _ in answers))
        return Gathered([part for _, part in answers], sorted(missing))

    async def _ask(
        self,
        request: web.Request,
        name: str,
        questions: Mapping[str, Any],
        seconds: float,
        until: Callable[[Any], bool] | None = None,
    ) -> dict[str, Any]:
        answers = {}

        async def ask(url: str) -> None:
            try:
                if url != self._agents.url:
                    answers[url] = await self._call(request, url, name, questions[url], seconds)
                    return
                async with asyncio.timeout(seconds):
                    answers[url] = await self._offers[name].answer(request, questions[url])
            except (Failure, TimeoutError, msgspec.DecodeError, ValueError) as error:
                why = str(error) or "it took too long"
                _rarely.error(f"The worker at {url} gives no answer: {why}")

        tasks = [asyncio.create_task(ask(url)) for url in questions]
        try:
            for ending in asyncio.as_completed(tasks):
                await ending
                if until and any(map(until, answers.values())):
                    break
        finally:
            for task in tasks:
                task.cancel()
        return answers

    async def _call(
        self, request: web.Request, url: str, name: str, asked: Any, seconds: float
    ) -> Any:
        """As the user who is asking this worker."""
        names = [
            name for name in ("Authorization", "Prefer", PROXY_USER) if name in request.headers
        ]
        headers = {name: request.headers[name] for name in names} | {"Content-Type": _MSGPACK}
        tls = self._agents.config.web.tls
        address, body = URL(f"{url}/internal/{name}"), msgspec.msgpack.encode(asked)
        headers |= await vouch_for(request)
        reply = await self._http.call(
            Request("POST", address, headers, body, seconds, tls.client if tls else None)
        )
        if reply.status != 200:
            raise Failure(f"it says {reply.status}")
        return msgspec.msgpack.decode(reply.body, type=self._offers[name].answered)
