"""The trigger agent: a flow for each record, committed when it succeeds or when it starts."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from metroline.agents.dead_letters import DeadLetters, now
from metroline.core import logs
from metroline.core.errors import Failure
from metroline.core.run_context import current_turn
from metroline.delivery.blocking_retry import STUCK_SECONDS, BlockingRetry, Current
from metroline.flow.flow import Flow
from metroline.flow.outcome import Handled
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.gate import Gate
from metroline.gate.inlet import Chunk, Inlet
from metroline.gate.key_queues import Order
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record
from metroline.message import Message
from metroline.topology.required_topics import RequiredTopics

log = logging.getLogger(__name__)


class Trigger:
    def __init__(
        self, flow: Flow, connections: Mapping[str, Connection], letters: DeadLetters
    ) -> None:
        self.flow = flow
        self.settings = settings = flow.config.triggers[flow.name]
        self.waits = flow.config.waits_for_transfer(settings)
        self._outcomes = flow.stats.outcomes
        self._letters = letters
        self.needs = RequiredTopics(flow, connections)
        #: By partition.
        self.blockages: dict[int, BlockingRetry] = {}
        self.current: dict[int, Current] = {}
        self.connection = connections[flow.config.broker_of(settings)]
        holds = [service.hold for service in flow.services]
        self.gate = Gate(flow.config.concurrency_of(settings), settings.limits.waiting, 0, holds)
        self.order: Order = "partition" if self.waits else "none"
        agent = self.transfer if self.waits else self.set_off
        self.source = Inlet(flow.name, settings.topic, agent)
        self.inlets = [self.source]
        #: Flows whose offset no longer waits for them.
        self._detached: dict[asyncio.Task[Any], Message] = {}

    async def run(self, pauses_read: asyncio.Event) -> None:
        config, name = self.flow.config, self.flow.name
        with self.connection.health.before(name).condition(f"{name} is starting."):
            await self.needs.met()
            await pauses_read.wait()
            await asyncio.sleep(0)  # The gate learns of them too.
            if self.settings.trigger_on_start and self.gate.pause.reason:
                log.warning("%s is paused, so its run on start is left out", name)
            elif self.settings.trigger_on_start:
                start = self.flow.start_message(now())
                await asyncio.wait([asyncio.create_task(self._run_once(start))])
            group = await self.connection.group(config.group_of(self.settings))
        await group.read(
            self.settings.topic, self.source.serve, config.offset_reset_of(self.settings)
        )

    async def transfer(self, chunks: AsyncIterator[Chunk]) -> None:
        """The offset moves only once the flow has succeeded, and the next record waits for that."""
        way = DeliveryMode(self._insist, self.order)
        async for chunk in chunks:
            self.gate.admit(chunk, way)

    async def _insist(self, lane: Lane, record: Record) -> None:
        since = lane.stuck_since.get(record.offset, 0) / 1000 or time.time()
        self.current[lane.partition] = current = Current(record, since)
        note = partial(lane.note_stuck, record.offset, int(since * 1000))
        alarm = asyncio.get_running_loop().call_later(STUCK_SECONDS, note)
        try:
            outcome = await self.flow.attempt(self.flow.first_delivery(lane.partition, record))
            if not isinstance(outcome, Handled):
                note()
                await self._persist(lane, current, outcome.cause)
        finally:
            alarm.cancel()
            if self.current.get(lane.partition) is current:
                del self.current[lane.partition]
        lane.finish(record.offset)
        await lane.commit()

    async def _persist(self, lane: Lane, current: Current, failure: Failure) -> None:
        blockage = BlockingRetry(
            self.flow, lane, current, self.settings.max_backoff.total_seconds()
        )
        try:
            while failure.retryable or self.settings.rejected == "block":
                self.blockages[lane.partition] = blockage
                self._outcomes["retried"] += 1
                await blockage.pause_after(failure)
                if await blockage.skipped(self._letters):
                    self._outcomes["dead"] += 1
                    return
                if (turn := current_turn.get()) and self.gate.reason:
                    await turn.wait_while_shut()
                message = blockage.next_message()
                if isinstance(outcome := await self.flow.attempt(message), Handled):
                    log.info("Attempt %d succeeded", message.attempt, extra=logs.about(message))
                    return
                failure = outcome.cause
            await self.flow.give_up(blockage.message, failure)
            # Only the write is tried again: the flow has given its verdict.
            while refusal := await blockage.set_aside(self._letters, failure):
                self.blockages[lane.partition] = blockage
                await blockage.pause_after(refusal)
                blockage.failure = failure
                if await blockage.skipped(self._letters):
                    break
            self._outcomes["dead"] += 1
        finally:
            self.blockages.pop(lane.partition, None)
            blockage.close()

    async def set_off(self, chunks: AsyncIterator[Chunk]) -> None:
        """The offset moves as soon as the flow has started."""
        way = DeliveryMode(self._start, self.order, is_detached=True)
        async for chunk in chunks:
            self.gate.admit(chunk, way)

    async def _start(self, lane: Lane, record: Record) -> None:
        lane.finish(record.offset)
        lane.commit_soon()
        await self._run_once(self.flow.first_delivery(lane.partition, record))

    async def _run_once(self, message: Message) -> None:
        task = asyncio.current_task()
        assert task
        self._detached[task] = message
        try:
            await self.flow.run_once(message)
        finally:
            del self._detached[task]

    async def stop(self) -> None:
        """Its lanes are closing, so nothing more starts."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.stop_timeout.total_seconds()):
                while True:
                    await asyncio.sleep(0.02)
                    if not self._detached:
                        return
        for run, message in list(self._detached.items()):
            run.cancel()
            log.error("Cut off at stop-timeout, and so lost", extra=logs.about(message))
