"""What operators see of the dead letters."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec import UNSET, UnsetType

from metroline.kafka.changelog.disk import Disk, end_of
from metroline.tables import browse
from metroline.tables.browse import Bytes, Disks, Header, Rows, Shown, Window, as_time
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import Action, Add, Content, read_add
from metroline.tables.dead_letters.keys import Cause, State, Summary

_NO_CONTENT = Content(None, None, [])


class Place(Shown):
    topic: str
    partition: int
    offset: int


class Origin(Place):
    """The first delivery."""

    timestamp: int
    group: str | None


class Error(Shown):
    type: str
    message: str
    stack_trace: str | UnsetType = UNSET


class Step(Shown):
    at: datetime
    action: Action
    by: str | None
    note: str | None
    edited: list[str]


class Letter(Shown):
    """`stack-trace` and `history` come only with a single letter."""

    id: str
    message_id: str
    consumer: str
    state: State
    queued: bool
    failed_at: datetime
    attempts: int | None
    replays: int
    key: Bytes | None
    value: Bytes | None
    headers: list[Header]
    too_large: bool
    origin: Origin
    record: Place
    error: Error
    cause: str
    history: list[Step] | UnsetType = UNSET


class Search(msgspec.Struct):
    state: State = "open"
    consumer: str | None = None
    cause: bytes | None = None
    #: These two are in lower case.
    error: bytes | None = None
    text: bytes | None = None
    since: int = 0
    until: int = 2**47
    without_queued: bool = False

    @property
    def range(self) -> browse.Range:
        prefix = keys.summaries(self.state)
        return prefix + keys.age(self.until), end_of(prefix + keys.age(self.since))

    def order_if_wanted(self, disk: Disk, key: bytes, stored: bytes) -> bytes | None:
        """Looks at the bytes before it decodes them, since most letters do not match."""
        if self.cause and self.cause not in stored:
            return None
        if self.error and self.error not in stored.lower():
            return None
        needs_summary = self.consumer or self.error or self.without_queued
        if needs_summary and not self._matches(keys.read_summary(stored)):
            return None
        if self.text:
            body = disk.get(keys.BODY + key[keys.PLACE]) or b""
            if self.text not in body.lower() or not _holds(read_add(body), self.text):
                return None
        return key[keys.PLACE]

    def _matches(self, summary: Summary) -> bool:
        if self.without_queued and summary.queued_in:
            return False
        error = f"{summary.error_type}\n{summary.error_message}".encode().lower()
        return self.consumer in (None, summary.consumer) and (self.error or b"") in error


def _holds(add: Add, text: bytes) -> bool:
    content = add.content or _NO_CONTENT
    parts = [content.key, content.value, *(part for header in content.headers for part in header)]
    return any(text in part.lower() for part in parts if part)


async def letters(
    disks: Disks, partitions: Sequence[int], window: Window, search: Search
) -> Rows[Letter]:
    """Newest first."""
    return await browse.page(
        disks, partitions, window, [search.range], search.order_if_wanted, _load
    )


async def select(disks: Disks, partition: int, search: Search) -> list[bytes]:
    """The ids of all that match, oldest first."""
    found = []
    async for items in browse.scan(disks, partition, *search.range):
        disk = disks[partition]
        found += [key[-16:] for key, stored in items if search.order_if_wanted(disk, key, stored)]
    return found[::-1]


def summary_of(disk: Disk, letter: bytes) -> Summary | None:
    key = disk.get(keys.ID + letter)
    return keys.read_summary(disk.get(key)) if key else None


def body_of(disk: Disk, summary: Summary) -> Add:
    return read_add(disk.get(keys.BODY + summary.key[keys.PLACE]))


def whole_letter(disk: Disk, letter: bytes) -> Letter | None:
    if not (summary := summary_of(disk, letter)):
        return None
    add = body_of(disk, summary)
    shown = _show(summary, add)
    shown.error.stack_trace = add.error_trace
    shown.history = [
        Step(as_time(e.at), e.action, e.by or None, e.note or None, e.edited)
        for e in summary.history
    ]
    return shown


async def causes(disks: Disks, partitions: Sequence[int]) -> dict[str, Cause]:
    found: dict[str, Cause] = {}
    for partition in partitions:
        async for items in browse.scan(disks, partition, keys.CAUSE, end_of(keys.CAUSE)):
            for key, stored in items:
                add_cause(found, key[1:].hex(), keys.read_cause(stored))
    return found


def add_cause(found: dict[str, Cause], name: str, cause: Cause) -> None:
    if (known := found.setdefault(name, cause)) is not cause:
        known.count += cause.count
        known.last_failed_at = max(known.last_failed_at, cause.last_failed_at)


def receipts(disk: Disk, request: bytes) -> list[int]:
    return [int.from_bytes(count) for _, count in disk.under(keys.RECEIPT + request)]


def _load(disk: Disk, key: bytes, stored: bytes) -> tuple[Letter, int] | None:
    body = disk.get(keys.BODY + key[keys.PLACE])
    return (_show(keys.read_summary(stored), read_add(body)), len(body)) if body else None


def _show(summary: Summary, add: Add) -> Letter:
    content, origin, location = add.content or _NO_CONTENT, add.origin, add.location
    return Letter(
        summary.id.hex(),
        origin.message_id,
        summary.consumer,
        summary.state,
        bool(summary.queued_in),
        as_time(summary.failed_at),
        add.attempts,
        origin.replays,
        Bytes.of(content.key),
        Bytes.of(content.value),
        Header.list_of(content.headers),
        add.content is None,
        Origin(origin.topic, origin.partition, origin.offset, origin.timestamp, add.group),
        Place(location.topic, location.partition, location.offset),
        Error(summary.error_type, summary.error_message),
        summary.cause.hex(),
    )
