"""Copies the groups' offsets to the control topic, where they do not expire.

Kafka deletes an offset once its group has not read the topic for offsets.retention.minutes, which
is 7 days. Without a backup, `earliest` would then run everything again and `latest` would skip
the backlog.
"""

import asyncio
import logging
from collections.abc import Collection

import msgspec

from metroline.cluster.bookmark_shelf import BookmarkShelf
from metroline.cluster.control import Control
from metroline.config.model import Config
from metroline.core.waiting import wait_at_most
from metroline.kafka.admin.admin import Admin
from metroline.kafka.client import CALL_SECONDS, RETRY_SECONDS
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.group.commit_metadata import MOST_CHARACTERS, Position
from metroline.kafka.group.group_offsets import Positions
from metroline.kafka.producer import NotWritten
from metroline.kafka.reader import read_topic
from metroline.kafka.records import TopicPartition
from metroline.tables.topics import TableTopics, control_topic
from metroline.topology.tables import TABLES

log = logging.getLogger(__name__)

#: Every worker reads the topic, so a round of writes is followed by this pause for each offset.
SECONDS_AN_OFFSET = 1.0
LONGEST_PAUSE_SECONDS = 60.0
#: Of the note on a partition that is still being worked on.
BRIEF_CHARACTERS = 256
STOP_SECONDS = 1.0

#: A commit's offset, leader epoch and metadata.
_read = msgspec.json.Decoder(tuple[int, int | None, str]).decode


def _key(group: str, topic_partition: TopicPartition) -> str:
    return f"offset {group} {topic_partition.topic} {topic_partition.partition}"


class OffsetBackup:
    """On one cluster."""

    def __init__(self, config: Config, control: Control) -> None:
        self._control = control
        #: A table has its position in its changelog.
        self._left_out = {TableTopics.of(config, table).group for table in TABLES}
        self._unwritten: dict[str, Position] = {}
        self.shelf = BookmarkShelf(control)
        #: Keys of the shelf, which are to be deleted.
        self._outdated: set[str] = set()
        self._has_news = asyncio.Event()
        self._is_urgent = asyncio.Event()

    def keep(self, group: str, positions: Positions) -> None:
        """A partition's first offset, and the last one of its owner, do not wait for their turn."""
        for tp, at in positions.items() if group not in self._left_out else ():
            self._unwritten[key := _key(group, tp)] = at
            self._outdated |= self.shelf.outdated_by(group, tp, at.note.bookmarks)
            self._has_news.set()
            if not at.note.owner or key not in self._control.values:
                self._is_urgent.set()

    async def find(self, group: str, topic_partitions: Collection[TopicPartition]) -> Positions:
        """Raises TimeoutError while the topic has not been read."""
        if group in self._left_out:
            return {}
        async with asyncio.timeout(CALL_SECONDS):
            await self._control.is_read.wait()
        found = {}
        for tp in topic_partitions:
            if value := self._control.values.get(_key(group, tp)):
                try:
                    found[tp] = Position.decode(*_read(value))
                except ValueError:
                    log.error("%s: the backup of the offset of %s is unreadable", tp, group)
        return found

    async def run(self) -> None:
        control, backoff = self._control, RETRY_SECONDS
        with control.connection.health.optional().condition() as condition:
            await control.is_read.wait()
            while True:
                await self._has_news.wait()
                pause = min(len(self._unwritten) * SECONDS_AN_OFFSET, LONGEST_PAUSE_SECONDS)
                try:
                    await self._write()
                except (NotWritten, *BROKER_ERRORS) as error:
                    # A topic that was just created has no leader yet. Topics reports an outage.
                    if backoff > RETRY_SECONDS and control.connection.topics.admin:
                        condition.report(
                            "Offsets have no backup, so Kafka deletes those of a flow that is "
                            f"stopped for 7 days. {describe(error)}."
                        )
                    await asyncio.sleep(backoff)
                    backoff = min(2 * backoff, LONGEST_PAUSE_SECONDS)
                    continue
                backoff = RETRY_SECONDS
                condition.resolve()
                await wait_at_most(pause, self._is_urgent.wait())

    async def stop(self) -> None:
        """Call it after the last commits."""
        try:
            async with asyncio.timeout(STOP_SECONDS):
                if self._control.exists:
                    await self._write()
        except (NotWritten, *BROKER_ERRORS) as error:
            log.warning("The last offsets have no backup: %s", describe(error))

    async def _write(self) -> None:
        if not self._control.exists:
            await self._control.create()
        self._is_urgent.clear()
        writes = [self._put(key, at) for key, at in self._unwritten.items()]
        writes += map(self._delete, self._outdated)
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if outcome:
                raise outcome
        if not self._unwritten:
            self._has_news.clear()

    async def _delete(self, key: str) -> None:
        await self._control.put(key, None)
        self._outdated.discard(key)

    async def _put(self, key: str, at: Position) -> None:
        most = BRIEF_CHARACTERS if at.note.owner else MOST_CHARACTERS
        note = at.note._replace(owner="").encode(at.offset, most)
        value = msgspec.json.encode((at.offset, at.epoch, note))
        if value != self._control.values.get(key):
            await self._control.put(key, value)
        if self._unwritten.get(key) is at:
            del self._unwritten[key]


async def backed_up(admin: Admin, config: Config, group: str, topic: str) -> bool:
    """Whether the group has a backup of an offset on the topic. Raises one of BROKER_ERRORS."""
    name, prefix = control_topic(config).name, f"offset {group} {topic} ".encode()
    if name not in (await admin.list([name])).partitions:
        return False
    latest = {record.key or b"": record.value async for _, record in read_topic(admin, name)}
    return any(value and key.startswith(prefix) for key, value in latest.items())
