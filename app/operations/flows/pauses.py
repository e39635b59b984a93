"""Pausing and resuming a flow on all workers."""

import asyncio

from aiohttp import web

from metroline.cluster.pauses import Paused
from metroline.delivery.failure_record import now
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.operations.paging import Asked, Note
from metroline.runtime import Agents
from metroline.tables.browse import Shown
from metroline.web.access import operator
from metroline.operations.flows.lookup import flow_in
from metroline.web.peers import PATIENCE_SECONDS, Peers
from metroline.web.problems import Problem
from metroline.web.routes import Route


class Order(Asked):
    note: Note = ""


class Switched(Shown):
    """It is stored. The `unconfirmed` workers have not said that they obey it yet."""

    paused: bool
    complete: bool
    unconfirmed: list[str]
    reason: str | None


class PausingApi:
    def __init__(self, agents: Agents, peers: Peers) -> None:
        self._agents = agents
        self._peers = peers
        peers.offer(self.obey_here)
        self.routes = [
            Route("POST", "/api/flows/{name}/pause", self.pause),
            Route("POST", "/api/flows/{name}/resume", self.resume),
        ]

    async def pause(self, request: web.Request, body: Order) -> Switched:
        """Let running messages finish, and start no other, until the flow is resumed."""
        return await self._switch(request, Paused(operator(request), now(), body.note), body.note)

    async def resume(self, request: web.Request, body: Order) -> Switched:
        """End the flow's pause, and any outage or Retry-After of its services."""
        return await self._switch(request, None, body.note)

    async def _switch(self, request: web.Request, paused: Paused | None, note: str) -> Switched:
        by, flow = operator(request), flow_in(request, self._agents).flow
        pause = self._agents.pauses[flow.name]
        control = pause.control
        try:
            if paused:
                await control.create()
            listing = await control.connection.topics.reachable_admin().list([control.spec.name])
        except BROKER_ERRORS as error:
            raise Problem(503, f"Nothing has changed: {describe(error)}.") from None
        for service in () if paused else flow.services:
            await self._agents.rate_quotas[service.name].end_the_throttle()
        if is_stored := bool(listing.partitions or pause.paused):
            await pause.write(paused)  # Last, so that a failure leaves the flow as it was.
        action = "pause" if paused else "resume"
        await self._agents.letters.audit(by, action, flow.name, f"{action}d {flow.name}", note)
        asked = (flow.name, is_stored, not paused)
        answers, silent = await self._peers.ask_all(request, self.obey_here, asked)
        late = sorted([*silent, *(url for url, obeys in answers.items() if not obeys)])
        reason = f"It is stored, but {', '.join(late)} did not confirm it." if late else None
        return Switched(bool(paused), not late, late, reason)

    async def obey_here(self, request: web.Request, asked: tuple[str, bool, bool]) -> bool:
        name, is_stored, is_resumed = asked
        operator(request)
        if agent := self._agents.flows.get(name):
            for service in agent.flow.services if is_resumed else ():
                service.resume()
            try:
                async with asyncio.timeout(PATIENCE_SECONDS - 1):
                    if is_stored:
                        await self._agents.pauses[name].control.catch_up()
            except BROKER_ERRORS:
                return False
        return True
