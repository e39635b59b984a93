"""Reads committed records outside any group."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException

from metroline.core import clock
from metroline.core.errors import CommandFailed
from metroline.core.threads import in_background, in_thread
from metroline.kafka.admin.admin import Admin
from metroline.kafka.auth.login import login_of
from metroline.kafka.client import CLIENT_ID
from metroline.kafka.errors import DENIED, MISSING, code_of, describe, failure
from metroline.kafka.fetching import NO_LIMIT, ReceiveLimit, new_consumer, poll, record_of, stand_in
from metroline.kafka.records import Record, TopicPartition

POLL_SECONDS = 0.1
PATIENCE_SECONDS = 45.0


async def read_range(
    admin: Admin,
    topic_partition: TopicPartition,
    start: int,
    stop: int | None,
    group: str = CLIENT_ID,
    is_ours: bool = False,
) -> AsyncGenerator[list[Record], None]:
    """Raises one of BROKER_ERRORS. The client wants a group's name, but needs no right to it.

    With no `stop`, it waits for more. A batch that cannot be unpacked comes as stand-ins. But a
    topic that `is_ours` is read whatever `max-batch` is today, and there such a batch is an error.
    """
    if is_endless := stop is None:
        stop = 2**63
    if not stop or start >= stop:
        return
    wait_ms, seconds = (500, 1.0) if is_endless else (10, POLL_SECONDS)
    limit = ReceiveLimit(NO_LIMIT if is_ours else admin.broker.max_batch)
    consumer, heard_at = new_consumer(admin.broker, group, limit, wait_ms), clock.monotonic()
    polling, edition = None, (login := login_of(admin.broker)).edition
    try:
        consumer.assign([ck.TopicPartition(*topic_partition, start)])
        while start < stop:
            if edition != (edition := login.edition) or limit.has_grown:
                in_background(consumer.close)
                consumer = new_consumer(admin.broker, group, limit, wait_ms)
                consumer.assign([ck.TopicPartition(*topic_partition, start)])
            polling = in_thread(partial(poll, consumer, seconds))
            before, records = start, []
            for message in await asyncio.shield(polling):
                if not (error := message.error()):
                    records.append(record_of(message))
                    start = message.offset() + 1
                elif error.name() == "_PARTITION_EOF":
                    start = max(start, message.offset())
                elif error.name() == "_BAD_COMPRESSION":
                    if (start := max(start, message.offset())) >= stop:
                        break
                    if is_ours:
                        text = f"the batch at offset {start} of {topic_partition} is damaged"
                        raise OSError(0, text)
                    records.append(stand_in(start, admin.broker))
                    consumer.seek(ck.TopicPartition(*topic_partition, start := start + 1))
                    break
                elif limit.has_grown:
                    break  # Hanging up on the large response has failed other requests too.
                elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                    raise KafkaException(error)
            if wanted := [record for record in records if record.offset < stop]:
                yield wanted
            if start > before or is_endless:
                heard_at = clock.monotonic()
            elif clock.monotonic() - heard_at > PATIENCE_SECONDS:
                text = f"{topic_partition} cannot be read, or an open transaction hides it"
                raise OSError(0, text)
    finally:
        if polling and not polling.done():
            polling.add_done_callback(lambda _: in_background(consumer.close))
        else:
            in_background(consumer.close)


async def read_one(admin: Admin, topic_partition: TopicPartition, offset: int) -> Record | None:
    """The record at that offset, or None if it is no longer there."""
    topic, partition = topic_partition
    if partition < (await admin.list([topic])).partitions.get(topic, 0):
        try:
            async with aclosing(read_range(admin, topic_partition, offset, offset + 1)) as chunks:
                async for chunk in chunks:
                    return chunk[0]
        except KafkaException as error:
            if code_of(error) != KafkaError._AUTO_OFFSET_RESET:
                raise
    return None


async def read_topic(
    admin: Admin,
    topic: str,
    *,
    last: int | None = None,
    follow: bool = False,
    is_ours: bool = False,
) -> AsyncIterator[tuple[TopicPartition, Record]]:
    """From the `last` offsets of each partition, or from its start. Raises one of BROKER_ERRORS."""
    listing = await admin.list([topic])
    if topic not in listing.partitions:
        code = DENIED if topic in listing.denied else MISSING
        raise CommandFailed(f"Cannot read {topic}: {describe(failure(code))}.")
    topic_partitions = [TopicPartition(topic, n) for n in range(listing.partitions[topic])]
    positions = await admin.offsets(topic_partitions, "earliest")
    if last is not None:
        ends = await admin.offsets(topic_partitions, "latest")
        positions = {tp: max(start, ends[tp] - last) for tp, start in positions.items()}
    while True:
        for tp, end in sorted((await admin.offsets(topic_partitions, "latest")).items()):
            async for chunk in read_range(admin, tp, positions[tp], end, is_ours=is_ours):
                for record in chunk:
                    yield tp, record
            positions[tp] = end
        if not follow:
            return
        await asyncio.sleep(POLL_SECONDS)
