"""Writes records, and says of each whether the broker has confirmed it."""

import asyncio
from collections import defaultdict
from typing import Protocol

from metroline.config.brokers import Broker
from metroline.failure import Failure
from metroline.kafka.appender import INVALID, TOO_LARGE, Appender
from metroline.kafka.client import BROKER_ERRORS, close_within, connect, describe
from metroline.kafka.encoding import BATCH_BYTES, Batch, partition_for
from metroline.kafka.partitions import partition_count
from metroline.kafka.records import Outgoing, Place

IDLE_SECONDS = 60

#: A record, and the future that its sender awaits.
_Waiting = tuple[Outgoing, asyncio.Future[None]]


class NotWritten(Failure):
    """Not confirmed, that is. After a timeout the record may be on the topic nevertheless."""


class RecordTooLarge(NotWritten):
    pass


class Sender(Protocol):
    def send(self, topic: str, record: Outgoing) -> asyncio.Future[None]:
        """The future ends once the broker has confirmed the record, or raises NotWritten."""


class Producer:
    """What waits here is bounded by the callers, each of which awaits its record."""

    def __init__(self, connection: str, broker: Broker) -> None:
        self._connection = connection
        self._broker = broker
        self._topics: dict[str, _TopicProducer] = {}

    def send(self, topic: str, record: Outgoing) -> asyncio.Future[None]:
        if topic not in self._topics:
            self._forget_idle_topics()
            self._topics[topic] = _TopicProducer(topic, self._connection, self._broker)
        return self._topics[topic].send(record)

    def _forget_idle_topics(self) -> None:
        """A topic's name can come from a template, so there is no end to them."""
        for topic in [topic for topic, producer in self._topics.items() if producer.is_idle]:
            del self._topics[topic]

    async def close(self) -> None:
        await asyncio.gather(*(producer.close() for producer in self._topics.values()))


class _TopicProducer:
    """Each topic has its own, so that trouble with one delays and fails no other.

    It works in rounds of one batch for each partition.
    """

    def __init__(self, topic: str, connection: str, broker: Broker) -> None:
        self._topic = topic
        self._connection = connection
        self._broker = broker
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Waiting] = []
        self._arrived = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._appender: Appender | None = None
        self._batch_bytes = BATCH_BYTES
        #: One of these spoilt a batch, so each goes alone.
        self._suspects: set[asyncio.Future[None]] = set()

    @property
    def is_idle(self) -> bool:
        return self._task is None

    def send(self, record: Outgoing) -> asyncio.Future[None]:
        confirmed = self._loop.create_future()
        if not self._waiting:
            self._arrived.set()
            self._task = self._task or asyncio.create_task(self._run())
        self._waiting.append((record, confirmed))
        return confirmed

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
        await self._disconnect()

    async def _run(self) -> None:
        while self._waiting or self._appender:
            if not self._waiting:
                self._suspects.clear()
                self._arrived.clear()
                try:
                    async with asyncio.timeout(IDLE_SECONDS):
                        await self._arrived.wait()
                except TimeoutError:
                    await self._disconnect()
                continue
            taken, self._waiting = self._waiting, []
            try:
                again = await self._round(taken)
                self._waiting[:0] = again
            except Exception as error:  # noqa: BLE001 - Each sender gets it.
                self._fail(taken, error)
                await self._disconnect()
        self._task = None

    async def _round(self, waiting: list[_Waiting]) -> list[_Waiting]:
        """Return what is left for the next round."""
        appender = self._appender or await self._connect()
        queues = self._by_partition(waiting, await partition_count(appender.client, self._topic))
        batches = {
            place: Batch(
                [record for record, _ in queue],
                1 if queue[0][1] in self._suspects else self._batch_bytes,
            )
            for place, queue in queues.items()
        }
        again: list[_Waiting] = []
        failures = []

        def settle(place: Place, outcome: int | Exception) -> None:
            queue, batch = queues[place], batches[place]
            if isinstance(outcome, int):
                for _, confirmed in queue[: batch.count]:
                    if not confirmed.done():
                        confirmed.set_result(None)
            else:
                failures.append(outcome)
                again.extend(self._refused(queue[: batch.count], batch, outcome))
            again.extend(queue[batch.count :])

        await appender.append(batches, settle)
        if not all(isinstance(failure, TOO_LARGE) for failure in failures):
            await self._disconnect()
        return again

    def _by_partition(self, waiting: list[_Waiting], count: int) -> dict[Place, list[_Waiting]]:
        queues = defaultdict(list)
        for one in waiting:
            record, confirmed = one
            if not confirmed.done():
                chosen = record.partition
                queues[partition_for(record.key, count) if chosen is None else chosen].append(one)
        return {Place(self._topic, partition): queue for partition, queue in queues.items()}

    def _refused(self, waiting: list[_Waiting], batch: Batch, error: Exception) -> list[_Waiting]:
        """A record must not fail because of the others in its batch."""
        if len(waiting) > 1 and isinstance(error, TOO_LARGE):
            self._batch_bytes = min(self._batch_bytes, batch.uncompressed_size // 2)
            return waiting
        if len(waiting) > 1 and isinstance(error, INVALID):
            self._suspects.update(confirmed for _, confirmed in waiting)
            return waiting
        self._fail(waiting, error)
        return []

    def _fail(self, waiting: list[_Waiting], error: Exception) -> None:
        kind = RecordTooLarge if isinstance(error, TOO_LARGE) else NotWritten
        cause = describe(error) if isinstance(error, BROKER_ERRORS) else repr(error)
        text = f"cannot write to {self._topic} on {self._connection}: {cause}"
        for _, confirmed in waiting:
            if not confirmed.done():
                confirmed.set_exception(kind(text))

    async def _connect(self) -> Appender:
        """At the first record, since a user who may only read gets no producer id."""
        self._appender = appender = Appender(await connect(self._broker))
        await appender.start()
        return appender

    async def _disconnect(self) -> None:
        appender, self._appender = self._appender, None
        if appender:
            await close_within(appender.client.close())
