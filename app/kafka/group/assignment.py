"""The partitions that this worker has in a group: opening their lanes, and giving them up.

A partition changes hands through its commit. The old owner lets running work finish, and then
commits with no owner in the note. The new one waits for that, and commits its own name.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from metroline.core.health import Health
from metroline.kafka.admin.topics import Topics
from metroline.kafka.errors import BROKER_ERRORS, describe, failure
from metroline.kafka.group.commit_metadata import Ahead, Position, owner_tag
from metroline.kafka.group.commits import Commits
from metroline.kafka.group.fetcher import Fetcher
from metroline.kafka.group.group_offsets import Backup, GroupOffsets
from metroline.kafka.group.handover import Latest, Pending, Starts
from metroline.kafka.group.membership import Membership
from metroline.kafka.lane import Lane, Serve
from metroline.kafka.records import HeldUp, TopicPartition

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
#: For the last commit of a lane, which a rebalance can delay.
LET_GO_SECONDS = 2.0
#: A change of leader or of coordinator takes less, and is no cause for alarm.
PATIENCE_SECONDS = 10.0


class Reading(NamedTuple):
    serve: Serve
    #: For a topic that a new group does not read from its start: where it ended.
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
        self.pending: dict[TopicPartition, Pending] = {}
        self._topics = topics
        self._about = f"the group {group} on {topics.connection}"
        self._health = health
        self._readings = readings
        self._drain_seconds = drain_seconds
        offsets = GroupOffsets(membership, group, backup)
        self._starts = Starts(offsets, group, topics.connection, drain_seconds + PATIENCE_SECONDS)
        self._fetcher = Fetcher(topics.broker, group, self._on_fetch_error)
        self._commits = Commits(offsets.commit, self._about, self.lanes, health.concern())
        self._places: set[TopicPartition] = set()
        self._is_suspended = self._is_over = False
        self._closing: dict[Lane, asyncio.Task[None]] = {}
        self._wanted = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self.fetch, self.has_room = self._fetcher.add, self._fetcher.has_room
        self.commit_soon = self._commits.soon

    async def run(self) -> None:
        try:
            async with self._tasks:
                for work in (self._fetcher.run(), self._open_pending(), self._watch_topics()):
                    self._tasks.create_task(work)
                await self._commits.run()
        finally:
            await self._abandon()

    async def _abandon(self) -> None:
        """Lanes are tasks of their own, which would run on beside those of the next assignment."""
        lanes = {*self.lanes.values(), *self._closing}
        self._withdraw_concerns()
        self._places, self._is_over = set(), True
        for left in (self.lanes, self.pending, self._closing):
            left.clear()
        for lane in lanes:
            lane.stop_intake()
        await asyncio.gather(*(lane.close(self._drain_seconds) for lane in lanes))
        for lane in lanes:
            lane.concern.withdraw()

    def _withdraw_concerns(self) -> None:
        for lane in self.lanes.values():
            lane.concern.withdraw()
        for pending in self.pending.values():
            pending.concern.withdraw()

    # What the group decides.

    def change(self, member: str, places: set[TopicPartition]) -> None:
        """Lanes that stay are not touched."""
        if self._is_over:
            return
        if owner_tag(member) != self._commits.owner:
            self.lose()
        self._commits.owner, self._places = owner_tag(member), places
        self._is_suspended = False
        for place in self.pending.keys() - places:
            self.pending.pop(place).concern.withdraw()
        for lane in [lane for lane in self.lanes.values() if lane.place not in places]:
            self._close(lane)
        for place in places - self.lanes.keys() - self.pending.keys():
            self.pending[place] = Pending(self._health.concern())
        self._wanted.set()

    def lose(self) -> None:
        """Others may have had the partitions, so nothing of these lanes may be committed."""
        self._places = set()
        self._withdraw_concerns()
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
        self._places = set()
        while self.pending:
            self.pending.popitem()[1].concern.withdraw()
        for lane in self.lanes.values():
            self._close(lane)
        if self._closing:
            await asyncio.wait(self._closing.values())

    async def commit_all(self) -> None:
        await self._commits.now(self.lanes.values())

    # Opening and closing.

    async def _open_pending(self) -> None:
        while True:
            await self._wanted.wait()
            began = time.monotonic()
            closing = {lane.place for lane in self._closing}
            ready = {place: one for place, one in self.pending.items() if place not in closing}
            if ready and not self._is_suspended and (admin := self._topics.admin):
                latest = {t: r.latest for t, r in self._readings.items() if r.latest is not None}
                owner = self._commits.owner
                try:
                    self._open(await self._starts.claim(admin, owner, ready, latest), ready)
                except BROKER_ERRORS as error:
                    for one in ready.values():
                        if began - one.since > PATIENCE_SECONDS:
                            text = f"Cannot find the offsets of {self._about}: {describe(error)}."
                            one.concern.report(text)
            if self.pending:
                waited = began - max(one.since for one in self.pending.values())
                await asyncio.sleep(min(max(waited / 10, 0.02), RETRY_SECONDS))
            else:
                self._wanted.clear()

    def _open(
        self, starts: Mapping[TopicPartition, Position], asked: Mapping[TopicPartition, Pending]
    ) -> None:
        for place, start in starts.items():
            is_wanted = self.pending.get(place) is asked[place]
            if not is_wanted and (place in self.pending or start.note.owner != self._commits.owner):
                continue
            self.lanes[place] = lane = Lane(self, place, start, asked[place].concern)
            lane.is_new = asked[place].is_new
            if not is_wanted:  # It has moved on while it was being claimed.
                self._close(lane)
                continue
            if self.pending.pop(place).resume_at:
                self._tasks.create_task(_resolve_if_it_lasts(lane))
            else:
                lane.concern.resolve()
            lane.open(self._readings[place.topic].serve)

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
        place = lane.place
        await lane.close(self._drain_seconds)
        deadline = time.monotonic() + pause
        while place in self._places and (self._is_suspended or time.monotonic() < deadline):
            await asyncio.sleep(0.05)
        if place not in self._places:
            await self._let_go(lane)
        del self._closing[lane]
        if self.lanes.get(place) is lane:
            del self.lanes[place]
            if place not in self._places:
                lane.concern.withdraw()
            elif pause or mend or lane.needs_commit:
                position = lane.position()
                self.pending[place] = Pending(lane.concern, mend(position) if mend else position)
            else:
                self.pending[place] = Pending(lane.concern)
        self._wanted.set()

    async def _let_go(self, lane: Lane) -> None:
        refusal: Exception | None = TimeoutError()
        with suppress(TimeoutError):
            async with asyncio.timeout(LET_GO_SECONDS):
                while refusal := await self._commits.let_go(lane):
                    await asyncio.sleep(0.05)
        if refusal and lane.needs_commit:
            text = "%s: the last commit failed, so some records will be repeated: %s"
            log.warning(text, lane.place, describe(refusal))

    # What a lane asks of its owner.

    async def commit(self, lane: Lane) -> None:
        await self._commits.now([lane])

    def redeliver(self, lane: Lane, error: BaseException) -> None:
        if not isinstance(error, (*BROKER_ERRORS, HeldUp)):
            log.error("%s failed", lane.place, exc_info=error)
        lane.concern.report(f"{lane.place} is held up, and starts again: {describe(error)}.")
        if self.lanes.get(lane.place) is lane:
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
            lane.concern.report(f"Cannot read {lane.topic} on {self._topics.connection}: {cause}.")
            self._close(lane, RETRY_SECONDS)

    async def _go_on_elsewhere(self, lane: Lane, why: str) -> None:
        place, offset, lost_at = lane.place, None, 0
        if parting := re.search(r"truncation detected.*broker end offset is (\d+)", why):
            end = int(parting[1])
            log.warning("%s: a new leader's log ends at %s. Going on there.", place, end)
            if self.lanes.get(place) is lane:
                self._close(lane, 0, lambda at: at if at.offset <= end else _moved(at, end))
            return
        if admin := self._topics.admin:
            with suppress(*BROKER_ERRORS):  # The next lane meets it again.
                offset = (await admin.offsets([place], "earliest"))[place]
                was = lane.offsets.read_up_to
                cause = (
                    "records were deleted"
                    if offset > was
                    else "the topic was re-created or cut short"
                )
                text = "%s: offset %d is out of range, because %s. Going on at the earliest, %d."
                log.error(text, place, was, cause, offset)
                self._health.note_deleted_unread(*place, was, offset)
                lost_at = time.time_ns() // 1_000_000 if offset > was else 0
        if self.lanes.get(place) is lane:
            if offset is None:
                self._close(lane, RETRY_SECONDS)
            else:
                self._close(lane, 0, lambda at: _moved(at, offset, lost_at))

    async def _watch_topics(self) -> None:
        """A topic that is re-created and refilled past a lane's position fails no fetch."""
        with self._health.concern() as concern:
            while True:
                await asyncio.sleep(RETRY_SECONDS)
                if self._topics.long_leaderless & self._places:
                    text = "Cannot read some partitions on {}: they have no leader."
                    concern.report(text.format(self._topics.connection))
                else:
                    concern.resolve()
                if (suspects := self._on_other_topics(self._topics.ids)) and self._topics.admin:
                    with suppress(*BROKER_ERRORS):  # Topics reports a cluster that is away.
                        ids = (await self._topics.admin.list({s.topic for s in suspects})).ids
                        for lane in self._on_other_topics(ids):
                            self._close(lane, 0, lambda position: position)

    def _on_other_topics(self, ids: Mapping[str, str]) -> Collection[Lane]:
        lanes = (lane for lane in self.lanes.values() if lane.topic in ids)
        return [lane for lane in lanes if ids[lane.topic] != lane.start.note.topic_id]


def _moved(position: Position, offset: int, lost_at: int = 0) -> Position:
    """The note still names its topic, so that the offset is not used on a re-created one."""
    note = position.note._replace(ahead=Ahead(), stuck_since=0)
    return Position(offset, None, note._replace(lost_at=lost_at or note.lost_at))


async def _resolve_if_it_lasts(lane: Lane) -> None:
    """The reason stands until a lane has lasted, so that a lasting fault is logged once."""
    while not (lane.has_begun or lane.closing):
        await asyncio.sleep(RETRY_SECONDS / 10)
    await asyncio.sleep(3 * RETRY_SECONDS)
    if not lane.closing:
        lane.concern.resolve()
