"""What all lists and their queries have in common."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Annotated, Generic, TypeVar

import msgspec

from metroline.agents.table import Table
from metroline.cluster.questions import Gathered
from metroline.operations.errors import InvalidInput, Unavailable
from metroline.tables.browse import Rows, Shown, Window, join

T = TypeVar("T")
Note = Annotated[str, msgspec.Meta(max_length=1000)]
Words = Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]
Position = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Partition = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class Asked(Shown, forbid_unknown_fields=True):
    """A query or a body."""


class OneMessage(Asked, kw_only=True):
    """With `reveal`, it is shown with no mask, and the audit log says so."""

    reveal: bool = False


class Paged(Asked):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 50
    cursor: str | None = None

    def position(self, kind: type[T], start: T) -> T:
        return start if self.cursor is None else position_in(self.cursor, kind, "cursor", "a page")

    @property
    def window(self) -> Window:
        return Window(self.position(dict[int, bytes], {}), self.limit)

    def slice(self, items: Sequence[T]) -> tuple[list[T], str | None]:
        """For a list that is in memory."""
        start = max(self.position(int, 0), 0)
        end = start + self.limit
        return list(items[start:end]), cursor_of(end) if end < len(items) else None


class Answer(Shown):
    """If it is not complete, it lacks what the missing partitions hold."""

    complete: bool
    missing_partitions: list[int]
    reason: str | None


class Page(Answer, Generic[T]):
    items: list[T]
    next: str | None


class Count(Answer):
    count: int


def wholeness(table: Table, missing: list[int]) -> tuple[bool, list[int], str | None]:
    """The fields of an Answer."""
    if not missing:
        return True, [], None
    numbers = ", ".join(map(str, missing))
    moving = f"The partitions {numbers} are restoring, or their worker cannot be reached."
    return False, missing, table.need.condition.reason or moving


def from_owner(table: Table, gathered: Gathered[T]) -> T:
    """The answer about one partition, without which the operation cannot go on."""
    if gathered.missing:
        raise Unavailable(wholeness(table, gathered.missing)[2])
    return gathered.parts[0]


def page_of(table: Table, gathered: Gathered[Rows[T]], window: Window) -> Page[T]:
    items, after = join(gathered.parts, window)
    return Page(
        *wholeness(table, gathered.missing), items, None if after is None else cursor_of(after)
    )


def cursor_of(position: object) -> str:
    return urlsafe_b64encode(msgspec.msgpack.encode(position)).decode().rstrip("=")


def position_in(cursor: str, kind: type[T], field: str, giver: str) -> T:
    try:
        return msgspec.msgpack.decode(urlsafe_b64decode(cursor + "=="), type=kind)
    except (ValueError, msgspec.DecodeError):
        raise InvalidInput(f"{field}: It is not one that {giver} has given.") from None
