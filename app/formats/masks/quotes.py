"""Takes hidden values out of a free text, such as an error.

An error cuts, escapes and rearranges what it quotes, so values are looked for word by word. That
also takes one pass over the text, however many values there are.
"""

import html
import re
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import unquote

from metroline.core.redaction import HIDDEN

#: A word that shares a run of so many characters with a hidden value is a piece of it.
PIECE = 8
MOST_PIECES = 200_000
_WORD = re.compile(r"[^\W_]+")
_ESCAPES = re.compile(r"""(?:\\+u[0-9a-fA-F]{4})+|\\+[nrt"'/]""")
#: How Metroline itself begins an error.
_OUR_WORDS = re.compile(r"(step [^:\n]{1,200}: )?(\S{1,200} answers \d{3}\b)?")


def without_quotes(error: str, type: str = "") -> str:
    """For when it is not known what an error may quote: its step, and its status or its type."""
    step, answer = _OUR_WORDS.match(error).groups("")  # type: ignore[union-attr]
    if error == step + answer:
        return error
    return f"{step}{what}: {HIDDEN}" if (what := answer or type) else step + HIDDEN


class Quotes:
    def __init__(self, fields: Collection[str]) -> None:
        self._named = _pattern_of(frozenset(fields)) if fields else None
        self._words: set[str] = set()
        self._pieces: set[str] = set()

    def add(self, value: str) -> None:
        words = _WORD.findall(value.casefold())
        self._words.update(word for word in words if len(word) > 1 + word.isdigit())
        if len(self._pieces) < MOST_PIECES:  # An IBAN is written with and without its spaces.
            whole = "".join(words)[:MOST_PIECES]
            self._pieces.update(whole[at : at + PIECE] for at in range(len(whole) - PIECE + 1))

    def add_named_in(self, text: str) -> None:
        """Those that a text gives with their field's name, as a piece of JSON or XML does."""
        for found in self._named.finditer(_unescaped(text)) if self._named else ():
            self.add(re.sub("<[^<>]*>", " ", found["inside"] or found["value"] or ""))

    def hide_in(self, text: str) -> str:
        plain = hidden = _unescaped(text)
        if self._named:
            hidden = self._named.sub(lambda it: (it["tag"] or it["name"]) + HIDDEN, hidden)
        if self._words or self._pieces:
            hidden = _WORD.sub(lambda it: HIDDEN if self._is_hidden(it[0]) else it[0], hidden)
        return text if hidden == plain else hidden

    def _is_hidden(self, word: str) -> bool:
        word = word.casefold()
        if word in self._words:
            return True
        if len(word) < PIECE or word.isalpha():  # Plain words share letters by chance.
            return False
        return any(word[at : at + PIECE] in self._pieces for at in range(len(word) - PIECE + 1))


@lru_cache(maxsize=256)
def _pattern_of(fields: frozenset[str]) -> re.Pattern[str]:
    """A value whose end cannot be told, as it is nested or cut, takes the rest of the text."""
    names, prefix = "|".join(map(re.escape, fields)), r"(?:[\w.-]{1,40}:)?"
    element = rf"(?P<tag><{prefix}(?P<element>{names})(?:\s[^<>]{{0,500}})?>)"
    inside = rf"(?P<inside>.*?)(?=</{prefix}(?P=element)\s*>|\Z)"
    name = rf"""(?P<name>(?<![^\W_])(?<!step\ )(?:{names})["')]?\s{{0,20}}[:=]\s{{0,20}})"""
    value = r"""(?P<value>"[^"]*"?|'[^']*'?|[\[{].*|[^,;&}\n]+)"""
    return re.compile(f"{element}{inside}|{name}{value}", re.IGNORECASE | re.DOTALL)


def _unescaped(text: str) -> str:
    if "\\" in text:
        text = _ESCAPES.sub(_letters, text)
    return html.unescape(unquote(text))


def _letters(escape: re.Match[str]) -> str:
    text = escape[0].replace("\\", "")
    if text[0] == "u":
        return bytes.fromhex(text.replace("u", "")).decode("utf-16-be", errors="replace")
    return " " if text in "nrt" else text
