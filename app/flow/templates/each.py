"""`$each`: a block for every item of a list, within the flow's limits."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Raw

from metroline.core.errors import Failure
from metroline.core.limits import LimitExceeded, count_output, run_within
from metroline.flow.templates.fields import TemplateFailed, kind_of
from metroline.flow.templates.inline import LEFT_OUT, Evaluate, inlined_loop
from metroline.flow.templates.scope import Item
from metroline.flow.templates.text import Expression
from metroline.formats.documents import write_json
from metroline.message import Message

#: The limits are checked after so many items.
_CHUNK = 16


class Each:
    """Items can share a large value, so only their JSON tells how much memory they will take.

    If the list `is_written` as JSON anyway, that text is kept in its place.
    """

    def __init__(
        self, items: Expression, item: Item, careful: Evaluate, shape: Any, is_written: bool
    ) -> None:
        self._items, self._current, self._careful = items, item.current, careful
        self._is_written = is_written
        #: True if it is inside another, or has one inside it.
        self.is_nested = False
        self._make = inlined_loop(shape, item, self._make_carefully)

    def fill(self, message: Message) -> Any:
        items = self._items.evaluate(message)
        if not isinstance(items, (list, tuple, range)):
            raise self._no_list(items)
        if len(items) <= _CHUNK and not self.is_nested:  # No more work than a long plain block.
            made, text = self._chunk(message, items, 0)
            return Raw(text) if self._is_written else made
        return run_within(message.limits, partial(self._in_chunks, message), items)

    def _in_chunks(self, message: Message, items: Sequence[Any]) -> Any:
        kept: list[Any] = []
        for start in range(0, len(items), _CHUNK):
            made, text = self._chunk(message, items, start)
            count_output(len(text))
            if not self._is_written:
                kept += made
            elif made:
                kept.append(text[1:-1])
        return Raw(b"[%b]" % b",".join(kept)) if self._is_written else kept

    def _chunk(self, message: Message, items: Sequence[Any], start: int) -> tuple[list[Any], bytes]:
        try:
            made = self._make(message, items[start : start + _CHUNK])
            return made, write_json(made)
        except LimitExceeded:
            raise
        except Failure:
            self._name_the_failing_item(message, items, start)
            raise
        finally:
            self._current.value = None

    def _make_carefully(self, message: Message, items: Sequence[Any]) -> list[Any]:
        made = []
        for item in items:
            self._current.value = item
            if (one := self._careful(message)) is not LEFT_OUT:
                made.append(one)
        return made

    def _name_the_failing_item(self, message: Message, items: Sequence[Any], start: int) -> None:
        for index, item in enumerate(items[start : start + _CHUNK], start):
            try:
                write_json(self._make_carefully(message, [item]))
            except Failure as failure:
                place = f"item {index + 1} of {len(items)} (index {index})"
                failure.add_context(f"{place} in {self._items.source}")
                raise failure from None

    def _no_list(self, found: Any) -> TemplateFailed:
        text = f"$each needs a list, and {self._items.source} is {kind_of(found)}"
        if found is None:
            text += ". To allow that, add `| default([], true)`"
        elif isinstance(found, dict):
            text += ". For its pairs of a name and a value, add `| items`"
        return TemplateFailed(text)
