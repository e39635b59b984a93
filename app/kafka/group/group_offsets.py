"""A group's offsets: those that Kafka keeps, and the backup for when it has let them expire."""

from collections.abc import Collection, Mapping
from typing import Protocol

from metroline.kafka.group.bookmarks import Shelf
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.group.membership import Membership
from metroline.kafka.records import TopicPartition

Positions = Mapping[TopicPartition, Position]
Refusals = Mapping[TopicPartition, Exception]


class Backup(Protocol):
    @property
    def shelf(self) -> Shelf: ...
    def keep(self, group: str, positions: Positions) -> None: ...
    async def find(self, group: str, topic_partitions: Collection[TopicPartition]) -> Positions: ...


class GroupOffsets:
    """Each commit that the broker has acknowledged goes to the backup."""

    def __init__(self, membership: Membership, group: str, backup: Backup | None) -> None:
        self.committed = membership.committed
        self._membership = membership
        self._group = group
        self._backup = backup

    async def backed_up(self, topic_partitions: Collection[TopicPartition]) -> Positions:
        if self._backup and topic_partitions:
            return await self._backup.find(self._group, topic_partitions)
        return {}

    async def commit(self, positions: Positions) -> Refusals:
        return self._keep(positions, await self._membership.commit(positions))

    async def claim(self, positions: Positions) -> Refusals:
        return self._keep(positions, await self._membership.claim(positions))

    def _keep(self, positions: Positions, refusals: Refusals) -> Refusals:
        if self._backup:
            taken = {tp: at for tp, at in positions.items() if tp not in refusals}
            self._backup.keep(self._group, taken)
        return refusals
