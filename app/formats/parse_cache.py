"""Where a parsed value is kept.

Parsed JSON or XML takes ten to twenty times the memory of its bytes, and many messages can wait
for a service at once. So only a small value stays on its message. A large one is kept in one
bounded cache, and is parsed again if it has left the cache by the time that it is next read.
"""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

#: In bytes before parsing, like the next.
LARGE = 16 << 10
_CAPACITY = 2 << 20
#: These stay whatever their size, so that a loop over a value and a reply parses each only once.
_FEWEST_ENTRIES = 2


class _Key:
    """Copies of a message share it. When the last of them is gone, so is the cache's entry."""


#: The sizes and the values, with the least recently read first.
_entries: WeakKeyDictionary[_Key, tuple[int, Any]] = WeakKeyDictionary()
_lock = threading.Lock()


class read_once(Generic[T]):
    """functools.cached_property, without the lock that doubles its cost before Python 3.12."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read, self._name, self.__doc__ = read, read.__name__, read.__doc__

    def __get__(self, owner: object, kind: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        owner.__dict__[self._name] = found = self._read(owner)
        return found


def is_parsed(owner: object, name: str) -> bool:
    """Whether reading that property would cost nothing."""
    return name in owner.__dict__ or owner.__dict__.get(f"{name} key") in _entries


class parsed(read_once[T]):
    """Like `read_once` for a small value. A large one goes to the cache.

    Its owner has the bytes in `raw_value`, and sets `keeps_parsed` to keep a result of any size.
    """

    def __get__(self, owner: Any, kind: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        if (size := len(owner.raw_value or b"")) < LARGE or owner.keeps_parsed:
            owner.__dict__[self._name] = found = self._read(owner)
            return found
        key = owner.__dict__.setdefault(f"{self._name} key", _Key())
        with _lock:
            if entry := _entries.pop(key, None):
                _entries[key] = entry
                return entry[1]  # type: ignore[no-any-return]
            excess = size + sum(its for its, _ in _entries.values()) - _CAPACITY
            for oldest, (its, _) in list(_entries.items())[: 1 - _FEWEST_ENTRIES]:
                if excess > 0:
                    del _entries[oldest]
                    excess -= its
        found = self._read(owner)
        with _lock:
            _entries[key] = size, found
        return found
