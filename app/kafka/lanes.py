"""The lanes of one session: opening them, finding where they start, and giving them up."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from metroline.config.brokers import OffsetReset
from metroline.health import Health
from metroline.kafka.client import BROKER_ERRORS, CALL_SECONDS, RETRY_SECONDS, describe
from metroline.kafka.commits import Commits
from metroline.kafka.decoding import Fetched
from metroline.kafka.fetcher import Fetcher
from metroline.kafka.lane import Lane
from metroline.kafka.partitions import look_up
from metroline.kafka.records import HeldUp, Place
from metroline.kafka.session import Session
from metroline.kafka.topic_ids import topic_ids

log = logging.getLogger(__name__)

#: For the work in flight at a rebalance or a stop.
DRAIN_SECONDS = 10.0
WATCH_SECONDS = 2.0


class Lanes:
    def __init__(
        self,
        session: Session,
        group: str,
        connection: str,
        health: Health,
        offset_resets: Mapping[str, OffsetReset],
        hand_over: Callable[[Lane], Awaitable[None]],
    ) -> None:
        self.open: dict[Place, Lane] = {}
        self._session = session
        self._about = f"the group {group} on {connection}"
        self._health = health
        self._offset_resets = offset_resets
        self._hand_over = hand_over
        self._fetcher = Fetcher(session.client, connection, self.open, self._on_out_of_range)
        self._commits = Commits(session, self._about, self.open, health.concern())
        #: Where a replaced lane's successor starts.
        self._resume_at: dict[Place, int] = {}
        #: A lane opened during a release would never be closed.
        self._changing = asyncio.Lock()
        self._topic_ids: dict[Place, bytes] = {}
        self._assigned = asyncio.Event()
        self._settling = asyncio.Lock()
        self._tasks = asyncio.TaskGroup()
        self.fetch_soon = self._fetcher.wake
        self.commit_soon = self._commits.soon

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._fetcher.run())
            self._tasks.create_task(self._watch_for_new_topics())
            await self._commits.run()

    async def assign(self, places: list[Place]) -> None:
        async with self._changing:
            for place in places:
                self.open[place] = Lane(self, place, self._health.concern())
            for lane in self.open.values():
                await self._hand_over(lane)
            self._assigned.set()

    async def release(self) -> None:
        """Drain all lanes against one deadline, then commit while they are still ours."""
        async with self._changing:
            if not self.open:
                return
            await asyncio.gather(*(lane.close(DRAIN_SECONDS) for lane in self.open.values()))
            if failure := await self._commits.now():
                log.warning(
                    "The last commit of %s failed, so some records will be repeated: %s",
                    self._about,
                    describe(failure),
                )
            for lane in self.open.values():
                lane.concern.withdraw()
            self.open.clear()
            self._resume_at.clear()
            self._topic_ids.clear()

    # What a lane asks of its owner.

    async def commit(self, lane: Lane) -> None:
        await self._commits.now(lane)

    async def locate(self, lane: Lane) -> int:
        if (offset := self._resume_at.get(lane.place)) is not None:
            return offset
        failures = 0
        while True:
            try:
                lane.committed = offset = (await self._committed(lane.topic)).get(lane.partition)
                if offset is None:
                    offset = await self._earliest(lane)
            except BROKER_ERRORS as error:
                if (failures := failures + 1) > 10:
                    reason = describe(error)
                    lane.concern.report(f"Cannot find the offsets of {self._about}: {reason}.")
                await lane.sleep(min(failures / 10, RETRY_SECONDS))
            else:
                lane.concern.resolve()
                return offset

    def redeliver(self, lane: Lane, error: BaseException) -> None:
        foreseen = isinstance(error, (*BROKER_ERRORS, HeldUp))
        if not foreseen:
            log.error("%s failed", lane.place, exc_info=error)
        lane.concern.report(f"{lane.place} is held up, and starts again: {describe(error)}.")
        self._spawn(self._replace(lane, RETRY_SECONDS))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.create_task(work)

    async def _replace(self, lane: Lane, pause: float, offset: int | None = None) -> None:
        await lane.close(DRAIN_SECONDS if offset is None else 0)
        await asyncio.sleep(pause)
        async with self._changing:
            if self.open.get(lane.place) is not lane:
                return
            if (offset := lane.offsets.safe if offset is None else offset) is not None:
                self._resume_at[lane.place] = offset
            self.open[lane.place] = successor = Lane(self, lane.place, lane.concern)
            await self._hand_over(successor)
        # The reason stands until the successor has lasted, so a lasting fault is logged once.
        await asyncio.sleep(3 * RETRY_SECONDS)
        if not successor.closing:
            successor.concern.resolve()

    async def _committed(self, topic: str) -> dict[int, int]:
        """`latest` is settled once, for the whole topic: a partition added later is read whole."""
        if self._offset_resets[topic] == "earliest":
            return await self._session.committed(topic)
        async with self._settling:
            if not await self._session.committed(topic):
                places = [Place(topic, number) for number in self._session.partitions_of(topic)]
                ends = await look_up(self._session.client, places, "latest")
                async with asyncio.timeout(CALL_SECONDS):
                    for refusal in (await self._session.commit(ends)).values():
                        raise refusal
            return await self._session.committed(topic)

    async def _earliest(self, lane: Lane) -> int:
        return (await look_up(self._session.client, [lane.place], "earliest"))[lane.place]

    # When the log no longer holds a lane's position.

    def _on_out_of_range(self, lane: Lane) -> None:
        lane.fetch_not_before = math.inf
        self._spawn(self._reset(lane))

    async def _reset(self, lane: Lane) -> None:
        try:
            offset = await self._earliest(lane)
        except BROKER_ERRORS as error:
            log.warning("%s: cannot find where to go on: %s", lane.place, describe(error))
            await asyncio.sleep(RETRY_SECONDS)
        else:
            position = lane.position or 0
            went_back = offset < position
            log.error(
                "%s: offset %d is out of range, because %s. Going on at the earliest, %d.",
                lane.place,
                position,
                "the topic was re-created or cut short" if went_back else "records were deleted",
                offset,
            )
            if went_back:
                self._topic_ids.pop(lane.place, None)
                await self._replace(lane, 0, offset)  # Its offsets mean nothing in the new log.
            else:
                lane.accept(Fetched(b"", position, offset))
        lane.fetch_not_before = 0
        self.fetch_soon()

    async def _watch_for_new_topics(self) -> None:
        """A topic that is re-created and refilled past a lane's position fails no fetch."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(WATCH_SECONDS):
                    await self._assigned.wait()
            self._assigned.clear()
            lanes, client = list(self.open.values()), self._session.client
            if not lanes:
                continue
            try:
                ids = await topic_ids(
                    client, client.get_random_node(), {one.topic for one in lanes}
                )
                for lane in lanes:
                    if (now := ids.get(lane.topic)) and not lane.closing:
                        await self._start_over_if_new(lane, now)
            except BROKER_ERRORS as error:
                log.debug("The topics of %s cannot be looked at: %s", self._about, describe(error))

    async def _start_over_if_new(self, lane: Lane, topic_id: bytes) -> None:
        if self._topic_ids.setdefault(lane.place, topic_id) != topic_id:
            offset = await self._earliest(lane)
            self._topic_ids[lane.place] = topic_id
            log.error("%s: the topic was re-created. Going on at its start.", lane.place)
            self._spawn(self._replace(lane, 0, offset))
