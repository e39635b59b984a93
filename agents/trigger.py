"""The trigger agent: a flow for each record, committed when it succeeds or when it starts."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from metroline.agents.flow_agent import FlowAgent
from metroline.config.flows import TriggerSettings
from metroline.core import logs
from metroline.core.run_context import RunContext
from metroline.delivery.blocking_retry import BlockingRetry
from metroline.delivery.failure_record import AddLetter, now
from metroline.delivery.single_attempt import replay_once, run_once
from metroline.delivery.skip import SkipRequest
from metroline.flow.flow import Flow
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.inlet import Chunk, Inlet
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin
from metroline.message import Message
from metroline.tables.dead_letters.commands import Location

log = logging.getLogger(__name__)


class Trigger(FlowAgent):
    settings: TriggerSettings

    def __init__(
        self, flow: Flow, connections: Mapping[str, Connection], add_letter: AddLetter
    ) -> None:
        self.waits = flow.config.waits_for_transfer(flow.config.triggers[flow.name])
        super().__init__(flow, connections, is_strict=self.waits)
        self.order = "partition" if self.waits else "none"
        agent = self.transfer if self.waits else self.set_off
        self.source = Inlet(flow.name, self.settings.topic, agent)
        self.inlets = [self.source]
        self._add_letter = add_letter
        #: Flows whose offset no longer waits for them.
        self._detached: dict[asyncio.Task[Any], Message] = {}

    async def run(self) -> None:
        config, name = self.flow.config, self.flow.name
        with self.connection.health.before(name).condition(f"{name} is starting."):
            await self.needs.met()
            await self.is_pause_known.wait()
            runs_on_start = self.settings.trigger_on_start and not self.is_successor
            if runs_on_start and self.gate.pause.reason:
                log.warning("%s is paused, so its run on start is left out", name)
            elif runs_on_start:
                start = self._run_detached(self.flow.start_message(now()), RunContext())
                await asyncio.wait([asyncio.create_task(start)])
            group = await self.connection.group(config.group_of(self.settings))
        reset = config.offset_reset_of(self.settings)
        await self.subscriptions.read(group, self.settings.topic, self.source.serve, reset)

    async def transfer(self, chunks: AsyncIterator[Chunk]) -> None:
        """The offset moves only once the flow has succeeded, and the next record waits for that."""
        mode = DeliveryMode(self._insist, self.order)
        async for chunk in chunks:
            # A record that was stuck before is taken up even in a pause, so that it can be skipped.
            was_stuck = chunk.feed.lane.stuck_since.get(chunk.records[0].offset)
            first = (
                partial(self._insist, must_wait=True) if was_stuck and self.gate.reason else None
            )
            self.gate.admit(chunk, mode, start_now=first)

    async def _insist(
        self, lane: Lane, record: Record, context: RunContext, must_wait: bool = False
    ) -> None:
        retry = BlockingRetry(self.flow, lane, record, context, self._add_letter)
        self.current[lane.partition] = retry
        try:
            await retry.run(must_wait)
        finally:
            if self.current.get(lane.partition) is retry:
                del self.current[lane.partition]
        lane.finish(record.offset)
        await lane.commit()

    async def set_off(self, chunks: AsyncIterator[Chunk]) -> None:
        """The offset moves as soon as the flow has started."""
        mode = DeliveryMode(self._start, self.order, outlives_lane=True)
        async for chunk in chunks:
            self.gate.admit(chunk, mode)

    async def _start(self, lane: Lane, record: Record, context: RunContext) -> None:
        lane.finish(record.offset)
        lane.commit_soon()
        await self._run_detached(self.flow.first_delivery(lane.partition, record), context)

    async def _run_detached(self, message: Message, context: RunContext) -> None:
        task = asyncio.current_task()
        assert task
        self._detached[task] = message
        try:
            await run_once(self.flow, message, context)
        finally:
            del self._detached[task]

    async def replay(
        self, lane: Lane, record: Record, context: RunContext, origin: Origin, location: Location
    ) -> None:
        await replay_once(self.flow, record, context, origin, location, self._add_letter)

    def retry_all(self) -> None:
        for retry in self.current.values():
            retry.try_now()

    async def retry_one(self, partition: int, offset: int) -> str | None:
        if not (retry := self.blockages.get(partition)) or retry.record.offset != offset:
            return None
        retry.try_now()
        return retry.message.id

    async def skip(self, partition: int, offset: int, request: SkipRequest) -> str | None:
        """Also a first attempt that waits for a service can be skipped."""
        retry = (self.current if self.gate.reason else self.blockages).get(partition)
        if not retry or retry.record.offset != offset:
            return None
        await retry.skip(request)
        return retry.message.id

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
