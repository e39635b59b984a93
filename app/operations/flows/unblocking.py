"""Skipping or retrying the record that blocks a trigger, or holds a key."""

import asyncio
import logging
from typing import Literal, NamedTuple

from metroline.agents.dead_letters import DeadLetters
from metroline.agents.flow_agent import FlowAgent
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.core import clock
from metroline.delivery.skip import NotSkipped, SkipRequest
from metroline.flow.outcome import Handled
from metroline.kafka.lane import LaneClosed
from metroline.kafka.producer import NotWritten
from metroline.kafka.retry_headers import texts_of
from metroline.operations.acting import operator
from metroline.operations.errors import Conflict, Unavailable
from metroline.operations.flows.lookup import FlowAgents, flow_named, with_causes
from metroline.operations.paging import Asked, Note, Position
from metroline.operations.runs.steering import RunSteering
from metroline.tables.browse import Shown
from metroline.tables.dead_letters.commands import About
from metroline.tables.dead_letters.view import Error

log = logging.getLogger(__name__)

#: An attempt that is running has to end first.
RUNNING_SECONDS = 40.0
#: And then the letter has to be written.
KEEP_SECONDS = 45.0
#: For the end of an attempt that an operator has asked for, unless she waits for longer.
ATTEMPT_SECONDS = 3.0
_ENDINGS = {
    None: "",
    "succeeded": ", which succeeded",
    "failed": ", which failed again",
    "running": ", whose attempt had not ended yet",
    "not-tried": ", which was not tried, as its flow was paused or waiting",
}
_STILL_RUNNING = "Its attempt is still running, or waits for a service, so it stays."


class Unblock(Asked):
    partition: Position
    offset: Position
    note: Note = ""


class Retry(Asked):
    """One record by its partition and offset, or `all` that wait."""

    partition: Position | None = None
    offset: Position | None = None
    all: bool = False
    note: Note = ""

    def __post_init__(self) -> None:
        if (self.partition, self.offset).count(None) != (2 if self.all else 0):
            raise ValueError("Expected either `partition` and `offset`, or `all`")


class Unblocked(Shown, omit_defaults=True):
    """With `all`, the id is empty. A retry of one record says how its attempt has ended.

    It is `not-tried` while the flow is paused or waits, as the `reason` says, and `running` if it
    has not ended yet.
    """

    message_id: str
    outcome: Literal["succeeded", "failed", "running", "not-tried"] | None = None
    error: Error | None = None
    reason: str | None = None


class _Verdict(NamedTuple):
    """Of the worker that has the record. It has `ended` if its attempt has succeeded meanwhile."""

    outcome: Literal["done", "ended", "failed"]
    #: Why it has failed.
    text: str = ""
    done: Unblocked | None = None


_Wanted = tuple[str, Literal["skip", "retry"], Unblock]
UNBLOCK = Question[_Wanted, _Verdict | None]("flows.unblock")
RETRY_ALL = Question[str, None]("flows.retry-all")


