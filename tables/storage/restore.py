"""Becoming a partition's only writer, with a disk that is up to date."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from functools import lru_cache
from typing import Literal

from metroline.core import clock
from metroline.kafka.admin.admin import Admin
from metroline.kafka.lane import Lane
from metroline.kafka.reader import read_range
from metroline.kafka.records import HeldUp, Record, TopicPartition
from metroline.tables.storage.checkpoint import BARRIER, CHECKPOINT, CHECKPOINT_AT, Checkpoint
from metroline.tables.storage.state_store import StateStore
from metroline.tables.storage.writer import ChangelogPartition, Writer

log = logging.getLogger(__name__)

#: By what they read. One core does the work, so more at once would only take more memory and files.
MOST_READERS = {"start": 2, "whole": 1, "tallies": 2, "short": 16, "takeover": 16}
#: A read of no more offsets than this is short, and does not wait behind long ones.
FEW_OFFSETS = 1000


@lru_cache(maxsize=len(MOST_READERS))
def _readers(_: asyncio.AbstractEventLoop, kind: str) -> asyncio.Semaphore:
    return asyncio.Semaphore(MOST_READERS[kind])


def turn_to_read(
    kind: Literal["start", "whole", "tallies", "takeover"], offsets: float = math.inf
) -> AbstractAsyncContextManager[None]:
    """A reader fetches and unpacks megabytes ahead, even if only its first record is wanted."""
    return _readers(asyncio.get_running_loop(), kind if offsets > FEW_OFFSETS else "short")


class Restore:
    def __init__(
        self, lane: Lane, admin: Callable[[], Admin], share: ChangelogPartition, store: StateStore
    ) -> None:
        self._lane = lane
        self._admin = admin
        self._group = share.group
        self._changelog = share.topic_partition
        self._namespace = share.namespace
        self._checkpoint = share.namespace + CHECKPOINT
        self._store = store

    def _read(
        self, tp: TopicPartition, start: int, stop: int
    ) -> AsyncGenerator[list[Record], None]:
        return read_range(self._admin(), tp, start, stop, self._group, is_ours=True)

    async def resume_at(self, has_data: bool) -> Checkpoint:
        """Where a table goes on in the lane's commands, given the result of `catch_up`."""
        if not has_data and (self._store.get(CHECKPOINT) or await self._commands_were_applied()):
            raise HeldUp(  # The disk stays: it may be the last copy.
                f"{self._changelog.topic} is empty though commands were applied, so its data is "
                "lost. To start afresh, move data-dir aside and delete this group's offsets"
            )
        stored = Checkpoint.decode(self._store.get(CHECKPOINT))
        return stored._replace(next_offset=await self._next_command(stored))

    async def catch_up(self, writer: Writer) -> bool:
        """False if the changelog is empty. The disk is then left as it is."""
        first, barrier = await self._take_over(writer)
        if (start := await self._trusted_offset(first, barrier)) is not None:
            await self._replay(start, barrier)
        elif await self._holds_data(first, barrier):
            await self._rebuild(first, barrier)
        else:
            return False
        return True

    async def last_checkpoint(self, writer: Writer) -> Record | None:
        """Take over, but leave the disk as it is."""
        first, barrier = await self._take_over(writer)
        start, last = max(first, int.from_bytes(self._store.get(CHECKPOINT_AT) or b"")), None
        async for chunk in self._own(start, barrier):
            last = next((r for r in reversed(chunk) if r.key == self._checkpoint), last)
        return last

    async def _take_over(self, writer: Writer) -> tuple[int, int]:
        """Where the changelog starts, and where a restore ends."""
        barrier = await writer.take_over()
        return await self._start_of(self._changelog), barrier

    async def _own(self, start: int, stop: int) -> AsyncGenerator[list[Record], None]:
        """The records of this group, without those of others that share the topic."""
        namespace = self._namespace
        async with aclosing(self._read(self._changelog, start, stop)) as chunks:
            async for chunk in chunks:
                if namespace:
                    chunk = [one for one in chunk if one.key and one.key.startswith(namespace)]
                yield chunk

    async def _trusted_offset(self, first: int, barrier: int) -> int | None:
        """The disk counts only if the changelog still holds the disk's own checkpoint.

        Another cluster or a re-created topic never had that record. Compaction removes it before
        any tombstone that the disk has not seen, as those all follow a newer checkpoint.
        """
        stored = self._store.get(CHECKPOINT_AT)
        if stored is None or not first <= (offset := int.from_bytes(stored)) < barrier:
            return None
        record = await self._first_record(self._changelog, offset, offset + 1)
        return offset if record and record.value == self._store.get(CHECKPOINT) else None

    async def _commands_were_applied(self) -> bool:
        return self._lane.committed > await self._start_of(self._lane.topic_partition)

    async def _holds_data(self, first: int, barrier: int) -> bool:
        async with (
            turn_to_read("start", barrier - first),
            aclosing(self._own(first, barrier)) as chunks,
        ):
            async for chunk in chunks:
                if any(record.key != self._namespace + BARRIER for record in chunk):
                    return True
        return False

    async def _rebuild(self, first: int, barrier: int) -> None:
        if first > 0:
            log.error("%s: its first %d offsets have been deleted", self._changelog, first)
        async with turn_to_read("whole", barrier - first):
            began = clock.monotonic()
            self._store.wipe()
            count = await self._replay(first, barrier, is_afresh=True)
        seconds = clock.monotonic() - began
        log.info("%s: rebuilt the disk from %d records in %.1f s", self._changelog, count, seconds)

    async def _replay(self, start: int, barrier: int, is_afresh: bool = False) -> int:
        checkpoint, count, length = None, 0, len(self._namespace)
        async for chunk in self._own(start, barrier):
            changes = {record.key[length:]: record.value for record in chunk if record.key}
            if CHECKPOINT in changes:
                checkpoint = next(r for r in reversed(chunk) if r.key == self._checkpoint)
                del changes[CHECKPOINT]
            self._store.write(changes, defers=is_afresh)
            count += len(chunk)
            await asyncio.sleep(0)  # Lets other work run, and the caller cancel this.
        for _ in self._store.index_the_deferred() if is_afresh else ():
            await asyncio.sleep(0)
        if checkpoint:  # Last, so that a replay that is cut short is done again.
            at = checkpoint.offset.to_bytes(8)
            self._store.write({CHECKPOINT: checkpoint.value, CHECKPOINT_AT: at})
        return count

    async def _next_command(self, stored: Checkpoint) -> int:
        """The checkpoint's offset, unless the commands' log is no longer the one that it means."""
        tp, expected = self._lane.topic_partition, stored.next_offset
        first = await self._start_of(tp)
        if expected <= first:
            if expected < first:
                log.error("%s: commands %d to %d were deleted unapplied", tp, expected, first - 1)
                self._lane.condition.health.note_deleted_unread(*tp, expected, first)
            return first
        end = (await self._admin().offsets([tp], "latest"))[tp]
        last = await self._first_record(tp, expected - 1, min(expected, end))
        if last and last.timestamp == stored.timestamp:
            return expected
        oldest = await self._first_record(tp, first, end)
        if oldest and oldest.timestamp <= stored.timestamp:
            raise HeldUp(
                "it has lost its last applied command but holds older ones, which may have been "
                "applied. To go on, delete this partition's records"
            )
        log.error("%s was re-created, so its unapplied commands are lost", tp)
        return first

    async def _start_of(self, topic_partition: TopicPartition) -> int:
        return (await self._admin().offsets([topic_partition], "earliest"))[topic_partition]

    async def _first_record(
        self, topic_partition: TopicPartition, start: int, stop: int
    ) -> Record | None:
        async with aclosing(self._read(topic_partition, start, stop)) as chunks:
            async for chunk in chunks:
                return chunk[0]
        return None
