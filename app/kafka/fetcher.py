"""Keeps every lane that has room supplied with records. It never waits for an agent."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

from aiokafka import AIOKafkaClient, errors

from metroline.kafka.client import BROKER_ERRORS, RETRY_SECONDS, describe
from metroline.kafka.lane import Lane
from metroline.kafka.partitions import FetchReply, fetch, leader_of
from metroline.kafka.records import Place

#: A record ends a fetch's wait at once, but a lane that gets room again has to sit it out.
IDLE_WAIT_MS = 500
BUSY_WAIT_MS = 25
#: What a group's lanes may fetch at a time, between them and each.
GROUP_BYTES = 8 << 20
LANE_BYTES = range(32 << 10, 512 << 10)
#: A change of leader takes less, and is no cause for alarm.
PATIENCE_SECONDS = 10.0


class Fetcher:
    def __init__(
        self,
        client: AIOKafkaClient,
        connection: str,
        lanes: Mapping[Place, Lane],
        on_out_of_range: Callable[[Lane], None],
    ) -> None:
        self._client = client
        self._connection = connection
        self._lanes = lanes
        self._on_out_of_range = on_out_of_range
        self._busy_leaders: set[int] = set()
        self._failing_since: dict[Place, float] = {}
        self._wake = asyncio.Event()
        self.wake = self._wake.set

    async def run(self) -> None:
        async with asyncio.TaskGroup() as fetches:
            while True:
                self._wake.clear()
                for leader, lanes in self._hungry_lanes().items():
                    self._busy_leaders.add(leader)
                    fetches.create_task(self._fetch(leader, lanes))
                with suppress(TimeoutError):
                    async with asyncio.timeout(RETRY_SECONDS / 2):
                        await self._wake.wait()

    def _hungry_lanes(self) -> dict[int, list[Lane]]:
        by_leader = defaultdict(list)
        for lane in self._lanes.values():
            if lane.wants_records:
                leader = leader_of(self._client, lane.place)
                if leader is None:
                    self._back_off(lane, errors.LeaderNotAvailableError())
                elif leader not in self._busy_leaders:
                    by_leader[leader].append(lane)
        return by_leader

    async def _fetch(self, leader: int, lanes: list[Lane]) -> None:
        random.shuffle(lanes)  # Only the first is sure to get a batch that is larger than asked.
        positions = {lane.place: lane.position for lane in lanes if lane.position is not None}
        some_may_resume = any(not lane.wants_records for lane in self._lanes.values())
        wait_ms = BUSY_WAIT_MS if some_may_resume else IDLE_WAIT_MS
        size = min(max(GROUP_BYTES // (len(self._lanes) or 1), LANE_BYTES.start), LANE_BYTES.stop)
        sent_at = time.time_ns() // 1_000_000
        try:
            replies = await fetch(self._client, leader, positions, wait_ms, size)
        except BROKER_ERRORS as error:
            for lane in lanes:
                self._back_off(lane, error)
        else:
            for lane in lanes:
                reply = replies.get(lane.place)
                if reply and not lane.closing and lane.position == positions[lane.place]:
                    self._deliver(lane, reply, sent_at)
        self._busy_leaders.remove(leader)
        self.wake()

    def _deliver(self, lane: Lane, reply: FetchReply, sent_at: int) -> None:
        if reply.error_code == errors.OffsetOutOfRangeError.errno:
            self._on_out_of_range(lane)
        elif reply.error_code:
            self._back_off(lane, errors.for_code(reply.error_code)())
        else:
            if self._failing_since.pop(lane.place, None):
                lane.concern.resolve()
            lane.end = reply.end
            if reply.fetched.stop > reply.fetched.start:
                lane.accept(reply.fetched)
            if reply.fetched.stop >= reply.end:
                lane.fetched_all_at = sent_at

    def _back_off(self, lane: Lane, error: Exception) -> None:
        now = time.monotonic()
        failing_for = now - self._failing_since.setdefault(lane.place, now)
        lane.fetch_not_before = now + min(0.1 + failing_for, RETRY_SECONDS)
        self._client.force_metadata_update()
        denied = isinstance(error, errors.TopicAuthorizationFailedError)
        if not lane.closing and (denied or failing_for > PATIENCE_SECONDS):
            what = lane.topic if denied else "some partitions"
            lane.concern.report(f"Cannot read {what} on {self._connection}: {describe(error)}.")
