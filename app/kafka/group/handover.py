"""Where a partition that this worker was given starts, and when its last owner has let go."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from metroline.core import clock
from metroline.core.health import HealthCondition
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import COMMIT_DENIED, code_of, describe
from metroline.kafka.group.commit_metadata import CommitMetadata, Position, home_tag, owner_tag
from metroline.kafka.group.group_offsets import GroupOffsets
from metroline.kafka.lane import Lane
from metroline.kafka.records import TopicPartition

log = logging.getLogger(__name__)


class Latest(NamedTuple):
    """Where a topic ended when the worker started. A topic created since is read whole."""

    topic_id: str
    ends: Mapping[TopicPartition, int]


@dataclass
class PendingPartition:
    """A partition that has no lane yet."""

    condition: HealthCondition
    #: Where a lane of this worker left off, which can be ahead of its last commit.
    resume_at: Position | None = None
    #: That lane, which must still make its last commit if the partition moves on instead.
    last_lane: Lane | None = None
    #: On the monotonic clock.
    since: float = field(default_factory=lambda: clock.monotonic())
    #: True if the group had no offset on it.
    is_new: bool = False


class Handover:
    def __init__(self, offsets: GroupOffsets, group: str, connection: str, timeout: float) -> None:
        """A last owner that is still a member is waited for, up to `timeout` seconds."""
        self._offsets = offsets
        self._group = group
        self._connection = connection
        self._timeout = timeout

    async def claim(
        self,
        admin: Admin,
        owner: str,
        pending: Mapping[TopicPartition, PendingPartition],
        latest: Mapping[str, Latest],
    ) -> dict[TopicPartition, Position]:
        """Commit this member's name on the partitions that are free, and return where they start.

        `latest` has the ends of the topics that a new group does not read from their start.
        Raises one of BROKER_ERRORS.
        """
        listing = await admin.list({tp.topic for tp in pending})
        known = [tp for tp in listing.topic_partitions() if tp in pending]
        # The ends of a whole topic are committed at once. A partition added later is read whole.
        same = [one for topic, one in latest.items() if one.topic_id == listing.ids.get(topic)]
        ends = {tp: at for one in same for tp, at in one.ends.items()}
        if not known:
            return {}
        cluster, asked = await admin.cluster_id(), {*known, *ends}
        notes = {
            topic: CommitMetadata(topic_id=id, home=home_tag(cluster, topic))
            for topic, id in listing.ids.items()
        }
        stored = await self._offsets.committed(asked)
        # A backup that was mirrored from another cluster has offsets that nobody has translated.
        expired = {
            tp: at
            for tp, at in (await self._offsets.backed_up(asked - stored.keys())).items()
            if at.note.home == notes[tp.topic].home
        }
        settled = {tp.topic for tp in (*stored, *expired)}
        # Without its topic's id, a backup may be of a deleted topic, and would skip records here.
        unproven = {
            tp for tp, at in expired.items() if not (at.note.topic_id and listing.ids[tp.topic])
        }
        stored |= {tp: at for tp, at in expired.items() if tp not in unproven}
        if first := {tp: at for tp, at in ends.items() if tp.topic not in settled}:
            offsets = {p: Position(at, None, notes[p.topic]) for p, at in first.items()}
            self._report(denied := await self._offsets.commit(offsets), pending)
            if len(denied) < len(offsets):
                return {}
            known = [tp for tp in known if tp.topic not in {p.topic for p in denied}]
        free = await self._released(admin, owner, {p: stored.get(p) for p in known}, pending)
        starts = {}
        for tp in free:
            note = notes[tp.topic]._replace(owner=owner)
            if start := _start(tp, note, pending[tp].resume_at, stored.get(tp)):
                starts[tp] = start
        for tp, offset in (await admin.offsets(free - starts.keys(), "earliest")).items():
            starts[tp] = Position(offset, None, notes[tp.topic]._replace(owner=owner))
            pending[tp].is_new = True
        refusals = await self._offsets.claim(starts) if starts else {}
        for tp in (expired.keys() & starts.keys()) - refusals.keys():
            source = "the earliest, for lack of a topic id" if tp in unproven else "from the backup"
            text = "%s: the group %s has lost its offset. Going on at %d, %s."
            log.warning(text, tp, self._group, starts[tp].offset, source)
        self._report(refusals, pending)
        return {tp: start for tp, start in starts.items() if tp not in refusals}

    async def _released(
        self,
        admin: Admin,
        owner: str,
        stored: Mapping[TopicPartition, Position | None],
        pending: Mapping[TopicPartition, PendingPartition],
    ) -> set[TopicPartition]:
        """Those whose last owner has let go, has left the group, or has had its time."""
        owners = {
            tp: at.note.owner
            for tp, at in stored.items()
            if at and at.note.owner not in ("", owner)
            if clock.monotonic() - pending[tp].since < self._timeout
        }
        alive = [owner_tag(one.id) for one in await admin.members(self._group)] if owners else []
        # An owner that has left may have made its last commit since `stored` was read.
        left = [tp for tp, tag in owners.items() if tag not in alive]
        again = await self._offsets.committed(left) if left else {}
        unchanged = {tp for tp in left if again.get(tp) in (None, stored[tp])}
        return (stored.keys() - owners.keys()) | unchanged

    def _report(
        self,
        refusals: Mapping[TopicPartition, Exception],
        pending: Mapping[TopicPartition, PendingPartition],
    ) -> None:
        for tp, error in refusals.items():
            if code_of(error) not in COMMIT_DENIED:
                raise error
            if tp in pending:
                text = f"Cannot read {tp.topic} on {self._connection}: {describe(error)}."
                pending[tp].condition.report(text)


def _start(
    topic_partition: TopicPartition,
    note: CommitMetadata,
    resume_at: Position | None,
    stored: Position | None,
) -> Position | None:
    """`note` names this member, and the topic as it is now. None means from the topic's start."""
    # Where a lane left off counts only on the very topic that it read.
    if resume_at and resume_at.on(note.topic_id, note.home) == resume_at:
        start: Position | None = resume_at
    else:
        start = stored and stored.on(note.topic_id, note.home)
        if start and start != stored:
            log.info(
                "%s: its offset was copied from elsewhere. Going on at %d.",
                topic_partition,
                start.offset,
            )
    if start:
        names = start.note._replace(owner=note.owner, topic_id=note.topic_id, home=note.home)
        return start._replace(note=names)
    if resume_at or stored:
        log.error("%s: the topic was re-created. Going on at its start.", topic_partition)
    return None
