"""What operators see of the dead letters."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain

import msgspec
from msgspec import UNSET, UnsetType

from metroline.core.name_patterns import Patterns, matches
from metroline.kafka.retry_headers import renewal_of
from metroline.tables import browse
from metroline.tables.browse import Bytes, Header, Rows, Shown, Stores, Window, as_time
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.causes import cause_id, cause_of
from metroline.tables.dead_letters.commands import (
    Add,
    LetterContent,
    partition_of,
    read_add,
    read_content,
)
from metroline.tables.dead_letters.keys import State, Summary
from metroline.tables.dead_letters.owners import Owners
from metroline.tables.dead_letters.resolution import (
    Step,
    earlier_letter,
    failed_again,
    resolution_of,
    step_of,
    summary_of,
)
from metroline.tables.dead_letters.summaries import Preview, preview_of
from metroline.tables.format import load_headers
from metroline.tables.matching import holds
from metroline.tables.storage.state_store import StateStore, end_of

_NO_CONTENT = LetterContent(None, None, [])
Parts = Sequence[bytes | None]


class Texts:
    """What a search looks in. These are a letter's own bytes."""

    def decoded(self, flow: str, parts: Parts) -> Iterable[bytes]:
        """The key and the value, as their schemas read them."""
        return ()

    def is_masked(self, flow: str) -> bool:
        return False

    def masked(self, flow: str, add: Add) -> tuple[list[bytes], bytes]:
        """What its users are shown of a letter's content, and of its error."""
        raise NotImplementedError


_OWN_BYTES = Texts()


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


class Mended(Shown):
    key: Bytes | None
    value: Bytes | None
    headers: list[Header]
    cut: bool = False


class Standing(Shown):
    """The step that failed, if the letter says so, and the one at which a replay would go on.

    If it `cannot-go-on`, that says why, and a replay needs `from`.
    """

    failed_at: str | None
    goes_on_at: str | None
    cannot_go_on: str | None


class Letter(Shown):
    """`stack-trace`, `history`, `steps` and `mended` come only with a single letter.

    `consumer` is the flow that has it now. If none has, it is empty, and `no-flow` says why. A
    `foreign` one is of a topic that flows read, but not of their groups. If `cut`, only the start
    of its key, value and headers is shown. If its replay `failed-again`, that is the new letter,
    which has this one as its `earlier`.
    """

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
    foreign: bool = False
    no_flow: str | None = None
    cut: bool = False
    history: list[Step] | UnsetType = UNSET
    resolved: Step | None = None
    failed_again: str | None = None
    mended: Mended | UnsetType | None = UNSET
    steps: Standing | UnsetType | None = UNSET
    #: In a durable flow, the id of the run that has failed.
    run: str | UnsetType = UNSET
    earlier: str | None = None


class Search(msgspec.Struct):
    state: State = "open"
    consumer: str | None = None
    cause: bytes | None = None
    #: These two are as `as_sought` gives them.
    error: bytes | None = None
    text: bytes | None = None
    since: int = 0
    until: int = 2**47
    without_queued: bool = False
    no_flow: bool = False
    flows: Patterns = None

    @property
    def range(self) -> browse.Range:
        prefix = keys.summaries(self.state)
        return prefix + keys.age(self.until), end_of(prefix + keys.age(self.since))

    def order_if_wanted(
        self, owners: Owners, texts: Texts, store: StateStore, key: bytes, stored: bytes
    ) -> bytes | None:
        """Looks at the bytes before it decodes them, since most letters do not match."""
        place = key[keys.PLACE]
        if self.error and not holds(stored, self.error):
            return None
        if (self.error or self.without_queued) and not self._matches(keys.read_summary(stored)):
            return None
        is_narrowed = self.consumer or self.cause or self.no_flow or self.text or self.error
        if not is_narrowed and self.flows is None:
            return place
        flow = owners.of(preview_of(store, place).source).flow
        if self.consumer not in (None, flow) or (self.no_flow and flow):
            return None
        if self.cause and self.cause != cause_in(keys.read_summary(stored), flow):
            return None
        if not matches(self.flows, flow):
            return None
        text = None if self.text and _has_noted(stored, self.text) else self.text
        is_masked = texts.is_masked(flow)
        if not (text or (self.error and is_masked)):
            return place
        add = _as_far_as_shown(store, place).add
        if text and not _holds(add, text, partial(texts.decoded, flow)):
            return None
        if is_masked:  # Last, as it parses the value.
            parts, error = texts.masked(flow, add)
            parts += [error, _message_id(add).encode()]
            is_shown = any(holds(part, text or b"") for part in parts)
            return place if is_shown and holds(error, self.error or b"") else None
        return place

    def _matches(self, summary: Summary) -> bool:
        if self.without_queued and summary.queued_in:
            return False
        return holds(f"{summary.error_type}\n{summary.error_message}".encode(), self.error or b"")