class Unblocking:
    def __init__(
        self, flows: FlowAgents, runs: RunSteering, letters: DeadLetters, peers: Peers
    ) -> None:
        self._runs = runs
        self._flows = flows
        self._audit = letters.audit
        self._peers = peers
        peers.answer(UNBLOCK, self._local_unblock)
        peers.answer(RETRY_ALL, self._local_retry_all)

    async def skip(self, asker: Asker, name: str, body: Unblock) -> Unblocked:
        """Keep the record that blocks a trigger, or holds a key, as a dead letter, and go on."""
        return await self._unblock(asker, (name, "skip", body))

    async def retry(self, asker: Asker, name: str, body: Retry) -> Unblocked:
        """Try the record that blocks a trigger or holds a key now, or all that wait in a flow."""
        if body.partition is not None and body.offset is not None:
            one = Unblock(body.partition, body.offset, body.note)
            return await self._unblock(asker, (name, "retry", one))
        by = operator(asker)
        flow_named(self._flows, name)
        _, silent = await self._peers.ask_all(asker, RETRY_ALL, name)
        why_not_all = await self._runs.retry_now(asker, name, body.note)
        await self._audit(
            by, "retry", f"made all that waits in {name} due", body.note, About([name])
        )
        if silent:
            raise Unavailable(f"It is done, except on {with_causes(silent)}, which gave no answer.")
        if why_not_all:
            raise Unavailable(f"It is done, except perhaps for some runs. {why_not_all}")
        return Unblocked("")

    async def _local_retry_all(self, asker: Asker, name: str) -> None:
        operator(asker)
        if agent := self._flows.get(name):
            agent.retry_all()

    async def _unblock(self, asker: Asker, wanted: _Wanted) -> Unblocked:
        (name, action, body), by = wanted, operator(asker)
        flow_named(self._flows, name)
        seconds = asker.timeout(RUNNING_SECONDS) + KEEP_SECONDS
        answers, silent = await self._peers.ask_all(asker, UNBLOCK, wanted, seconds, until=bool)
        match next(filter(None, answers.values()), None):
            case ("done", _, Unblocked() as done):
                what = f"{'skipped' if action == 'skip' else 'retried'} {done.message_id} of {name}"
                await self._audit(
                    by, action, what + _ENDINGS[done.outcome], body.note, About([name])
                )
                return done
            case ("failed", why, _):
                raise Unavailable(why)
            case None if silent:
                raise Unavailable(
                    f"The outcome is not known: {with_causes(silent)} gave no answer."
                )
        raise Conflict(
            f"The offset {body.offset} of partition {body.partition} is not blocking {name}. "
            "It may have succeeded meanwhile, or its partition is moving to another worker."
        )

    async def _local_unblock(self, asker: Asker, wanted: _Wanted) -> _Verdict | None:
        """None if this worker does not have the record."""
        (name, action, body), by = wanted, operator(asker)
        if not (agent := self._flows.get(name)):
            return None
        try:
            if action == "skip":
                request = SkipRequest(by, body.note, asker.timeout(RUNNING_SECONDS))
                id = await agent.skip(body.partition, body.offset, request)
                done = Unblocked(id) if id else None
            else:
                done = await _try_now(agent, body, asker)
        except NotSkipped as refusal:
            if refusal.why == "under-way":
                text = f"{refusal.detail} has asked for that already. It is under way."
                return _Verdict("failed", text)
            return (
                _Verdict("ended") if refusal.why == "ended" else _Verdict("failed", _STILL_RUNNING)
            )
        except NotWritten as refusal:
            return _Verdict("failed", _not_kept(refusal))
        except LaneClosed:
            text = "The outcome is not known, as its partition has moved meanwhile."
            return _Verdict("failed", text)
        return _Verdict("done", done=done) if done else None


async def _try_now(agent: FlowAgent, body: Unblock, asker: Asker) -> Unblocked | None:
    place, awaited = (body.partition, body.offset), agent.flow.awaited
    ending = awaited.setdefault(place, asyncio.Future())
    try:
        if not (id := await agent.retry_one(*place)):
            return None
        about = {"flow": agent.flow.name, "id": id}
        log.info("%s asks for another attempt. %s", asker.name, body.note, extra=about)
        deadline = clock.monotonic() + min(asker.timeout(ATTEMPT_SECONDS), RUNNING_SECONDS)
        while not (ending.done() or agent.gate.reason) and clock.monotonic() < deadline:
            await asyncio.wait([ending], timeout=0.1)
    finally:
        if awaited.get(place) is ending:
            del awaited[place]
    if not ending.done():
        reason = agent.gate.reason
        return Unblocked(id, "not-tried" if reason else "running", reason=reason)
    if isinstance(outcome := ending.result(), Handled):
        return Unblocked(id, "succeeded")
    return Unblocked(id, "failed", Error(*texts_of(outcome.cause)[:2]))


def _not_kept(refusal: NotWritten) -> str:
    doubt = " A letter of it may still appear." * refusal.may_be_written
    return f"The record cannot be kept as a dead letter, so it stays: {refusal}.{doubt}"
