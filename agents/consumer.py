"""The consumer agent and its retry timer: many messages at a time, with retry topics and a DLT."""

import time
from collections.abc import AsyncIterator, Mapping

from metroline.agents.retry_timer import RetryNow, RetryTimer
from metroline.config.retry import retry_number
from metroline.delivery.attempts import Attempts
from metroline.delivery.keep_order import KeepOrder
from metroline.delivery.retry_topics import RetryTopics
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.gate import Gate
from metroline.gate.inlet import Chunk, Inlet
from metroline.gate.key_queues import Order
from metroline.kafka import retry_headers
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record
from metroline.topology.required_topics import RequiredTopics


class Consumer:
    required_topics = RequiredTopics

    def __init__(self, attempts: Attempts, connections: Mapping[str, Connection]) -> None:
        self.attempts = attempts
        self.flow = flow = attempts.flow
        self.settings = settings = attempts.settings
        holds = [service.hold for service in flow.services]
        self.gate = Gate(settings.concurrency, settings.limits.waiting, flow.burst, holds)
        self.order: Order = settings.ordering
        self.retry_now = RetryNow()
        self.timers: dict[Lane, RetryTimer] = {}
        self.needs = self.required_topics(flow, connections)
        self._config = flow.config
        self.connection = connections[self._config.broker_of(settings)]
        self.retry_topics = RetryTopics(self._config, settings, self.connection)
        self.source = Inlet(flow.name, settings.topic, self.consume)
        self.retries = Inlet(f"{flow.name}.retries", f"{settings.topic}-retry-*", self.retry)
        self.inlets = [self.source, self.retries]
        self.keep_order = KeepOrder(attempts, self.connection, self.retry_now, *self.inlets)

    async def consume(self, chunks: AsyncIterator[Chunk]) -> None:
        """A record is finished once it is handled, or its retry or dead letter is confirmed."""
        attempts = self.attempts
        together = attempts.first_of_all if attempts.can_batch else None
        way = DeliveryMode(attempts.first, self.order, together=together)
        async for chunk in chunks:
            self.gate.admit(chunk, self.keep_order.ways.get(chunk.feed.lane, way))

    async def retry(self, chunks: AsyncIterator[Chunk]) -> None:
        """Tries a failed message again, once it is due."""
        way = DeliveryMode(self._try_again, self.order)
        async for chunk in chunks:
            self.gate.admit(chunk, self.keep_order.ways.get(chunk.feed.lane, way))

    async def _try_again(self, lane: Lane, record: Record) -> None:
        retry = retry_headers.read(lane.topic_partition, record)
        if retry.due:
            self.flow.stats.lateness.observe(max(time.time() - retry.due / 1000, 0))
        attempt = retry.attempt or (retry_number(self.settings.topic, lane.topic) or 0) + 2
        await self.attempts.again(lane, record, retry.origin, max(attempt, 2))

    async def run(self) -> None:
        await self.needs.met()
        source, reset = self.settings.topic, self._config.offset_reset_of(self.settings)
        group = await self.connection.group(self.attempts.group)
        await group.read(source, self.serve, reset)
        async for topic in self.retry_topics.discover():
            group = await self.connection.group(self._config.groups_on(self.settings, topic)[0])
            await group.read(topic, self._serve_retries)

    async def serve(self, lane: Lane) -> None:
        await self.keep_order.serve(lane)

    async def _serve_retries(self, lane: Lane) -> None:
        timer = RetryTimer(lane, self.attempts, self.retry_now, self.connection.health)
        self.timers[lane] = timer
        try:
            await self.retries.serve(lane, timer.due(await self.retry_topics.start_of(lane)))
        finally:
            del self.timers[lane]
