"""The consumer agent and its retry timer: many messages at a time, with retry topics and a DLT."""

from collections.abc import AsyncIterator, Mapping

from metroline.agents.flow_agent import FlowAgent
from metroline.agents.retry_timer import RetryTimer
from metroline.config.flows import ConsumerSettings
from metroline.config.retry import dead_letter_topic, retry_number
from metroline.core import clock
from metroline.core.run_context import RunContext
from metroline.delivery.attempts import Attempts
from metroline.delivery.keep_order import KeepOrder
from metroline.delivery.retry_now import RetryNow
from metroline.delivery.retry_topics import RetryTopics
from metroline.delivery.skip import SkipRequest
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.inlet import Chunk, Inlet
from metroline.kafka import retry_headers
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin
from metroline.tables.dead_letters.commands import Location


class Consumer(FlowAgent):
    settings: ConsumerSettings
    keep_order: KeepOrder
    may_burst = True

    def __init__(self, attempts: Attempts, connections: Mapping[str, Connection]) -> None:
        super().__init__(flow := attempts.flow, connections)
        self.attempts, settings = attempts, attempts.settings
        self.order = settings.ordering
        self.retry_now = RetryNow()
        self.dlt = dead_letter_topic(settings.topic)
        self._config = flow.config
        self.retry_topics = RetryTopics(self._config, settings, self.connection)
        self.source = Inlet(flow.name, settings.topic, self.consume)
        self.retries = Inlet(f"{flow.name}.retries", f"{settings.topic}-retry-*", self.retry)
        self.inlets = [self.source, self.retries]
        self.keep_order = KeepOrder(attempts, self.connection, self.retry_now, *self.inlets)
        self.intake = attempts.intake(self.gate)

    @property
    def retry_groups(self) -> dict[str, str]:
        names = self.retry_topics.names
        return {topic: self._config.groups_on(self.settings, topic)[0] for topic in names}

    async def consume(self, chunks: AsyncIterator[Chunk]) -> None:
        """A record is finished once it is handled, or its retry or dead letter is confirmed."""
        attempts = self.attempts
        batch = attempts.first_of_all if attempts.can_batch else None
        mode = DeliveryMode(attempts.first, self.order, batch=batch, pipelines=attempts.pipelines)
        async for chunk in chunks:
            self.intake.admit(chunk, self.keep_order.modes.get(chunk.feed.lane, mode))

    async def retry(self, chunks: AsyncIterator[Chunk]) -> None:
        """Tries a failed message again, once it is due."""
        mode = DeliveryMode(self._try_again, self.order)
        async for chunk in chunks:
            self.intake.admit(chunk, self.keep_order.modes.get(chunk.feed.lane, mode))

    async def _try_again(self, lane: Lane, record: Record, context: RunContext) -> None:
        retry = retry_headers.read(lane.topic_partition, record)
        if retry.due:
            self.flow.stats.lateness.observe(max(clock.time() - retry.due / 1000, 0))
        attempt = retry.attempt or (retry_number(self.settings.topic, lane.topic) or 0) + 2
        await self.attempts.again(lane, record, context, retry.origin, max(attempt, 2))

    async def run(self) -> None:
        await self.needs.met()
        source, reset = self.settings.topic, self._config.offset_reset_of(self.settings)
        group = await self.connection.group(self.attempts.group)
        await self.subscriptions.read(group, source, self.serve, reset)
        async for topic in self.retry_topics.discover():
            group = await self.connection.group(self._config.groups_on(self.settings, topic)[0])
            await self.subscriptions.read(group, topic, self._serve_retries)

    async def serve(self, lane: Lane) -> None:
        await self.keep_order.serve(lane)

    async def _serve_retries(self, lane: Lane) -> None:
        timer = RetryTimer(lane, self.attempts, self.retry_now, self.connection.health)
        self.timers[lane] = timer
        try:
            await self.retries.serve(lane, timer.due(await self.retry_topics.start_of(lane)))
        finally:
            del self.timers[lane]

    async def replay(
        self, lane: Lane, record: Record, context: RunContext, origin: Origin, location: Location
    ) -> None:
        await self.attempts.again(lane, record, context, origin, 1)

    def retry_all(self) -> None:
        self.retry_now.now()

    async def retry_one(self, partition: int, offset: int) -> str | None:
        held = self.keep_order.lanes.get(partition)
        return await held.try_now(offset) if held else None

    async def skip(self, partition: int, offset: int, request: SkipRequest) -> str | None:
        held = self.keep_order.lanes.get(partition)
        return await held.skip(offset, request) if held else None
