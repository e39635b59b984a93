"""What lists and counts need of a letter. However large it is, it is read whole only once."""

from typing import Self

import msgspec

from metroline.tables.browse import LISTED_BYTES, cut
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import (
    Add,
    LetterContent,
    Source,
    earlier_id,
    read_add,
)
from metroline.tables.dead_letters.owners import Owner, Owners
from metroline.tables.format import Reader, Stored
from metroline.tables.storage.state_store import Indexes, Item, StateStore
from metroline.tables.topics import COMMAND_BYTES


class Preview(Stored):
    #: With its content cut to what a list shows, and only the outline of its progress.
    add: Add
    #: Of the whole content.
    size: int
    is_cut: bool

    @classmethod
    def of(cls, add: Add) -> Self:
        add = msgspec.structs.replace(add, progress=b"") if add.progress else add
        if not (whole := add.content):
            return cls(add, add.size, False)
        key, value, headers, is_cut = cut(whole.key, whole.value, whole.headers, LISTED_BYTES)
        if is_cut:
            add = msgspec.structs.replace(add, content=LetterContent(key, value, headers))
        return cls(add, whole.size, is_cut)

    @property
    def source(self) -> Source:
        return self.add.source

    @property
    def is_too_large(self) -> bool:
        """Release 0.1.0 stored whatever compressed well enough."""
        return self.add.content is None or self.size > COMMAND_BYTES


_read_preview = Reader[Preview](Preview).read


def preview_of(store: StateStore, place: bytes) -> Preview:
    """A letter's body never changes, so a preview that was costly to make is cached."""
    if kept := store.get(keys.PREVIEW + place):
        return _read_preview(kept)
    add = read_add(store.get(keys.BODY + place))
    preview = Preview.of(add)
    inherits = preview.add.lacks_its_group
    if inherits and (earlier := store.get(keys.ID + (earlier_id(preview.add.id) or b""))):
        preview.add.group = preview_of(store, earlier[keys.PLACE]).add.group
    if inherits or preview.is_cut or len(add.progress) > LISTED_BYTES:
        store.write({keys.PREVIEW + place: preview.encode()})
    return preview


def target_of(preview: Preview, owners: Owners, into: str) -> Owner:
    """The flow that would run its replay, or why none would."""
    owner = owners.target(preview.source, into)
    if owner.flow and preview.size > max(COMMAND_BYTES, owners.flows[owner.flow].limits.record):
        return Owner("", f"the record is larger than limits.record of {owner.flow} allows")
    return owner


def _drop_the_preview(key: bytes, value: bytes) -> list[Item]:
    is_deleted = not value and key.startswith(keys.BODY)
    return [(keys.PREVIEW + key[1:], b"")] if is_deleted else []


INDEXES = Indexes(_drop_the_preview)
