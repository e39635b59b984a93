"""Commits what each lane has finished: once a second, and whenever an agent asks."""

import asyncio
from collections.abc import Collection, Mapping

from metroline.core import clock
from metroline.core.health import HealthCondition
from metroline.core.waiting import wait_at_most
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.group.group_offsets import GroupOffsets, Refusals
from metroline.kafka.lane import Lane
from metroline.kafka.records import TopicPartition

INTERVAL_SECONDS = 1.0
COMMIT_SECONDS = 2.0
#: A rebalance or a change of coordinator takes less, and is no cause for alarm.
PATIENCE_SECONDS = 5.0


class Commits:
    def __init__(
        self,
        offsets: GroupOffsets,
        about: str,
        lanes: Mapping[TopicPartition, Lane],
        condition: HealthCondition,
    ) -> None:
        #: This member, as the commits' metadata names it.
        self.owner = ""
        self._offsets = offsets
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
                await wait_at_most(INTERVAL_SECONDS, self._asked.wait())
                self._asked.clear()
                if await self.now(self._lanes.values()):
                    await asyncio.sleep(INTERVAL_SECONDS / 4)

    async def now(self, lanes: Collection[Lane]) -> Exception | None:
        """Lanes that ask while a commit is under way share the next one."""
        self._asking.update(lanes)
        try:
            async with asyncio.timeout(COMMIT_SECONDS), self._one_at_a_time:
                asking, self._asking = self._asking - self._leaving, set()
                if not (due := [one for one in asking if one.needs_commit and self._is_ours(one)]):
                    self._note_idleness()
                    return None
                failure = next(iter((await self._commit(due, self.owner)).values()), None)
        except BROKER_ERRORS as error:
            failure = error
        self._note(failure)
        return failure

    async def let_go(self, lane: Lane) -> Exception | None:
        """Make a closed lane's last commit, for which its next owner waits. Return its failure.

        Kafka takes a commit from any member. If an earlier try was stored and only its answer was
        lost, another would wipe out the next owner's claim, so the stored commit is read first.
        """
        self._leaving.add(lane)
        try:
            async with asyncio.timeout(COMMIT_SECONDS), self._one_at_a_time:
                self._leaving = set(filter(self._is_ours, self._leaving))
                if lane not in self._leaving:
                    return None
                due = {one.topic_partition: one for one in self._leaving}
                for tp, stored in (await self._offsets.committed(list(due))).items():
                    if stored.note.owner != self.owner and (gone := due.pop(tp, None)):
                        gone.committed_version = gone.offsets.version
                        self._leaving.remove(gone)
                lanes = list(filter(self._is_ours, due.values()))
                refusals = await self._commit(lanes, "") if lanes else {}
                self._leaving -= {one for one in lanes if one.topic_partition not in refusals}
                return refusals.get(lane.topic_partition)
        except BROKER_ERRORS as error:
            return error

    def _is_ours(self, lane: Lane) -> bool:
        return self._lanes.get(lane.topic_partition) is lane

    async def _commit(self, lanes: list[Lane], owner: str) -> Refusals:
        versions = [lane.offsets.version for lane in lanes]
        positions = {lane.topic_partition: lane.position(owner) for lane in lanes}
        refusals = await self._offsets.commit(positions)
        for lane, version in zip(lanes, versions, strict=True):
            if lane.topic_partition not in refusals:
                lane.committed = positions[lane.topic_partition].offset
                lane.committed_version = version
        return refusals

    def _note_idleness(self) -> None:
        """Drop the alarm without logging a recovery, since no commit has succeeded."""
        if self._failing_since and not any(lane.needs_commit for lane in self._lanes.values()):
            self._failing_since = None
            self._condition.withdraw()

    def _note(self, failure: Exception | None) -> None:
        if failure is None:
            self._failing_since = None
            self._condition.resolve()
        elif self._failing_since is None:
            self._failing_since = clock.monotonic()
        elif clock.monotonic() - self._failing_since > PATIENCE_SECONDS:
            self._condition.report(
                f"Cannot commit the offsets of {self._about}: {describe(failure)}."
            )