def cause_in(summary: Summary, flow: str) -> bytes:
    """Letters from before and after a rename share it."""
    if flow == summary.consumer:
        return summary.cause
    return cause_id(flow, summary.error_type, cause_of(summary.error_type, summary.error_message))


def _as_far_as_shown(store: StateStore, place: bytes) -> Preview:
    """With all of its content, unless that is too large."""
    head = preview_of(store, place)
    if head.is_cut and not head.is_too_large:
        head.add.content, head.is_cut = read_add(store.get(keys.BODY + place)).content, False
    return head


def _holds(add: Add, text: bytes, decode: Callable[[Parts], Iterable[bytes]]) -> bool:
    content = add.content or _NO_CONTENT
    parts = [content.key, content.value, *(part for header in content.headers for part in header)]
    parts += [_message_id(add).encode(), f"{add.error_type}\n{add.error_message}".encode()]
    return any(holds(part, text) for part in chain(parts, decode(parts[:2])) if part)


def _has_noted(stored: bytes, text: bytes) -> bool:
    summary = keys.read_summary(stored)
    notes = (event.note.encode() for event in summary.history if event.note)
    return text == summary.id.hex().encode() or any(holds(note, text) for note in notes)


def _message_id(add: Add) -> str:
    return add.origin.message_id + renewal_of(load_headers((add.content or _NO_CONTENT).headers))


async def letters(
    stores: Stores,
    partitions: Sequence[int],
    owners: Owners,
    window: Window,
    search: Search,
    texts: Texts = _OWN_BYTES,
) -> Rows[Letter]:
    """Newest first."""
    order, load = partial(search.order_if_wanted, owners, texts), partial(_load, owners)
    return await browse.page(stores, partitions, window, [search.range], order, load)


async def select(
    stores: Stores, partition: int, owners: Owners, search: Search, texts: Texts = _OWN_BYTES
) -> list[bytes]:
    """The ids of all that match, oldest first."""
    found = []
    async for items in browse.scan(stores, partition, *search.range):
        wanted = partial(search.order_if_wanted, owners, texts, stores[partition])
        found += [key[-16:] for key, stored in items if wanted(key, stored)]
    return found[::-1]


def content_of(store: StateStore, summary: Summary) -> LetterContent | None:
    """None if it is too large."""
    head = _as_far_as_shown(store, summary.key[keys.PLACE])
    return None if head.is_too_large else head.add.content


def outline_of(store: StateStore, letter: bytes) -> bytes:
    key = store.get(keys.ID + letter)
    return preview_of(store, key[keys.PLACE]).add.outline if key else b""


def whole_letter(store: StateStore, owners: Owners, letter: bytes) -> Letter | None:
    if not (summary := summary_of(store, letter)):
        return None
    head = _as_far_as_shown(store, summary.key[keys.PLACE])
    shown = _show(store, summary, head, owners)
    shown.error.stack_trace = head.add.error_trace
    shown.history, shown.mended = list(map(step_of, summary.history)), None
    if stored := store.get(keys.EDIT + letter):
        edit = read_content(stored)
        shown.mended = Mended(
            Bytes.of(edit.key), Bytes.of(edit.value), Header.list_of(edit.headers)
        )
    return shown


def by_id(owners: Owners, stores: Stores, partitions: int, id: str) -> Letter | None:
    try:
        letter = bytes.fromhex(id)
    except ValueError:
        return None
    return whole_letter(browse.store_of(stores, partition_of(letter, partitions)), owners, letter)


def ids(stores: Stores) -> Iterator[str]:
    return (key[len(keys.ID) :].hex() for _, key in browse.keys_under(stores, keys.ID))


def receipts(store: StateStore, request: bytes) -> list[int]:
    return [int.from_bytes(count) for _, count in store.under(keys.RECEIPT + request)]


def _load(owners: Owners, store: StateStore, key: bytes, _: bytes) -> Letter | None:
    if not (stored := store.get(key)):
        return None
    return _show(store, keys.read_summary(stored), preview_of(store, key[keys.PLACE]), owners)


def _show(store: StateStore, summary: Summary, head: Preview, owners: Owners) -> Letter:
    add, owner = head.add, owners.of(head.source)
    content, origin, location = add.content or _NO_CONTENT, add.origin, add.location
    return Letter(
        summary.id.hex(),
        _message_id(add),
        owner.flow,
        summary.state,
        bool(summary.queued_in),
        as_time(summary.failed_at),
        add.attempts,
        origin.replays,
        Bytes.of(content.key),
        Bytes.of(content.value),
        Header.list_of(content.headers),
        head.is_too_large,
        Origin(origin.topic, origin.partition, origin.offset, origin.timestamp, add.group),
        Place(location.topic, location.partition, location.offset),
        Error(summary.error_type, summary.error_message),
        cause_in(summary, owner.flow).hex(),
        owner.is_foreign,
        owner.reason,
        head.is_cut,
        resolved=resolution_of(summary),
        failed_again=failed_again(store, summary, add),
        run=add.run.hex() or UNSET,
        earlier=earlier_letter(store, add),
    )
