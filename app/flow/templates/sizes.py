"""How large an operation's result will be, so that `limits.memory` can refuse it beforehand."""

from collections.abc import Callable, Iterable
from typing import Any

from jinja2.utils import generate_lorem_ipsum

from metroline.core.limits import check_room, check_time
from metroline.formats.exact_float import ExactFloat

#: The bytes of a list's reference to an item, and of a small object with that reference.
_REFERENCE, _OBJECT = 8, 64


class OwnList(list[Any]):
    """One that the template has made, and so may change. It remembers its size."""

    __slots__ = ("size",)
    size: int


class OwnDict(dict[Any, Any]):
    """Like an OwnList."""

    __slots__ = ("size",)
    size: int


def size_of(value: Any) -> int:
    """What it holds twice counts twice, since writing or comparing it takes that long."""
    size, waiting = 0, [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, int):
            size += item.bit_length() // 3
        elif isinstance(item, ExactFloat):
            size += len(item.digits)
        elif isinstance(item, OwnList | OwnDict):
            size += item.size
        elif isinstance(item, list | tuple | dict):
            size += _REFERENCE * len(item)
            waiting += [*item, *item.values()] if isinstance(item, dict) else item
            check_room(size)
            check_time()
    return size


def own(value: Any, size: int | None = None) -> Any:
    """For a list, tuple or object that a template has just made."""
    check_room(size := size_of(value) if size is None else size)
    if not isinstance(value, list | dict):
        return value
    made = OwnList(value) if isinstance(value, list) else OwnDict(value)
    made.size = size
    return made


def bounded_list(items: Iterable[Any]) -> list[Any]:
    found, size = [], 0
    for item in items:
        check_room(size := size + _REFERENCE + size_of(item))
        found.append(item)
    return found


def bounded_range(*arguments: int) -> range:
    numbers = range(*arguments)
    check_room((numbers.stop - numbers.start) // numbers.step * (32 + size_of(numbers.stop)))
    return numbers


def bounded_lipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    check_room(n * (abs(max) + 1) * 2 * _OBJECT)
    return generate_lorem_ipsum(n, html, min, max)


def is_slow_search(text: Any, *arguments: Any) -> bool:
    """Whether comparing each character of `text` with each of an argument takes milliseconds."""
    return isinstance(text, str | bytes) and any(
        isinstance(one, str | bytes) and len(text) * len(one) > 30_000_000 for one in arguments
    )


def _width(width: Any) -> int:
    return width if isinstance(width, int) else size_of(width)


def _padded(text: Any, width: Any = 0, *_: Any) -> int:
    return _width(width)


def replaced_size(text: Any, old: Any, new: Any, count: int | None = None) -> int:
    found: int = text.count(old)
    times = found if count is None or count < 0 else min(count, found)
    return len(text) + times * (len(new) - len(old))


def _lines(text: Any) -> int:
    breaks = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029" if isinstance(text, str) else b"\n\r"
    return 1 + sum(map(text.count, breaks))


def _split(text: Any, sep: Any = None, maxsplit: int = -1) -> int:
    parts = text.count(sep) if sep else len(text) // 8
    return _OBJECT * (parts if maxsplit < 0 else min(parts, maxsplit))


def _indented(text: str, width: Any = 4, *_: Any, **__: Any) -> int:
    return len(text) + _lines(text) * _width(width)


def _wrapped(
    text: str,
    width: int = 79,
    break_long_words: Any = True,
    wrapstring: Any = None,
    *_: Any,
    **__: Any,
) -> int:
    return len(text) + (_lines(text) + 2 * len(text) // max(width, 1)) * len(wrapstring or "\n")


def _batched(value: Any, linecount: Any, fill_with: Any = None) -> int:
    return 0 if fill_with is None else _width(linecount) * (_REFERENCE + size_of(fill_with))


def _sliced(value: Any, slices: Any, fill_with: Any = None) -> int:
    return _width(slices) * (_OBJECT + size_of(fill_with))


def _linked(text: str, *options: Any, **named: Any) -> int:
    return (text.count(".") + text.count(":")) * size_of([options, named])


#: Those whose result can be many times their input. Each takes the arguments of what it stands for.
FILTER_SIZES: dict[str, Callable[..., int]] = {
    "batch": _batched,
    "center": _padded,
    "indent": _indented,
    "list": lambda value: _REFERENCE * len(value) if isinstance(value, str | bytes) else 0,
    "slice": _sliced,
    "urlize": _linked,
    "wordwrap": _wrapped,
}
#: Likewise for the methods of text and bytes.
METHOD_SIZES: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill"), _padded),
    **dict.fromkeys(("split", "rsplit"), _split),
    "expandtabs": lambda text, tabsize=8: (
        tabsize * text.count("\t" if isinstance(text, str) else 9)
    ),
    "join": lambda text, items: len(text) * len(items) + size_of(items),
    "replace": replaced_size,
    "splitlines": lambda text, keepends=False: _OBJECT * _lines(text),
    "translate": lambda text, table: len(text) * max(map(size_of, dict(table).values()), default=1),
}
