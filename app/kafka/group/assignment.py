"""The partitions that this worker has in a group: opening their lanes, and giving them up.

A partition changes hands through its commit. The old owner lets running work finish, and then
commits with no owner in the metadata. The new one waits for that, and commits its own name.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from metroline.core import clock
from metroline.core.health import Health
from metroline.kafka.admin.topics import Topics
from metroline.kafka.errors import BROKER_ERRORS, REBALANCING, code_of, describe, failure
from metroline.kafka.group.commit_metadata import CompletedOffsets, Position, owner_tag
from metroline.kafka.group.commits import Commits
from metroline.kafka.group.fetcher import Fetcher
from metroline.kafka.group.group_offsets import Backup, GroupOffsets
from metroline.kafka.group.handover import Handover, Latest, PendingPartition
from metroline.kafka.group.membership import Membership
from metroline.kafka.lane import Lane, Serve
from metroline.kafka.records import HeldUp, TopicPartition

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
#: How long a lane's last commit is tried. A rebalance extends it, unless the worker is leaving.
LET_GO_SECONDS = 2.0
#: A change of leader or of coordinator takes less, and is no cause for alarm.
PATIENCE_SECONDS = 10.0


class Reading(NamedTuple):
    serve: Serve
    #: Where the topic ended, if a new group is not to read it from its start.
    latest: Latest | None = None


class Assignment:
    def __init__(
        self,
        membership: Membership,
        group: str,
        topics: Topics,
        health: Health,
        readings: Mapping[str, Reading],
        drain_seconds: float,
        backup: Backup | None = None,
    ) -> None:
        self.lanes: dict[TopicPartition, Lane] = {}
        self.pending: dict[TopicPartition, PendingPartition] = {}
        self._topics = topics
        self._about = f"the group {group} on {topics.connection}"
        self._health = health
        self._readings = readings
        self._drain_seconds = drain_seconds
        self._group, self._shelf = group, backup.shelf if backup else None
        offsets = GroupOffsets(membership, group, backup)
        self._timeout = drain_seconds + PATIENCE_SECONDS
        self._handover = Handover(offsets, group, topics.connection, self._timeout)
        self._fetcher = Fetcher(topics.broker, group, self._on_fetch_error)
        self._commits = Commits(offsets, self._about, self.lanes, health.condition())
        self._topic_partitions: set[TopicPartition] = set()
        self._is_suspended = self._is_releasing = self._is_over = False
        self._closing: dict[Lane, asyncio.Task[None]] = {}
        self._wanted = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self.fetch, self.has_room = self._fetcher.add, self._fetcher.has_room
        self.commit_soon = self._commits.soon
        self.open_soon = self._wanted.set

    async def run(self) -> None:
        try:
            async with self._tasks:
                for work in (self._fetcher.run(), self._open_pending(), self._watch_topics()):
                    self._tasks.create_task(work)
                await self._commits.run()
        finally:
            await self._abandon()

    async def _abandon(self) -> None:
        """Close every lane, or its task would run on beside the lanes of the next assignment."""
        lanes = {*self.lanes.values(), *self._closing}
        self._withdraw_conditions()
        self._topic_partitions, self._is_over = set(), True
        for left in (self.lanes, self.pending, self._closing):
            left.clear()
        for lane in lanes:
            lane.stop_intake()
        await asyncio.gather(*(lane.close(self._drain_seconds) for lane in lanes))
        for lane in lanes:
            lane.condition.withdraw()

    def _withdraw_conditions(self) -> None:
        for lane in self.lanes.values():
            lane.condition.withdraw()
        for pending in self.pending.values():
            pending.condition.withdraw()

    # What the group decides.

    def change(self, member: str, topic_partitions: set[TopicPartition]) -> None:
        """Follow a rebalance. The lanes of partitions that stay go on undisturbed."""
        if self._is_over:
            return
        if owner_tag(member) != self._commits.owner:
            self.lose()
        self._commits.owner = owner_tag(member)
        self._is_suspended = self._is_releasing = False
        self._keep_only(topic_partitions)
        for tp in topic_partitions - self.lanes.keys() - self.pending.keys():
            self.pending[tp] = PendingPartition(self._health.condition())
        self._wanted.set()

    def _keep_only(self, topic_partitions: set[TopicPartition]) -> None:
        self._topic_partitions = topic_partitions
        for tp in self.pending.keys() - topic_partitions:
            (pending := self.pending.pop(tp)).condition.withdraw()
            if pending.last_lane:
                self.lanes[tp] = pending.last_lane
        for tp in self.lanes.keys() - topic_partitions:
            self._close(self.lanes[tp])

    def lose(self) -> None:
        """Others may have had the partitions, so nothing of these lanes may be committed."""
        self._topic_partitions = set()
        self._withdraw_conditions()
        for lane in self.lanes.values():
            self._close(lane)
        self.lanes.clear()
        self.pending.clear()

    def suspend(self, is_suspended: bool) -> None:
        """While it is not known whether the group still counts this worker in, nothing starts."""
        self._is_suspended = is_suspended
        for lane in self.lanes.values() if is_suspended else ():
            self._close(lane)

    async def release(self) -> None:
        """Drain all lanes against one deadline, and let go of them."""
        self._is_releasing = True
        self._keep_only(set())
        if self._closing:
            await asyncio.wait(self._closing.values())

    async def drain(self, topics: Collection[str]) -> None:
        """Close these topics' lanes, and keep the partitions. New ones open once they are read."""
        for lane in self.lanes.values():
            if lane.topic in topics:
                self._close(lane)
        # One that was lost is still draining, though it is no longer among the lanes.
        draining = [lane for lane in self._closing if lane.topic in topics]
        await asyncio.gather(*(lane.ended(self._drain_seconds) for lane in draining))

    async def commit_all(self) -> None:
        await self._commits.now(self.lanes.values())

    # Opening and closing.

    async def _open_pending(self) -> None:
        while True:
            await self._wanted.wait()
            began = clock.monotonic()
            closing = {lane.topic_partition for lane in self._closing}
            read = {tp: one for tp, one in self.pending.items() if self._is_read(tp)}
            ready = {tp: one for tp, one in read.items() if tp not in closing}
            if ready and not self._is_suspended and (admin := self._topics.admin):
                latest = {t: r.latest for t, r in self._readings.items() if r.latest is not None}
                owner = self._commits.owner
                try:
                    self._open(await self._handover.claim(admin, owner, ready, latest), ready)
                except BROKER_ERRORS as error:
                    for one in ready.values():
                        if began - one.since > PATIENCE_SECONDS:
                            text = f"Cannot find the offsets of {self._about}: {describe(error)}."
                            one.condition.report(text)
            if sinces := [one.since for tp, one in self.pending.items() if self._is_read(tp)]:
                waited = began - max(sinces)
                await asyncio.sleep(min(max(waited / 10, 0.02), RETRY_SECONDS))
            else:
                self._wanted.clear()

    def _is_read(self, topic_partition: TopicPartition) -> bool:
        """During a reload, the group gives partitions for which there is no agent."""
        return topic_partition.topic in self._readings

    def _open(
        self,
        starts: Mapping[TopicPartition, Position],
        asked: Mapping[TopicPartition, PendingPartition],
    ) -> None:
        for tp, start in starts.items():
            is_wanted = self.pending.get(tp) is asked[tp]
            if not is_wanted and (tp in self.pending or start.note.owner != self._commits.owner):
                continue
            self.lanes[tp] = lane = Lane(
                self, tp, start, asked[tp].condition, self._group, self._shelf
            )
            lane.is_new = asked[tp].is_new
            if not is_wanted:  # It has moved on while it was being claimed.
                self._close(lane)
                continue
            if self.pending.pop(tp).resume_at:
                self._tasks.create_task(_resolve_if_it_lasts(lane))
            else:
                lane.condition.resolve()
            if self._is_read(tp):
                lane.open(self._readings[tp.topic].serve)
            else:
                self._close(lane)

    def _close(
        self, lane: Lane, pause: float = 0, mend: Callable[[Position], Position] | None = None
    ) -> None:
        """If the partition is still ours afterwards, a new lane goes on from there."""
        if lane not in self._closing:
            lane.stop_intake()
            self._closing[lane] = self._tasks.create_task(self._drain(lane, pause, mend))

    async def _drain(
        self, lane: Lane, pause: float, mend: Callable[[Position], Position] | None
    ) -> None:
        tp = lane.topic_partition
        await lane.close(self._drain_seconds)
        if self.lanes.get(tp) is lane:
            await lane.save_bookmarks()
            if tp in self._topic_partitions and not (self._is_read(tp) or self._is_suspended):
                await self._commits.now([lane])  # Its next lane may be long in coming.
        deadline = clock.monotonic() + pause
        while tp in self._topic_partitions and (self._is_suspended or clock.monotonic() < deadline):
            await asyncio.sleep(0.05)
        if tp not in self._topic_partitions:
            await self._let_go(lane)
        del self._closing[lane]
        if self.lanes.get(tp) is lane:
            del self.lanes[tp]
            if tp not in self._topic_partitions:
                lane.condition.withdraw()
            else:
                self.pending[tp] = pending = PendingPartition(lane.condition, last_lane=lane)
                if pause or mend or lane.needs_commit:
                    pending.resume_at = mend(lane.position()) if mend else lane.position()
        self._wanted.set()

    async def _let_go(self, lane: Lane) -> None:
        refusal: Exception | None = TimeoutError()
        deadline = clock.monotonic() + self._timeout
        with suppress(TimeoutError):
            async with asyncio.timeout(LET_GO_SECONDS) as timeout:
                while refusal := await self._commits.let_go(lane):
                    can_wait = not self._is_releasing and clock.monotonic() < deadline
                    if can_wait and code_of(refusal) == REBALANCING:
                        timeout.reschedule(asyncio.get_running_loop().time() + LET_GO_SECONDS)
                    await asyncio.sleep(0.05)
        if refusal and lane.needs_commit:
            text = "%s: the last commit failed, so some records will be repeated: %s"
            log.warning(text, lane.topic_partition, describe(refusal))

    # What a lane asks of its owner.

    async def commit(self, lane: Lane) -> None:
        await self._commits.now([lane])

    def redeliver(self, lane: Lane, error: BaseException) -> None:
        if not isinstance(error, (*BROKER_ERRORS, HeldUp)):
            log.error("%s failed", lane.topic_partition, exc_info=error)
        lane.condition.report(
            f"{lane.topic_partition} is held up, and starts again: {describe(error)}."
        )
        if self.lanes.get(lane.topic_partition) is lane:
            self._close(lane, RETRY_SECONDS)

    # When the log is no longer the one that a lane knows.

    def _on_fetch_error(self, lane: Lane, error: Any) -> None:
        if lane.closing:
            return
        if error.name() == "_AUTO_OFFSET_RESET":
            lane.stop_intake()
            self._tasks.create_task(self._go_on_elsewhere(lane, error.str()))
        elif error.name() not in ("UNKNOWN_TOPIC_OR_PART", "_UNKNOWN_PARTITION", "_UNKNOWN_TOPIC"):
            cause = describe(failure(error.code()))
            lane.condition.report(
                f"Cannot read {lane.topic} on {self._topics.connection}: {cause}."
            )
            self._close(lane, RETRY_SECONDS)

    async def _go_on_elsewhere(self, lane: Lane, why: str) -> None:
        tp, offset, lost_at = lane.topic_partition, None, 0
        if parting := re.search(r"truncation detected.*broker end offset is (\d+)", why):
            end = int(parting[1])
            log.warning("%s: a new leader's log ends at %s. Going on there.", tp, end)
            if self.lanes.get(tp) is lane:
                self._close(lane, 0, lambda at: at if at.offset <= end else _moved(at, end))
            return
        if admin := self._topics.admin:
            with suppress(*BROKER_ERRORS):  # The next lane meets it again.
                offset = (await admin.offsets([tp], "earliest"))[tp]
                was = lane.offsets.read_up_to
                cause = (
                    "records were deleted"
                    if offset > was
                    else "the topic was re-created or cut short"
                )
                text = "%s: offset %d is out of range, because %s. Going on at the earliest, %d."
                log.error(text, tp, was, cause, offset)
                self._health.note_deleted_unread(*tp, was, offset)
                lost_at = clock.time_ns() // 1_000_000 if offset > was else 0
        if self.lanes.get(tp) is lane:
            if offset is None:
                self._close(lane, RETRY_SECONDS)
            else:
                self._close(lane, 0, lambda at: _moved(at, offset, lost_at))

    async def _watch_topics(self) -> None:
        """A topic that is re-created and refilled past a lane's position fails no fetch."""
        with self._health.condition() as condition:
            while True:
                await asyncio.sleep(RETRY_SECONDS)
                if self._topics.long_leaderless & self._topic_partitions:
                    text = "Cannot read some partitions on {}: they have no leader."
                    condition.report(text.format(self._topics.connection))
                else:
                    condition.resolve()
                if (suspects := self._on_other_topics(self._topics.ids)) and self._topics.admin:
                    with suppress(*BROKER_ERRORS):  # Topics reports a cluster that is away.
                        ids = (await self._topics.admin.list({s.topic for s in suspects})).ids
                        for lane in self._on_other_topics(ids):
                            self._close(lane, 0, lambda position: position)

    def _on_other_topics(self, ids: Mapping[str, str]) -> Collection[Lane]:
        lanes = (lane for lane in self.lanes.values() if lane.topic in ids)
        return [lane for lane in lanes if ids[lane.topic] != lane.start.note.topic_id]


def _moved(position: Position, offset: int, lost_at: int = 0) -> Position:
    """The metadata keeps the topic's id, so that the offset is not used on a re-created topic."""
    note = position.note._replace(ahead=CompletedOffsets(), stuck_since=0)
    return Position(offset, None, note._replace(lost_at=lost_at or note.lost_at))


async def _resolve_if_it_lasts(lane: Lane) -> None:
    """Clear a restarted lane's alarm only after a while, so a recurring fault is logged once."""
    while not (lane.has_begun or lane.closing):
        await asyncio.sleep(RETRY_SECONDS / 10)
    await asyncio.sleep(3 * RETRY_SECONDS)
    if not lane.closing:
        lane.condition.resolve()
