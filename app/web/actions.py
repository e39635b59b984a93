"""An action that takes long goes on by itself, and whoever asked for it learns how it ended."""

import asyncio
import logging
import secrets
from functools import partial
from typing import NamedTuple

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.core import clock
from metroline.kafka.producer import NotWritten
from metroline.operations import acting
from metroline.operations.errors import InDoubt
from metroline.web.access import VISITOR, asker_of
from metroline.web.problems import HttpProblem, as_problems

log = logging.getLogger(__name__)

ANSWER_SECONDS = 3.0
MOST_UNDER_WAY = 100
MOST_ENDED = 1000
#: At a stop, for those who wait to ask once more. The console asks every second.
FAREWELL_SECONDS = 2.0
_ADVICE = "Look at what it was to change before you try again."


class Ending(NamedTuple):
    status: int
    media_type: str
    body: bytes


ENDING = Question[str, Ending | None]("actions.ending")


def _in_doubt(request: web.Request, text: str) -> HttpProblem:
    """The audit log gets only what is confirmed, so nothing else would say who has done it."""
    log.error("%s has asked for %s. %s", request[VISITOR].name, request.path, text)
    return HttpProblem(503, text)


async def _carry_out(handler: Handler, request: web.Request) -> web.StreamResponse:
    try:
        try:
            return await handler(request)
        except NotWritten as refusal:
            raise acting.not_written(refusal, refusal.may_be_written) from None
    except InDoubt as doubt:
        raise _in_doubt(request, str(doubt)) from None


async def _see_through(handler: Handler, request: web.Request) -> web.StreamResponse:
    try:
        return await as_problems(request, partial(_carry_out, handler))
    except asyncio.CancelledError:
        text = f"The worker has stopped before this ended, and it may have been done. {_ADVICE}"
        return _in_doubt(request, text).response()


class Actions:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._under_way: set[asyncio.Task[web.StreamResponse]] = set()
        #: Those that were answered with 202, oldest first.
        self._followed: dict[str, asyncio.Task[web.StreamResponse]] = {}
        #: Those whose ending nobody has got yet.
        self._untold: set[str] = set()
        self._is_closed = False
        peers.answer(ENDING, self._local_ending)

    @web.middleware
    async def follow(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not (request.path.startswith("/api/") and asker_of(request).waits):
            return await _carry_out(handler, request)
        if self._is_closed:
            raise HttpProblem(503, "Nothing was changed: this worker is stopping.")
        if len(self._under_way) >= MOST_UNDER_WAY:
            raise HttpProblem(503, f"Nothing was changed: {MOST_UNDER_WAY} actions are under way.")
        self._under_way.add(task := asyncio.create_task(_see_through(handler, request)))
        task.add_done_callback(self._under_way.discard)
        while not (await asyncio.wait([task], timeout=ANSWER_SECONDS))[0]:
            if request.content.at_eof():  # Its body cannot be read after the answer.
                for old in [id for id, one in self._followed.items() if one.done()][:-MOST_ENDED]:
                    del self._followed[old]
                    self._untold.discard(old)
                self._followed[id := secrets.token_hex(16)] = task
                self._untold.add(id)
                return _response(_under_way(id))
        return task.result()

    async def serve(self, request: web.Request) -> web.Response:
        asker, id = asker_of(request), request.match_info["id"]
        if ending := await self._local_ending(asker, id):
            return _response(ending)
        answers, silent = await self._peers.ask_all(asker, ENDING, id, until=bool)
        if ending := next(filter(None, answers.values()), _under_way(id) if silent else None):
            return _response(ending)
        raise HttpProblem(404, f"How this ended is not known, as its worker has stopped. {_ADVICE}")

    async def _local_ending(self, _: Asker, id: str) -> Ending | None:
        if not (task := self._followed.get(id)):
            return None
        if not task.done():
            return _under_way(id)
        self._untold.discard(id)
        response = task.result()
        assert isinstance(response, web.Response) and isinstance(response.body, bytes)
        return Ending(response.status, response.content_type, response.body)

    async def close(self) -> None:
        """No other worker takes an action over, so whoever waits for one is told."""
        self._is_closed = True
        for task in self._under_way:
            task.cancel()
        deadline = clock.monotonic() + FAREWELL_SECONDS
        while (self._under_way or self._untold) and clock.monotonic() < deadline:
            await asyncio.sleep(0.05)


def _under_way(id: str) -> Ending:
    return Ending(202, "application/json", msgspec.json.encode({"action": id}))


def _response(ending: Ending) -> web.Response:
    """The header tells the action's own failure from a failure to ask about it."""
    status, kind, body = ending
    headers = {"Metroline-Action": "under-way" if status == 202 else "ended"}
    return web.Response(status=status, content_type=kind, body=body, headers=headers)
