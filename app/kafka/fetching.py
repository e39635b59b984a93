"""How records are fetched, in a group or outside one, and what librdkafka's messages become."""

import gc
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import confluent_kafka as ck

from metroline.config.brokers import Broker
from metroline.kafka.client import settings_of
from metroline.kafka.records import NOT_UNPACKED, Record
from metroline.message import Headers, size_of

log = logging.getLogger(__name__)

#: A record ends a fetch's wait at once, but a partition that is resumed has to sit it out.
FETCH_WAIT_MS = 100
MOST_AT_ONCE = 1024
#: What Python's objects cost for a record, and for each of its headers.
OVERHEAD_BYTES = 200
FETCH_BYTES = 2 << 20
#: The most that librdkafka can be told to receive.
NO_LIMIT = 2**31 - 1


class ReceiveLimit:
    """librdkafka's receive.message.max.bytes, which bounds a response and a zstd batch unpacked.

    On a larger response the client hangs up and asks again for ever, which stops every partition
    of that broker. The broker has accepted that batch, so the limit grows to let it through.
    """

    def __init__(self, batch_bytes: int) -> None:
        # A zstd frame need not state its size. librdkafka then triples its buffer until the batch
        # fits, and gives up as soon as the next buffer would pass the limit.
        self.bytes = min(3 * batch_bytes, NO_LIMIT)
        #: The consumer has met a larger response, and must be replaced by a new one.
        self.has_grown = False

    def on_error(self, error: ck.KafkaError) -> None:
        found = re.search(r"(\S+): Receive failed: Invalid response size (\d+)", error.str())
        # Only a connection that is up has fetched. Another protocol's reply also looks like a size.
        if found and "in state UP" in error.str() and (size := int(found[2])) > self.bytes:
            self.bytes, self.has_grown = min(size + FETCH_BYTES, NO_LIMIT), True
            log.warning(
                "%s sends a batch of about %d bytes, which is over max-batch. It is read all the "
                "same. To keep such batches out, lower the topic's max.message.bytes.",
                found[1],
                size,
            )


def new_consumer(
    broker: Broker, group: str, limit: ReceiveLimit, wait_ms: int = FETCH_WAIT_MS
) -> ck.Consumer:
    """It is told its partitions and offsets, and neither joins its group nor commits."""
    settings = {
        "group.id": group,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "enable.partition.eof": True,
        "check.crcs": True,
        "fetch.wait.max.ms": wait_ms,
        "fetch.error.backoff.ms": 100,
        # A pause throws away what was fetched ahead, so that is kept small.
        "queued.max.messages.kbytes": 1024,
        "fetch.queue.backoff.ms": 2,
        "fetch.max.bytes": FETCH_BYTES,
        "max.partition.fetch.bytes": 256 << 10,
        "receive.message.max.bytes": limit.bytes,
        "error_cb": limit.on_error,
    }
    limit.has_grown = False
    return ck.Consumer(settings_of(broker) | settings)


def poll(consumer: ck.Consumer, seconds: float) -> list[Any]:
    """Return as soon as there is a message. `consume` alone would wait for a whole batch."""
    if messages := consumer.consume(MOST_AT_ONCE, 0):
        return messages
    first = consumer.poll(seconds)
    return [] if first is None else [first, *consumer.consume(MOST_AT_ONCE, 0)]


def runs_of(messages: list[Any]) -> Iterator[tuple[tuple[Any, int | None], list[Any]]]:
    """Group one partition's messages by leader epoch. Each error is a run of its own."""
    epoch = messages[0].leader_epoch()
    if epoch == messages[-1].leader_epoch() and not any(map(ck.Message.error, messages)):
        yield (None, epoch), messages
        return
    for (is_error, epoch), run in groupby(messages, lambda m: (bool(m.error()), m.leader_epoch())):
        if is_error:
            yield from [((one.error(), epoch), [one]) for one in run]
        else:
            yield (None, epoch), list(run)


def records_of(messages: list[Any]) -> list[Record]:
    """The same as `record_of` for each, but faster where none has headers."""
    with suppress(SystemError, UnicodeDecodeError):
        if not any(map(ck.Message.headers, messages)):
            parts = (ck.Message.key, ck.Message.value, ck.Message.offset, ck.Message.timestamp)
            rows: Any = zip(*[map(part, messages) for part in parts], strict=True)
            new, appended, base = tuple.__new__, ck.TIMESTAMP_LOG_APPEND_TIME, OVERHEAD_BYTES
            return [
                new(
                    Record,
                    (k, v, (), at, time, +(kind == appended), len(k or b"") + len(v or b"") + base),
                )
                for k, v, at, (kind, time) in rows
            ]
    return list(map(record_of, messages))


def record_of(message: Any) -> Record:
    kind, timestamp = message.timestamp()
    try:
        headers = message.headers() or ()
    except (SystemError, UnicodeDecodeError):
        headers = _without_odd_names(message)
    key, value = message.key(), message.value()
    size = size_of(key, value, headers) + OVERHEAD_BYTES * (1 + len(headers))
    is_appended = int(kind == ck.TIMESTAMP_LOG_APPEND_TIME)
    return Record(key, value, headers, message.offset(), timestamp, is_appended, size)


def _without_odd_names(message: Any) -> Headers:
    """For a name that is not UTF-8 the client leaves a hole in its pair, and reading that crashes.

    The name becomes U+FFFD, as in Kafka's Java client.
    """
    pairs = []
    with suppress(SystemError, UnicodeDecodeError):
        pairs = [gc.get_referents(pair)[::-1] for pair in message.headers()]
    return [(pair[0], pair[1]) if pair[1:] else ("\ufffd", pair[0]) for pair in pairs]


def stand_in(offset: int, broker: Broker) -> Record:
    """For a record whose batch is too large to be unpacked. No flow runs on it."""
    headers = [(NOT_UNPACKED, broker.max_batch.to_bytes(8))]
    return Record(None, None, headers, offset, size=OVERHEAD_BYTES)
