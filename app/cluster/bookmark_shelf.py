"""Keeps on the control topic the bookmarks that do not belong into a commit's metadata."""

import asyncio
from collections import defaultdict

from metroline.cluster.control import Control
from metroline.core import clock
from metroline.kafka.client import CALL_SECONDS
from metroline.kafka.group.bookmarks import SHELVED
from metroline.kafka.producer import NotWritten
from metroline.kafka.records import TopicPartition

KIND = "bookmarks "
#: The topic takes records of 1MB.
PIECE_BYTES = 512 << 10
#: Of one partition, compressed. Every worker has them in memory until their messages have ended.
MOST_BYTES = 16 << 20
#: What no commit has named after so long, none ever will.
ORPHAN_NANOSECONDS = 600 * 10**9


def _stem(group: str, topic_partition: TopicPartition) -> str:
    return f"{KIND}{group} {topic_partition.topic} {topic_partition.partition}"


def _keys(stem: str, place: str) -> list[str]:
    return [f"{stem} {place} {number}" for number in range(int(place.partition("/")[2]))]


class BookmarkShelf:
    """A place is when it was written, and in how many pieces. None is ever written again."""

    def __init__(self, control: Control) -> None:
        self._control = control
        #: These two are by stem: the keys on the topic, and the place in the last commit.
        self._keys: dict[str, set[str]] = defaultdict(set)
        self._committed: dict[str, str] = {}
        control.listeners.append(self._on_key)

    def _on_key(self, key: str, value: bytes | None) -> None:
        if key.startswith(KIND):
            keys = self._keys[key.rsplit(" ", 2)[0]]
            (keys.discard if value is None else keys.add)(key)

    async def put(self, group: str, topic_partition: TopicPartition, data: bytes) -> str:
        if len(data) > MOST_BYTES:
            raise NotWritten(f"their progress has more than {MOST_BYTES >> 20}MB")
        self._control.connection.topics.reachable_admin()  # A stop must not wait for it in vain.
        if not self._control.exists:
            await self._control.create()
        pieces = [data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES)]
        place = f"{clock.time_ns()}/{len(pieces)}"
        keys = _keys(_stem(group, topic_partition), place)
        await asyncio.gather(*map(self._control.put, keys, pieces))
        return place

    async def get(self, group: str, topic_partition: TopicPartition, place: str) -> bytes | None:
        control, keys = self._control, _keys(_stem(group, topic_partition), place)
        try:
            async with asyncio.timeout(CALL_SECONDS):
                if not all(key in control.values for key in keys):
                    await control.catch_up()
        except TimeoutError:
            if control.exists or not (control.is_read.is_set() and control.connection.topics.admin):
                raise
        pieces = [control.values.get(key, b"") for key in keys]
        return b"".join(pieces) if all(pieces) else None

    def outdated_by(self, group: str, topic_partition: TopicPartition, text: str) -> set[str]:
        """The keys that are of no use, now that a commit with these bookmarks is confirmed."""
        stem, place = _stem(group, topic_partition), text[1:] if text[:1] == SHELVED else ""
        before = self._committed.pop(stem, "")
        if place:
            self._committed[stem] = place
        outdated = set(_keys(stem, before)) if before and before != place else set()
        for key in self._keys.get(stem, ()):
            its = key.rsplit(" ", 2)[1]
            if its != place and int(its.partition("/")[0]) < clock.time_ns() - ORPHAN_NANOSECONDS:
                outdated.add(key)
        return outdated
