"""Pausing and resuming a flow or a source on all workers."""

import asyncio
from collections.abc import Mapping

from metroline.agents.dead_letters import DeadLetters
from metroline.cluster.pauses import Pause, Paused
from metroline.cluster.peers import TIMEOUT_SECONDS, Peers
from metroline.cluster.questions import Asker, Question
from metroline.cluster.rate_quota import RateQuota
from metroline.connectors.connector import Connector
from metroline.delivery.failure_record import now
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.operations.acting import operator
from metroline.operations.errors import NotFound, Unavailable
from metroline.operations.flows.lookup import FlowAgents, with_causes
from metroline.operations.flows.state import PausedBy
from metroline.operations.paging import (
    Asked,
    Note,
)
from metroline.tables.browse import Shown
from metroline.tables.dead_letters.commands import About


class Noted(Asked):
    note: Note = ""


class Switched(Shown):
    """It is stored. The `unconfirmed` workers have not said that they obey it yet.

    If the flow was `already` paused, that pause and its note have stayed.
    """

    paused: bool
    complete: bool
    unconfirmed: list[str]
    reason: str | None
    already: PausedBy | None = None


#: The flow, whether its control topic has the change, and whether that is a resume.
OBEY = Question[tuple[str, bool, bool], bool]("flows.obey-pause")


class Pausing:
    def __init__(
        self,
        flows: FlowAgents,
        pauses: Mapping[str, Pause],
        rate_quotas: Mapping[str, RateQuota],
        letters: DeadLetters,
        peers: Peers,
    ) -> None:
        self._flows = flows
        self._pauses = pauses
        self._rate_quotas = rate_quotas
        self._audit = letters.audit
        self._peers = peers
        peers.answer(OBEY, self._local_obey)

    async def pause(self, asker: Asker, name: str, body: Noted) -> Switched:
        """Let running messages finish, and start no other, until the flow or source is resumed."""
        return await self._switch(asker, name, Paused(operator(asker), now(), body.note), body.note)

    async def resume(self, asker: Asker, name: str, body: Noted) -> Switched:
        """End the flow's pause, and any outage or Retry-After of its services."""
        return await self._switch(asker, name, None, body.note)

    async def _switch(self, asker: Asker, name: str, paused: Paused | None, note: str) -> Switched:
        by = operator(asker)
        if not (pause := self._pauses.get(name)):
            raise NotFound(f"There is no flow {name}.")
        control = pause.control
        try:
            if paused:
                await control.create()
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    await control.catch_up()
            listing = await control.connection.topics.reachable_admin().list([control.spec.name])
        except BROKER_ERRORS as error:
            raise Unavailable(f"Nothing has changed: {describe(error)}.") from None
        for service in () if paused else self._services_of(name):
            await self._rate_quotas[service.name].end_the_throttle()
        first = pause.paused if paused else None
        if (is_stored := bool(listing.partitions or pause.paused)) and not first:
            await pause.write(paused)  # Last, so that a failure leaves the flow as it was.
        action = "pause" if paused else "resume"
        what = f"changed nothing: {first.by} had paused {name}" if first else f"{action}d {name}"
        await self._audit(by, action, what, note, About([name]))
        asked = (name, is_stored, not paused)
        answers, silent = await self._peers.ask_all(asker, OBEY, asked)
        late = silent | {
            worker: "it cannot read it yet" for worker, ok in answers.items() if not ok
        }
        reason = f"It is stored, but {with_causes(late)} did not confirm it." if late else None
        return Switched(bool(paused), not late, sorted(late), reason, PausedBy.of(first))

    def _services_of(self, name: str) -> list[Connector]:
        """A source has none."""
        return self._flows[name].flow.services if name in self._flows else []

    async def _local_obey(self, asker: Asker, asked: tuple[str, bool, bool]) -> bool:
        name, is_stored, is_resumed = asked
        operator(asker)
        if name in self._pauses:
            for service in self._services_of(name) if is_resumed else ():
                service.resume()
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS - 1):
                    if is_stored:
                        await self._pauses[name].control.catch_up()
            except BROKER_ERRORS:
                return False
        return True
