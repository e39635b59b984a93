"""The replay agent: gives a dead letter to the flow that it failed in, and to no other."""

import logging
from collections.abc import Mapping
from functools import partial
from operator import attrgetter

from metroline import logs
from metroline.agents.consumer import Consumer
from metroline.agents.dead_letters import DeadLetters, letter_of, now
from metroline.agents.scheduler import Scheduler
from metroline.agents.trigger import Trigger
from metroline.agents.turns import Turns
from metroline.config.model import Config
from metroline.failure import Failure
from metroline.health import Health
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten, RecordTooLarge
from metroline.kafka.reader import read_one
from metroline.kafka.records import HeldUp, Place, PlainRecord, Record
from metroline.kafka.retry_headers import Retry
from metroline.tables.dead_letters.commands import Event, Reopen, Replay, read_replay
from metroline.tables.format import Unreadable, load_headers
from metroline.tables.topics import replays_topic

log = logging.getLogger(__name__)

CONCURRENCY = 64


class Replays:
    def __init__(
        self,
        config: Config,
        agents: Mapping[str, Consumer | Trigger],
        letters: DeadLetters,
        connections: Mapping[str, Connection],
    ) -> None:
        self._config = config
        self._agents = agents
        self._letters = letters
        self._connections = connections
        self._scheduler = Scheduler(CONCURRENCY)
        self._turns = {name: Turns(agent.concurrency) for name, agent in agents.items()}

    async def run(self, health: Health) -> None:
        await self._letters.keeper.need.met.wait()
        name = replays_topic(self._config).name
        group = await self._connections[self._config.tables_broker].group(name, health)
        await group.read(name, self._serve)

    async def _serve(self, lane: Lane) -> None:
        async with self._scheduler.feed(lane, attrgetter("key"), partial(self._run, lane)) as feed:
            async for chunk in lane.chunks():
                await feed.add(chunk)

    async def _run(self, lane: Lane, record: Record) -> None:
        try:
            await self._replay(lane, read_replay(record.value))
        except Unreadable as error:
            log.error("%s: offset %d is no replay, as %s", lane.place, record.offset, error)
        except NotWritten as refusal:
            raise HeldUp(str(refusal)) from None

    async def _replay(self, lane: Lane, replay: Replay) -> None:
        agent = self._agents.get(replay.consumer)
        if not agent:
            return await self._reopen(replay, "the worker that got its replay has no such flow")
        if not (record := await self._record_of(replay)):
            return await self._reopen(replay, f"it is no longer on {replay.location.topic}")
        await self._turns[replay.consumer].take(lane)
        try:
            if isinstance(agent, Consumer):
                return await agent.attempts.again(replay.origin, 1, lane.sleep, record)
            return await self._run_trigger(agent, replay, record)
        except RecordTooLarge as refusal:
            return await self._reopen(replay, f"its replay failed, and {refusal}")
        finally:
            self._turns[replay.consumer].give_back()

    async def _run_trigger(self, trigger: Trigger, replay: Replay, record: Record) -> None:
        """A trigger has no retry topics, so a failure is a new letter at once."""
        flow = trigger.flow
        message = flow.later_delivery(replay.origin, record, 1)
        try:
            await flow.run(message)
        except Failure as failure:
            log.error("The replay failed: %s", flow.cause(failure), extra=logs.about(message))
            retry, event = Retry(replay.origin, 2, None, None), Event(now(), "failed")
            letter = letter_of(flow.name, record, retry, failure, replay.location, event)
            await self._letters.add(letter)
            flow.stats.outcomes["dead"] += 1
        else:
            flow.stats.outcomes["handled"] += 1

    async def _record_of(self, replay: Replay) -> Record | None:
        if content := replay.content:
            return PlainRecord(content.key, content.value, load_headers(content.headers))
        location = replay.location
        connection = self._connections.get(location.connection)
        if not connection:
            return None
        if not (admin := connection.topics.admin):
            raise HeldUp(f"{location.connection} cannot be reached")
        return await read_one(admin, Place(location.topic, location.partition), location.offset)

    async def _reopen(self, replay: Replay, why: str) -> None:
        await self._letters.send(Reopen(replay.letter, why).record(self._letters.partitions))
