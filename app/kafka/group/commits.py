"""Commits what each lane has finished: once a second, and whenever an agent asks."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress

from metroline.core.health import HealthCondition
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.lane import Lane
from metroline.kafka.records import TopicPartition

INTERVAL_SECONDS = 1.0
COMMIT_SECONDS = 2.0
#: A rebalance or a change of coordinator takes less, and is no cause for alarm.
PATIENCE_SECONDS = 5.0

#: Gives the refusals, or raises one of BROKER_ERRORS.
Send = Callable[[Mapping[TopicPartition, Position]], Awaitable[Mapping[TopicPartition, Exception]]]


class Commits:
    def __init__(
        self,
        send: Send,
        about: str,
        lanes: Mapping[TopicPartition, Lane],
        condition: HealthCondition,
    ) -> None:
        #: This member, as the commits' notes name it.
        self.owner = ""
        self._send = send
        self._about = about
        self._lanes = lanes
        self._condition = condition
        self._one_at_a_time = asyncio.Lock()
        self._asking: set[Lane] = set()
        self._leaving: set[Lane] = set()
        self._asked = asyncio.Event()
        self._failing_since: float | None = None
        self.soon = self._asked.set

    async def run(self) -> None:
        with self._condition:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(INTERVAL_SECONDS):
                        await self._asked.wait()
                self._asked.clear()
                if await self.now(self._lanes.values()):
                    await asyncio.sleep(INTERVAL_SECONDS / 4)

    async def now(self, lanes: Collection[Lane]) -> Exception | None:
        """Lanes that ask while a commit is under way share the next one."""
        self._asking.update(lanes)
        try:
            async with asyncio.timeout(COMMIT_SECONDS), self._one_at_a_time:
                asking, self._asking = self._asking, set()
                if not (due := [one for one in asking if one.needs_commit and self._is_ours(one)]):
                    self._note_idleness()
                    return None
                failure = next(iter((await self._commit(due, self.owner)).values()), None)
        except BROKER_ERRORS as error:
            failure = error
        self._note(failure)
        return failure

    async def let_go(self, lane: Lane) -> Exception | None:
        """The last commit of a closed lane, for which its next owner waits."""
        self._leaving.add(lane)
        failure = None
        try:
            async with asyncio.timeout(COMMIT_SECONDS), self._one_at_a_time:
                self._leaving = set(filter(self._is_ours, self._leaving))
                if lane in self._leaving:
                    refusals = await self._commit(due := list(self._leaving), "")
                    self._leaving -= {one for one in due if one.topic_partition not in refusals}
                    failure = refusals.get(lane.topic_partition)
        except BROKER_ERRORS as error:
            failure = error
        return failure

    def _is_ours(self, lane: Lane) -> bool:
        return self._lanes.get(lane.topic_partition) is lane

    async def _commit(self, lanes: list[Lane], owner: str) -> Mapping[TopicPartition, Exception]:
        versions = [lane.offsets.version for lane in lanes]
        positions = {lane.topic_partition: lane.position(owner) for lane in lanes}
        refusals = await self._send(positions)
        for lane, version in zip(lanes, versions, strict=True):
            if lane.topic_partition not in refusals:
                lane.committed, lane.committed_version = (
                    positions[lane.topic_partition].offset,
                    version,
                )
        return refusals

    def _note_idleness(self) -> None:
        """Having nothing to commit does not show that a commit would be taken."""
        if self._failing_since and not any(lane.needs_commit for lane in self._lanes.values()):
            self._failing_since = None
            self._condition.withdraw()

    def _note(self, failure: Exception | None) -> None:
        if failure is None:
            self._failing_since = None
            self._condition.resolve()
        elif self._failing_since is None:
            self._failing_since = time.monotonic()
        elif time.monotonic() - self._failing_since > PATIENCE_SECONDS:
            self._condition.report(
                f"Cannot commit the offsets of {self._about}: {describe(failure)}."
            )
