"""Filters for regular expressions. RE2 never backtracks, so a match takes linear time."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import re2

from metroline.core.limits import check_room, check_time, try_in_a_child
from metroline.flow.templates.fields import TemplateFailed, quoting, text_of

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False  # It would print the pattern, which can come from a message.
#: A text's length times its pattern's size. RE2 takes a fraction of a second for so many steps.
_MOST_STEPS = 20_000_000
#: What Jinja makes of \1 and \b in quotes.
_SWALLOWED = re.compile("[\x01-\x08]")
_REFERENCE = re.compile(r"\\(?:([0-9])|g<(\w+)>|([\\$]))|\$([1-9])")


def _with_backslashes(value: Any, what: str) -> str:
    if _SWALLOWED.search(text := text_of(value, what)):
        raise TemplateFailed(rf"{what} has a control character. For \1 or \b, write \\1 or \\b")
    return text


@lru_cache(maxsize=100)
def _compiled(pattern: str) -> Any:
    try:
        return re2.compile(_with_backslashes(pattern, "the pattern"), _OPTIONS)
    except re2.error as error:
        raise quoting(
            "the pattern is wrong: {}. The syntax is RE2's, with no lookaround or backreferences",
            error.args[0].decode(errors="replace"),
        ) from None


def _pattern(value: Any) -> Any:
    return _compiled(text_of(value, "the pattern"))


def _run(pattern: Any, value: Any, work: Callable[[str], Any]) -> Any:
    text = str(text_of(value, "what the pattern is to match"))
    if len(text) * pattern.programsize > _MOST_STEPS:
        try_in_a_child(lambda: work(text))
    return work(text)


def _group(pattern: Any, name: Any) -> int:
    number = pattern.groupindex.get(name, name) if isinstance(name, str) else name
    if not isinstance(number, int) or not 0 <= number <= pattern.groups:
        raise quoting("the pattern has no group {}", name)
    return number


def _pieces(pattern: Any, replacement: Any) -> list[str | int]:
    """A replacement's texts, and the numbers of the groups between them."""
    text, end = _with_backslashes(replacement, "the replacement"), 0
    pieces: list[str | int] = []
    for found in _REFERENCE.finditer(text):
        digit, name, escaped, as_in_java = found.groups()
        if as_in_java and int(as_in_java) <= pattern.groups:
            raise TemplateFailed(
                r"a group is written \\1 in a replacement. For $1 itself, write \\$1"
            )
        piece: str | int = escaped or found[0]
        if name := digit or name:
            piece = _group(pattern, int(name) if name.isdecimal() else name)
        pieces += [text[end : found.start()], piece]
        end = found.end()
    return [*pieces, text[end:]]


def regex_match(value: Any, pattern: Any) -> bool:
    compiled = _pattern(pattern)
    return _run(compiled, value, compiled.fullmatch) is not None


def regex_search(value: Any, pattern: Any, group: Any = 0) -> str | None:
    compiled = _pattern(pattern)
    number, found = _group(compiled, group), _run(compiled, value, compiled.search)
    return None if found is None else found[number]


def regex_replace(value: Any, pattern: Any, replacement: Any) -> Any:
    compiled = _pattern(pattern)
    pieces = _pieces(compiled, replacement)

    def replace(text: str) -> str:
        made, size, last = list[str](), 0, (-1, 0)
        for found in compiled.finditer(text):
            check_time()
            if found.span() == last:  # The library finds an empty match twice.
                continue
            made.append(text[last[1] : found.start()])
            for piece in pieces:
                made.append(piece if isinstance(piece, str) else found[piece] or "")
                check_room(size := size + len(made[-1]) + 8)
            last = found.span()
        return "".join([*made, text[last[1] :]])

    return _run(compiled, value, replace)


def check_constants(pattern: Any = None, group: Any = 0, replacement: Any = "") -> None:
    """Those arguments that are known at load. Raises a TemplateFailed."""
    if pattern is not None:
        _group(compiled := _pattern(pattern), group)
        _pieces(compiled, replacement)


REGEX_FILTERS: dict[str, Callable[..., Any]] = {
    "regex_match": regex_match,
    "regex_search": regex_search,
    "regex_replace": regex_replace,
}
