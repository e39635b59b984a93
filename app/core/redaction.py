"""The secrets that this process knows, and how they are taken out of a text.

Every Failure and every log line passes through `redact`. Another system's words also pass through
`redact_echo`, before they are cut to an excerpt.
"""

import re
from collections.abc import Hashable, Iterable
from functools import lru_cache
from html.entities import codepoint2name
from threading import Lock
from typing import NamedTuple

HIDDEN = "***"
#: A call that was made with an old token can still be answered after its renewal.
GENERATIONS = 4
#: Anything shorter is in a text by chance.
SHORTEST = 4
SHORTEST_DISTINCT = 8
#: No error or log line is shown beyond this, so pieces of secrets are looked for only so far.
MOST_SEARCHED_FOR_PIECES = 32 << 10
#: A pattern for more would take long to compile. The pieces of such a secret are still found.
MOST_ESCAPED = 100

_WORDS = re.compile(r"[A-Z]?[a-z_/ -]*")
_PIECES = (re.compile(r"[\w+/-]{8,}"), re.compile(r"[^\W_]{8,}"))
_ESCAPED = re.compile(r"([^A-Za-z0-9])")
_LETTER_ESCAPES = {"\n": "n", "\r": "r", "\t": "t"}


class Secret(NamedTuple):
    text: str
    #: False for what only may be one, such as a header's value. It could also name a topic.
    is_certain: bool = True


class _Known(NamedTuple):
    #: Each secret, longest first, after a part of it that no escaping changes.
    everywhere: list[tuple[str, str]]
    in_echoes: list[tuple[str, str]]
    joined: str


_lock = Lock()
_by_source: dict[Hashable, list[frozenset[Secret]]] = {}
_known: _Known | None = None


def remember(source: Hashable, secrets: Iterable[Secret], generations: int = GENERATIONS) -> None:
    """Note what `source`, such as a setting, holds now. Its last few values stay hidden too."""
    global _known
    stripped = (Secret(text.strip(), is_certain) for text, is_certain in secrets)
    if new := frozenset(one for one in stripped if len(one.text) >= SHORTEST):
        with _lock:
            old = _by_source.get(source, [])
            _by_source[source] = [*(one for one in old if one != new), new][-generations:]
            _known = _known if new in old else None


def forget_all() -> None:
    global _known
    with _lock:
        _by_source.clear()
        _known = None


def redact(text: str) -> str:
    """For any text. A password that is a plain word stays, or the gaps would give it away."""
    known = _known or _index()
    return _without_pieces(_without(text, known.everywhere), known.joined)


def redact_echo(text: str, *more: str) -> str:
    """For another system's words, which can repeat whatever it was sent."""
    known = _known or _index()
    secrets = sorted([*known.in_echoes, *map(_anchored, filter(None, more))], key=_longest_first)
    return _without_pieces(_without(text, secrets), known.joined)


def _index() -> _Known:
    global _known
    with _lock:
        secrets = {one for sets in _by_source.values() for held in sets for one in held}
        distinct = {text for text, is_certain in secrets if is_certain and is_distinct(text)}
        _known = known = _Known(
            sorted(map(_anchored, distinct), key=_longest_first),
            [_anchored(text) for text in {one.text for one in secrets}],
            "\0".join(distinct),
        )
    return known


def is_distinct(secret: str) -> bool:
    return len(secret) >= (16 if _WORDS.fullmatch(secret) else SHORTEST_DISTINCT)


@lru_cache(maxsize=1024)
def _anchored(secret: str) -> tuple[str, str]:
    return max(_ESCAPED.split(secret)[::2], key=len), secret


def _longest_first(anchored: tuple[str, str]) -> int:
    return -len(anchored[1])  # One secret can hold another.


def _without(text: str, secrets: list[tuple[str, str]]) -> str:
    for anchor, secret in secrets:
        if anchor in text:
            text = _pattern(secret).sub(lambda match: match[0] and HIDDEN, text)
    return text


def _without_pieces(text: str, joined: str) -> str:
    """A server or a script may have cut a secret short, or broken it into lines."""
    if not joined:
        return text

    def hide(piece: re.Match[str]) -> str:
        return HIDDEN if not _WORDS.fullmatch(piece[0]) and piece[0] in joined else piece[0]

    head, rest = text[:MOST_SEARCHED_FOR_PIECES], text[MOST_SEARCHED_FOR_PIECES:]
    for pieces in _PIECES:
        head = pieces.sub(hide, head)
    return head + rest


@lru_cache(maxsize=256)
def _pattern(secret: str) -> re.Pattern[str]:
    parts = _ESCAPED.split(secret)
    if len(parts) > 2 * MOST_ESCAPED + 1:
        return re.compile(re.escape(secret))
    parts[1::2] = map(_spellings, parts[1::2])
    pattern = "".join(parts)
    if len(secret) < SHORTEST_DISTINCT:  # Only as a whole word, which may follow an escape.
        pattern = rf"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{{2}})|(?<=\\[nrt])){pattern}(?![^\W_])"
    return re.compile(pattern)


@lru_cache(maxsize=256)
def _spellings(character: str) -> str:
    """As URLs, forms, JSON, XML, HTML and Python write it, also one inside another."""
    # The first to meet a run of backslashes takes it all, or a search could take exponential time.
    code, slashes = ord(character), r"\\{0,32}+"
    utf8, utf16 = (character.encode(name, "surrogatepass") for name in ("utf-8", "utf-16-be"))
    names = [f"#0*{code}", f"#x0*{code:x}", codepoint2name.get(code, "apos" if code == 39 else "")]
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        "".join(f"{slashes}x{byte:02x}" for byte in utf8),
        "".join(f"{slashes}u{unit}" for unit in utf16.hex(" ", 2).split()),
        f"&(?:amp;)?(?:{'|'.join(filter(None, names))});",
    ]
    if character in _LETTER_ESCAPES:
        escapes.append(slashes + _LETTER_ESCAPES[character])
    if character == " ":
        escapes += [r"\+", "%2b"]
    if character == "+":
        escapes.append(" ")
    if not character.isascii():  # Java's servers read a header as Latin-1.
        escapes.append(re.escape(utf8.decode("latin-1")))
    literal = slashes if character == "\\" else slashes + re.escape(character)
    return f"(?:(?i:{'|'.join(escapes)})|{literal})"
