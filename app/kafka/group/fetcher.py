"""The thread that keeps a group's lanes supplied with records. A rebalance does not stop it.

A consumer admits one caller at a time and nothing can wake its poll, so this thread makes every
call on it, and the group's membership has a consumer of its own.
"""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, groupby
from operator import attrgetter
from queue import SimpleQueue
from threading import Event
from typing import Any

import confluent_kafka as ck

from metroline.config.brokers import Broker
from metroline.core import clock
from metroline.core.threads import in_background, in_thread
from metroline.kafka.fetching import ReceiveLimit, new_consumer, poll, records_of, runs_of, stand_in
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.lane import CHUNK_BYTES, CHUNK_RECORDS, Fetched, Lane
from metroline.kafka.records import Record, TopicPartition

#: What may wait in one lane, and in all of a group's lanes that are paused.
LANE_BYTES = range(64 << 10, 1 << 20)
GROUP_BYTES = 32 << 20
#: A pause throws away what was fetched ahead, so a full lane first gets this long to make room.
GRACE_SECONDS = 0.03
_SIZE = attrgetter("size")


class Fetcher:
    def __init__(self, broker: Broker, group: str, on_error: Callable[[Lane, Any], None]) -> None:
        self._broker = broker
        self._group = group
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._newcomers: SimpleQueue[tuple[Lane, Position]] = SimpleQueue()
        self._room = Event()
        self._is_stopping = self._is_waiting = False
        # These belong to the thread.
        self._lanes: dict[tuple[str, int], Lane] = {}
        #: The offset to read next, and the leader epoch of the record before it.
        self._next: dict[Lane, tuple[int, int | None]] = {}
        self._paused: set[Lane] = set()
        #: Those whose start has yet to be checked for truncation.
        self._unchecked: set[Lane] = set()
        #: Those of them that the consumer has had from its start, and so has checked by itself.
        self._from_the_start: set[Lane] = set()
        self._needs_new_consumer = False
        self._limit = ReceiveLimit(broker.max_batch)

    def add(self, lane: Lane, start: Position) -> None:
        """It is supplied until it closes."""
        self._newcomers.put((lane, start))

    def has_room(self, _: Lane) -> None:
        if self._is_waiting:
            self._room.set()

    async def run(self) -> None:
        try:
            await in_thread(self._run)
        finally:
            self._is_stopping = True

    def _run(self) -> None:
        self._consumer = new_consumer(self._broker, self._group, self._limit)
        try:
            swept_at = 0.0
            while not self._is_stopping:
                if self._limit.has_grown or self._needs_new_consumer:
                    self._replace_consumer()
                if not self._newcomers.empty() or clock.monotonic() - swept_at > 1:
                    self._change_lanes()
                    swept_at = clock.monotonic()
                if self._unchecked:
                    self._check_for_truncation()
                is_expecting = self._paused and clock.monotonic() - self._paused_at < 5
                by_lane: dict[Any, list[Any]] = defaultdict(list)
                seconds = 0.002 if self._unchecked else 0.01 if is_expecting else 0.1
                messages = poll(self._consumer, seconds)
                for topic, its in groupby(messages, ck.Message.topic):
                    for partition, run in groupby(its, ck.Message.partition):
                        by_lane[topic, partition] += run
                supplied = {self._lanes[at]: by_lane[at] for at in by_lane if at in self._lanes}
                for lane, messages in supplied.items():
                    self._supply(lane, messages)
                self._hold_back(list(supplied))
        finally:
            self._consumer.close()

    def _replace_consumer(self) -> None:
        replaced = self._consumer
        self._consumer = new_consumer(self._broker, self._group, self._limit)
        in_background(replaced.close)
        self._paused.clear()
        self._assign(list(self._lanes.values()))
        self._from_the_start, self._needs_new_consumer = set(self._unchecked), False

    def _change_lanes(self) -> None:
        added: dict[TopicPartition, tuple[Lane, Position]] = {}
        while not self._newcomers.empty():
            lane, start = self._newcomers.get()
            added[lane.topic_partition] = (lane, start)
        if gone := [lane for at, lane in self._lanes.items() if lane.closing or at in added]:
            self._consumer.resume(_partitions(gone))  # A pause would outlast the lane.
            self._consumer.incremental_unassign(_partitions(gone))
            for lane in gone:
                del self._lanes[lane.topic_partition], self._next[lane]
                self._paused.discard(lane)
                self._unchecked.discard(lane)
                self._from_the_start.discard(lane)
        for tp, (lane, start) in added.items():
            self._lanes[tp], self._next[lane] = lane, (start.offset, start.epoch)
        if added:
            self._assign([lane for lane, _ in added.values()])

    def _assign(self, lanes: list[Lane]) -> None:
        self._consumer.incremental_assign([self._position(lane) for lane in lanes])
        self._unchecked.update(lane for lane in lanes if self._next[lane][1] is not None)

    def _position(self, lane: Lane) -> ck.TopicPartition:
        offset, epoch = self._next[lane]
        return ck.TopicPartition(*lane.topic_partition, offset, "", -1 if epoch is None else epoch)

    def _check_for_truncation(self) -> None:
        """Only a seek makes the client compare the epoch with a leader that it knows already.

        A seek fails until the partition's fetching has begun, and again once that has ended with
        an offset out of range. In that case the error is on its way to `_supply`.
        """
        for lane in list(self._unchecked):
            with suppress(ck.KafkaException):
                self._consumer.seek(self._position(lane))
                self._unchecked.remove(lane)

    def _supply(self, lane: Lane, messages: list[Any]) -> None:
        for (error, epoch), run in runs_of(messages):
            is_reset = error and error.name() == "_AUTO_OFFSET_RESET"
            if is_reset and lane in self._unchecked and lane not in self._from_the_start:
                # Only the check tells a truncated log from deleted records, and it came too late.
                self._needs_new_consumer = True
            elif error and error.name() not in ("_PARTITION_EOF", "_BAD_COMPRESSION"):
                self._loop.call_soon_threadsafe(self._on_error, lane, error)
            elif lane in self._unchecked:
                continue  # They come again after the seek.
            elif not error:
                self._give_records(lane, records_of(run), epoch)
            elif error.name() == "_PARTITION_EOF":
                self._give(lane, Fetched([], 0, max(run[0].offset(), self._next[lane][0])))
            else:
                record = stand_in(max(run[0].offset(), self._next[lane][0]), self._broker)
                self._give(lane, Fetched([record], record.size, record.offset + 1))
                self._consumer.seek(ck.TopicPartition(*lane.topic_partition, record.offset + 1))
                return

    def _give_records(self, lane: Lane, records: list[Record], epoch: int | None) -> None:
        sizes, at = [0, *accumulate(map(_SIZE, records))], 0
        while at < len(records):
            end = min(bisect_left(sizes, sizes[at] + CHUNK_BYTES), at + CHUNK_RECORDS, len(records))
            stop = records[end - 1].offset + 1
            self._give(lane, Fetched(records[at:end], sizes[end] - sizes[at], stop, epoch))
            at = end

    def _give(self, lane: Lane, fetched: Fetched) -> None:
        lane.given += fetched.size
        self._next[lane] = fetched.stop, fetched.epoch
        self._loop.call_soon_threadsafe(lane.accept, fetched)

    def _hold_back(self, lanes: list[Lane]) -> None:
        share = GROUP_BYTES // (len(self._paused) + 1)
        most = min(max(share, LANE_BYTES.start), LANE_BYTES.stop)
        deadline = clock.monotonic() + GRACE_SECONDS
        for lane in lanes:
            self._is_waiting = True
            while (is_full := lane.given - lane.taken > most) and clock.monotonic() < deadline:
                self._room.wait(GRACE_SECONDS / 3)
                self._room.clear()
            self._is_waiting = False
            if is_full:
                self._consumer.pause(_partitions([lane]))
                self._paused.add(lane)
                self._paused_at = clock.monotonic()
        if hungry := [lane for lane in self._paused if lane.given - lane.taken <= most * 3 // 4]:
            self._consumer.resume(_partitions(hungry))
            self._paused.difference_update(hungry)


def _partitions(lanes: list[Lane]) -> list[ck.TopicPartition]:
    return [ck.TopicPartition(*lane.topic_partition) for lane in lanes]
