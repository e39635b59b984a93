"""Reads many partitions at once for their keys. It blocks, so it needs a process of its own."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from itertools import compress, groupby
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException

from metroline.config.brokers import Broker
from metroline.core import clock
from metroline.core.threads import in_background
from metroline.kafka.client import CLIENT_ID
from metroline.kafka.errors import describe
from metroline.kafka.fetching import ReceiveLimit, new_consumer, poll, record_of, runs_of
from metroline.kafka.records import Record, TopicPartition

#: Is given a topic and keys from it, and returns the wanted ones.
Choose = Callable[[str, set[bytes | None]], Awaitable[set[bytes | None]]]

SILENT_SECONDS = 8.0
OUT_OF_TIME = "there is too much to read in one search. Give a later `since`"


class KeyScanner:
    def __init__(self, broker: Broker, ranges: Mapping[TopicPartition, tuple[int, int]]) -> None:
        self._stops = {tp: stop for tp, (_, stop) in ranges.items()}
        self._next = {tp: start for tp, (start, _) in ranges.items()}
        self._broker, self._limit = broker, ReceiveLimit(broker.max_batch)
        self._connect()
        #: Why a partition was not read to its end.
        self.unread: dict[TopicPartition, str] = {}

    def _connect(self) -> None:
        self._consumer = new_consumer(self._broker, CLIENT_ID, self._limit, 10)
        self._consumer.incremental_assign(
            [ck.TopicPartition(*tp, self._next[tp]) for tp in self._stops]
        )

    async def records(
        self, choose: Choose, seconds: float
    ) -> AsyncIterator[tuple[TopicPartition, Record, int | None]]:
        """Yield the records whose keys are chosen, each with its leader epoch."""
        began = heard_at = clock.monotonic()
        while self._stops and (now := clock.monotonic()) < began + seconds:
            if now - heard_at > SILENT_SECONDS:
                self.unread |= dict.fromkeys(self._stops, "the broker does not answer")
                self._stops.clear()
            if self._limit.has_grown:
                in_background(self._consumer.close)
                self._connect()
            for tp, messages in _by_partition(poll(self._consumer, 0.1)):
                for (error, epoch), run in runs_of(messages) if tp in self._stops else ():
                    heard_at = clock.monotonic()
                    if error and error.name() == "_BAD_COMPRESSION":
                        self._pass_over(tp, run[0].offset())
                        break
                    if error:
                        self._meet(tp, error)
                        continue
                    keys = list(map(ck.Message.key, run))
                    if wanted := await choose(tp.topic, set(keys)):
                        for message in compress(run, map(wanted.__contains__, keys)):
                            yield tp, record_of(message), epoch
                    self._next[tp] = run[-1].offset() + 1
                    if self._next[tp] >= self._stops.get(tp, 2**63):
                        self._end(tp)
        self.unread |= dict.fromkeys(self._stops, OUT_OF_TIME)
        in_background(self._consumer.close)

    def _pass_over(self, topic_partition: TopicPartition, batch: int) -> None:
        """The client does not tell where a batch ends, so it is passed one offset at a time."""
        if topic_partition in self._stops:
            cause = f"the batch at offset {batch} is damaged, or over max-batch"
            self.unread[topic_partition] = cause
            self._next[topic_partition] = max(batch, self._next[topic_partition]) + 1
            self._consumer.seek(ck.TopicPartition(*topic_partition, self._next[topic_partition]))

    def _meet(self, topic_partition: TopicPartition, error: KafkaError) -> None:
        if topic_partition in self._stops and error.name() != "_PARTITION_EOF":
            is_gone = error.name() == "_AUTO_OFFSET_RESET"
            cause = "records were deleted meanwhile" if is_gone else describe(KafkaException(error))
            self.unread[topic_partition] = cause
        self._end(topic_partition)

    def _end(self, topic_partition: TopicPartition) -> None:
        if self._stops.pop(topic_partition, None) is not None:
            self._consumer.incremental_unassign([ck.TopicPartition(*topic_partition)])


def _by_partition(messages: list[Any]) -> list[tuple[TopicPartition, list[Any]]]:
    topics, numbers = map(ck.Message.topic, messages), map(ck.Message.partition, messages)
    runs, start = [], 0
    for tp, run in groupby(zip(topics, numbers, strict=True)):
        end = start + len(list(run))
        runs.append((TopicPartition._make(tp), messages[start:end]))
        start = end
    return runs
