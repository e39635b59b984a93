"""What a template can name besides the message, by where it stands in the configuration."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from metroline.flow.templates.lookups import Lookups
from metroline.message import Message


class Item:
    """The item at which one `$each` stands. A template never waits, so a thread has only one."""

    def __init__(self, is_json: bool) -> None:
        #: True if it is a part of the message's JSON, and so holds only JSON's types.
        self.is_json = is_json
        #: The item is its `value`.
        self.current = threading.local()

    def read(self, _: Message) -> Any:
        return self.current.value


class Scope(NamedTuple):
    lookups: Lookups
    #: Those of the `$each` blocks around it, by their `$as`.
    items: Mapping[str, Item]

    @property
    def readers(self) -> dict[str, Callable[[Message], Any]]:
        find = self.lookups.find
        return {"lookup": lambda _: find, **{name: one.read for name, one in self.items.items()}}


_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


def current_scope() -> Scope:
    return _scope.get() or Scope(Lookups({}), {})


@contextmanager
def compiling_in(scope: Scope) -> Iterator[None]:
    """For each template that is compiled meanwhile, whatever option it belongs to."""
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)
