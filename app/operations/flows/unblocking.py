"""Skipping or retrying the record that blocks a trigger, or holds a key."""

import logging

from aiohttp import web

from metroline.delivery.skip import NotSkipped, SkipRequest
from metroline.kafka.lane import LaneClosed
from metroline.kafka.producer import NotWritten
from metroline.operations.paging import Asked, Note, Position
from metroline.runtime import Agents
from metroline.tables.browse import Shown
from metroline.web.access import operator
from metroline.web.actions import patience
from metroline.operations.flows.lookup import flow_in
from metroline.web.peers import Peers
from metroline.web.problems import Problem
from metroline.web.routes import Route

log = logging.getLogger(__name__)

#: An attempt that is running has to end first.
RUNNING_SECONDS = 40.0
#: And then the letter has to be written.
KEEP_SECONDS = 45.0
_STILL_RUNNING = "Its attempt is still running, or waits for a service, so it stays."


class Unblock(Asked):
    partition: Position
    offset: Position
    note: Note = ""


class Retry(Asked):
    """One record by its place, or `all` that wait."""

    partition: Position | None = None
    offset: Position | None = None
    all: bool = False
    note: Note = ""

    def __post_init__(self) -> None:
        if (self.partition, self.offset).count(None) != (2 if self.all else 0):
            raise ValueError("Expected either `partition` and `offset`, or `all`")


class Unblocked(Shown):
    """With `all`, the id is empty."""

    message_id: str


class UnblockingApi:
    def __init__(self, agents: Agents, peers: Peers) -> None:
        self._agents = agents
        self._peers = peers
        peers.offer(self.unblock_here)
        peers.offer(self.hurry_here)
        self.routes = [
            Route("POST", "/api/flows/{name}/skip", self.skip),
            Route("POST", "/api/flows/{name}/retry", self.retry),
        ]

    async def skip(self, request: web.Request, body: Unblock) -> Unblocked:
        """Keep the record that blocks a trigger, or holds a key, as a dead letter, and go on."""
        return await self._unblock(request, True, body)

    async def retry(self, request: web.Request, body: Retry) -> Unblocked:
        """Try the record that blocks a trigger or holds a key now, or all that wait in a flow."""
        if body.partition is not None and body.offset is not None:
            one = Unblock(body.partition, body.offset, body.note)
            return await self._unblock(request, False, one)
        by, name = operator(request), flow_in(request, self._agents).flow.name
        _, silent = await self._peers.ask_all(request, self.hurry_here, name)
        what = f"made all that waits in {name} due"
        await self._agents.letters.audit(by, "retry", name, what, body.note)
        if silent:
            raise Problem(503, f"It is done, except on {', '.join(silent)}, which gave no answer.")
        return Unblocked("")

    async def hurry_here(self, request: web.Request, name: str) -> None:
        operator(request)
        if agent := self._agents.flows.get(name):
            agent.retry_all()

    async def _unblock(self, request: web.Request, skip: bool, body: Unblock) -> Unblocked:
        by, name = operator(request), flow_in(request, self._agents).flow.name
        asked, seconds = (name, skip, body), patience(request, RUNNING_SECONDS) + KEEP_SECONDS
        answers, silent = await self._peers.ask_all(
            request, self.unblock_here, asked, seconds, until=_is_the_owners
        )
        for status, text in answers.values():
            if status == 200:
                action, what = ("skip", "skipped") if skip else ("retry", "retried")
                await self._agents.letters.audit(by, action, name, f"{what} {text}", body.note)
                return Unblocked(text)
            if status != 409:
                raise Problem(status, text)
        if silent and not any(map(_is_the_owners, answers.values())):
            raise Problem(
                503, f"The outcome is not known: {', '.join(silent)} gave no answer in time."
            )
        raise Problem(
            409,
            f"The offset {body.offset} of partition {body.partition} is not blocking {name}. "
            "It may have succeeded meanwhile, or its partition is moving to another worker.",
        )

    async def unblock_here(
        self, request: web.Request, asked: tuple[str, bool, Unblock]
    ) -> tuple[int, str]:
        (name, skip, body), by = asked, operator(request)
        if not (agent := self._agents.flows.get(name)):
            return 409, ""
        try:
            if skip:
                wish = SkipRequest(by, body.note, patience(request, RUNNING_SECONDS))
                id = await agent.skip(body.partition, body.offset, wish)
            elif id := await agent.retry_one(body.partition, body.offset):
                log.info(
                    "%s asks for another attempt. %s", by, body.note, extra={"flow": name, "id": id}
                )
        except NotSkipped as refusal:
            if refusal.why == "under-way":
                return 503, f"{refusal.detail} has asked for that already. It is under way."
            return (409, refusal.detail) if refusal.why == "ended" else (503, _STILL_RUNNING)
        except NotWritten as refusal:
            return 503, _not_kept(refusal)
        except LaneClosed:
            return 503, "The outcome is not known, as its partition has moved meanwhile."
        return (200, id) if id else (409, "")


def _is_the_owners(answer: tuple[int, str]) -> bool:
    """A worker that does not have the record gives no text."""
    return bool(answer[1])


def _not_kept(refusal: NotWritten) -> str:
    doubt = " A letter of it may still appear." * refusal.may_be_written
    return f"The record cannot be kept as a dead letter, so it stays: {refusal}.{doubt}"
