"""Where a partition's unfinished records stand in their flow, for whoever has the partition next.

They travel in the commit's metadata, so they move with the offset, and end when that is reset.
That is small, and anyone who may describe the group can read it. So bookmarks that are many, or
hold any part of a message, go on a shelf, and the metadata only names their place there.
"""

import asyncio
import logging
import zlib
from base64 import b85decode, b85encode
from typing import Protocol

import msgspec

from metroline.core.run_context import Bookmark
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.producer import NotWritten
from metroline.kafka.records import Record, TopicPartition

log = logging.getLogger(__name__)

#: Of the metadata. The rest is for what is finished beyond the offset.
MOST_INLINE_CHARACTERS = 2048
#: The next owner is waiting meanwhile.
SHELVE_SECONDS = 2.0
#: Begins a place on the shelf. Base 85 has no such character.
SHELVED = ":"

#: By offset, with the record's timestamp, since a log that was cut short reuses its offsets.
Marks = dict[int, tuple[int, Bookmark]]
_read = msgspec.msgpack.Decoder(Marks).decode


class Shelf(Protocol):
    async def put(self, group: str, topic_partition: TopicPartition, data: bytes) -> str:
        """Gives its place. Raises NotWritten, or one of BROKER_ERRORS."""

    async def get(self, group: str, topic_partition: TopicPartition, place: str) -> bytes | None:
        """None if it is gone. Raises one of BROKER_ERRORS while that is not known."""


class Bookmarks:
    """Of one lane."""

    def __init__(
        self, topic_partition: TopicPartition, text: str, group: str, shelf: Shelf | None
    ) -> None:
        self.marks: Marks = {}
        self._topic_partition, self._group, self._shelf = topic_partition, group, shelf
        self._text = text
        self._is_loaded, self._is_saved = not text, True

    def of(self, record: Record) -> Bookmark | None:
        timestamp, bookmark = self.marks.get(record.offset, (None, None))
        return bookmark if timestamp == record.timestamp else None

    def put(self, record: Record, bookmark: Bookmark) -> None:
        self._is_saved &= self.of(record) == bookmark
        self.marks[record.offset] = (record.timestamp, bookmark)

    def text_from(self, offset: int) -> str:
        """For a commit of that offset."""
        self.marks = {at: mark for at, mark in self.marks.items() if at >= offset}
        if self._is_loaded and not self.marks:
            self._text = ""
        return self._text

    async def load(self) -> None:
        """Raises one of BROKER_ERRORS."""
        if self._is_loaded:
            return
        tp, place = self._topic_partition, self._text.removeprefix(SHELVED)
        try:
            if place == self._text:
                data: bytes | None = b85decode(place)
            else:
                data = await self._shelf.get(self._group, tp, place) if self._shelf else None
            self.marks = _read(zlib.decompress(data or b""))
        except (ValueError, zlib.error):
            log.warning("%s: the places of stopped messages are gone, so they repeat steps", tp)
        self._is_loaded = True

    async def save(self) -> bool:
        """True if there is something new to commit."""
        if self._is_saved:
            return False
        self._is_saved = True
        plain = {at: mark for at, mark in self.marks.items() if not mark[1].has_payload}
        while len(text := b85encode(_packed(plain)).decode()) > MOST_INLINE_CHARACTERS:
            plain = dict(sorted(plain.items())[: len(plain) // 2])
        if (left := len(self.marks) - len(plain)) and self._shelf:
            try:
                async with asyncio.timeout(SHELVE_SECONDS):
                    tp, data = self._topic_partition, _packed(self.marks)
                    text = SHELVED + await self._shelf.put(self._group, tp, data)
            except (NotWritten, *BROKER_ERRORS) as error:
                self._is_saved = False
                warning = "%s: the place of %d messages is not kept, so they may repeat steps: %s"
                log.warning(warning, self._topic_partition, left, describe(error))
        self._text = text
        return True


def _packed(marks: Marks) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(marks), 1)
