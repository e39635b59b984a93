"""Writes records, and says of each whether the broker has confirmed it."""

import asyncio
from collections import defaultdict
from typing import NamedTuple, Protocol

from aiokafka import AIOKafkaProducer, errors

from metroline.config.brokers import Broker
from metroline.failure import Failure
from metroline.kafka.client import (
    BROKER_ERRORS,
    client_options,
    close_within,
    describe,
    raise_for,
)
from metroline.kafka.encoding import BATCH_BYTES, Batch, partition_for
from metroline.kafka.records import Outgoing

CONFIRM_SECONDS = 30
TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
#: Refusals that one record of a batch can cause, such as a null key on a compacted topic.
_INVALID = (errors.UnknownError, errors.CorruptRecordException, errors.InvalidTimestampError)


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


class _Waiting(NamedTuple):
    record: Outgoing
    confirmed: asyncio.Future[None]
    alone: bool = False


class _TopicProducer:
    """Each topic has its own, so that trouble with one delays and fails no other.

    It works in rounds of one batch for each partition. One refused batch leaves aiokafka's
    sequence numbers wrong for good, so a round with a failure ends with a new producer.
    """

    IDLE_SECONDS = 60

    def __init__(self, topic: str, connection: str, broker: Broker) -> None:
        self._topic = topic
        self._connection = connection
        self._broker = broker
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Waiting] = []
        self._arrived = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._kafka: AIOKafkaProducer | None = None
        self._is_spoilt = False
        self._batch_bytes = BATCH_BYTES

    @property
    def is_idle(self) -> bool:
        return self._task is None

    def send(self, record: Outgoing) -> asyncio.Future[None]:
        confirmed = self._loop.create_future()
        if not self._waiting:
            self._arrived.set()
            self._task = self._task or asyncio.create_task(self._run())
        self._waiting.append(_Waiting(record, confirmed))
        return confirmed

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
        await self._disconnect()

    async def _run(self) -> None:
        while self._waiting or self._kafka:
            if not self._waiting:
                self._arrived.clear()
                try:
                    async with asyncio.timeout(self.IDLE_SECONDS):
                        await self._arrived.wait()
                except TimeoutError:
                    await self._disconnect()
                continue
            taken, self._waiting = self._waiting, []
            try:
                async with asyncio.timeout(CONFIRM_SECONDS):
                    again = await self._round([one for one in taken if not one.confirmed.done()])
                self._waiting[:0] = again
            except Exception as error:  # noqa: BLE001 - Each sender gets it.
                self._fail(taken, error)
                await self._disconnect()
        self._task = None

    async def _round(self, waiting: list[_Waiting]) -> list[_Waiting]:
        """Return what is left for the next round."""
        kafka = self._kafka or await self._connect()
        partitions = await partition_count(kafka, self._topic)
        queues = defaultdict(list)
        for one in waiting:
            queues[partition_for(one.record.key, partitions)].append(one)
        again = await asyncio.gather(
            *(self._send(kafka, partition, queue) for partition, queue in queues.items())
        )
        if self._is_spoilt:
            await self._disconnect()
        return [one for queue in again for one in queue]

    async def _send(
        self, kafka: AIOKafkaProducer, partition: int, queue: list[_Waiting]
    ) -> list[_Waiting]:
        """Each batch is settled as its reply comes, so a stuck partition fails no other's."""
        batch = Batch([one.record for one in queue], 1 if queue[0].alone else self._batch_bytes)
        count = batch.record_count()
        try:
            await (await kafka.send_batch(batch, self._topic, partition=partition))
        except BROKER_ERRORS as error:
            self._is_spoilt = True
            return self._refused(queue[:count], batch, error) + queue[count:]
        for _, confirmed, _ in queue[:count]:
            if not confirmed.done():
                confirmed.set_result(None)
        return queue[count:]

    def _refused(self, waiting: list[_Waiting], batch: Batch, error: Exception) -> list[_Waiting]:
        """A record must not fail because of the others in its batch."""
        if len(waiting) > 1 and isinstance(error, TOO_LARGE):
            self._batch_bytes = min(self._batch_bytes, batch.uncompressed_size // 2)
            return waiting
        if len(waiting) > 1 and isinstance(error, _INVALID):
            return [one._replace(alone=True) for one in waiting]
        self._fail(waiting, error)
        return []

    def _fail(self, waiting: list[_Waiting], error: Exception) -> None:
        kind = RecordTooLarge if isinstance(error, TOO_LARGE) else NotWritten
        cause = describe(error) if isinstance(error, BROKER_ERRORS) else repr(error)
        for one in waiting:
            if not one.confirmed.done():
                text = f"cannot write to {self._topic} on {self._connection}: {cause}"
                one.confirmed.set_exception(kind(text))

    async def _connect(self) -> AIOKafkaProducer:
        """At the first record, since a user who may only read gets no producer id."""
        self._kafka = AIOKafkaProducer(
            enable_idempotence=True,
            request_timeout_ms=CONFIRM_SECONDS * 1000 // 3,
            **client_options(self._broker),
        )
        self._kafka.client._topics.add(self._topic)  # With none, it asks about every topic.
        await self._kafka.start()
        return self._kafka

    async def _disconnect(self) -> None:
        kafka, self._kafka, self._is_spoilt = self._kafka, None, False
        if kafka:
            await close_within(abandon(kafka))


async def partition_count(kafka: AIOKafkaProducer, topic: str) -> int:
    """aiokafka would wait for a missing topic until its timeout."""
    cluster = kafka.client.cluster
    if not cluster.partitions_for_topic(topic):
        kafka.client.add_topic(topic)
        if not await kafka.client.force_metadata_update():
            raise errors.KafkaConnectionError
        if topic in cluster.unauthorized_topics:
            raise_for(errors.TopicAuthorizationFailedError.errno, topic)
    if partitions := cluster.partitions_for_topic(topic):
        return len(partitions)
    raise errors.UnknownTopicOrPartitionError(topic)


async def abandon(kafka: AIOKafkaProducer) -> None:
    """Close without flushing: what has been reported as failed must not be sent later."""
    kafka._closed = True
    sender = kafka._sender.sender_task
    while sender and not sender.done():  # Once cancelled, it still waits for its requests.
        sender.cancel()
        await kafka.client.close()
        await asyncio.wait([sender], timeout=0.1)
    if sender and not sender.cancelled():
        sender.exception()  # It has reached the batches.
    await kafka.client.close()
