"""A lane outside any group. Its user supplies its records, and nothing is committed."""

from metroline.core.health import Health
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.lane import Lane
from metroline.kafka.records import TopicPartition


class _NoGroup:
    error: BaseException | None = None

    def fetch(self, lane: Lane, start: Position) -> None: ...
    def has_room(self, lane: Lane) -> None: ...
    def commit_soon(self) -> None: ...

    async def commit(self, lane: Lane) -> None:
        lane.committed_version = lane.offsets.version

    def redeliver(self, lane: Lane, error: BaseException) -> None:
        self.error = error


class LoneLane(Lane):
    def __init__(self, topic_partition: TopicPartition, offset: int = 0) -> None:
        self._no_group = _NoGroup()
        super().__init__(self._no_group, topic_partition, Position(offset), Health().condition())

    @property
    def error(self) -> BaseException | None:
        """What has ended it."""
        return self._no_group.error
