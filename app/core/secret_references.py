"""The secrets of a configuration by their names, so that what is stored can refer to them.

Text that is stored has a mark in a secret's place. When it is read, today's value goes there.
"""

import json
import re
import secrets
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from html import escape
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from metroline.core.redaction import GENERATIONS, SHORTEST_DISTINCT

_MARK_BYTES = 12
_MARK = re.compile(rb"\0([0-9a-f]{24})\0")


def _in_base64(before: int, text: str) -> str:
    """The digits that depend on nothing else, if so many bytes stand before it."""
    data = bytes(before) + text.encode(errors="replace")
    return b64encode(data).decode()[(0, 2, 3)[before] : len(data) * 4 // 3]


#: How a secret is written in a value. Their names are stored.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "plain": str,
    "json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "ascii json": lambda text: json.dumps(text)[1:-1],
    "php json": lambda text: json.dumps(text)[1:-1].replace("/", r"\/"),
    "xml": escape,
    "xml text": partial(escape, quote=False),
    "url": partial(quote, safe="", errors="replace"),
    "form": partial(quote_plus, errors="replace"),
}
#: In these, no other value can take a secret's place.
_BASE64 = {f"base64 {before}": partial(_in_base64, before) for before in range(3)}
#: Letters are the same in all spellings. For the sake of the next value, the first byte decides.
_BY_FIRST_BYTE = {b"{": "json", b"[": "json", b"<": "xml"}


class NamedSecret(NamedTuple):
    name: str
    text: str
    #: False if data could hold the same text by chance, which a new value would then falsify.
    may_be_renewed: bool


class Reference(NamedTuple):
    mark: bytes
    name: str
    spelling: str
    #: If no other value may take its place: 16 bits of a checksum, which tell when it has changed.
    check: int | None


class SecretIsGone(Exception):
    pass


class _Use(NamedTuple):
    secret: NamedSecret
    spellings: list[str]


class SecretReferences:
    def __init__(self, known: Iterable[NamedSecret] = ()) -> None:
        #: Today's value is the last. A message or a reply can still hold one before it.
        self._by_name: dict[str, list[NamedSecret]] = {}
        #: By each text that gives a secret away, longest first.
        self.uses: Mapping[bytes, _Use] = {}
        self.note(known)

    def note(self, known: Iterable[NamedSecret]) -> None:
        """It may be called in any thread."""
        by_name = dict(self._by_name)
        for secret in known:
            earlier = [one for one in by_name.get(secret.name, ()) if one.text != secret.text]
            same = (one for one in by_name.get(secret.name, ()) if one.text == secret.text)
            secret = max([secret, *same])  # It may be in several steps, and certain in only one.
            by_name[secret.name] = [*earlier, secret][-GENERATIONS:]
        uses: dict[bytes, _Use] = {}
        current_first = [its[-1] for its in by_name.values()]
        for secret in current_first + [one for its in by_name.values() for one in its[:-1]]:
            is_long = len(secret.text) >= SHORTEST_DISTINCT
            for spelling in [*_SPELLINGS, *(_BASE64 if is_long else ())]:
                use = uses.setdefault(_spelled(secret, spelling), _Use(secret, []))
                if use.secret is secret:
                    use.spellings.append(spelling)
        self._by_name, self.uses = by_name, dict(sorted(uses.items(), key=lambda p: -len(p[0])))

    def found_in(self, data: bytes) -> list[bytes]:
        return [text for text in self.uses if text in data]

    def take_out(self, found: list[bytes], references: list[Reference], data: bytes) -> bytes:
        """Adds to `references`. A mark is random, or a sender could ask for a secret by one."""
        preferred = _BY_FIRST_BYTE.get(data.lstrip()[:1])

        def mark_for(match: re.Match[bytes]) -> bytes:
            secret, spellings = self.uses[match[0]]
            spelling = preferred if preferred and preferred in spellings else spellings[0]
            is_fixed = spelling in _BASE64 or not secret.may_be_renewed
            wanted = (secret.name, spelling, _check(secret) if is_fixed else None)
            if not (reference := next((one for one in references if one[1:] == wanted), None)):
                references.append(reference := Reference(secrets.token_bytes(_MARK_BYTES), *wanted))
            return b"\0%b\0" % reference.mark.hex().encode()

        return re.sub(b"|".join(map(re.escape, found)), mark_for, data)

    def values_for(self, references: Iterable[Reference]) -> dict[bytes, bytes]:
        """By their marks. Raises SecretIsGone."""
        values = {}
        for mark, name, spelling, check in references:
            if name not in self._by_name:
                raise SecretIsGone(f"the secret {name}, which the configuration no longer has")
            secret = self._by_name[name][-1]
            if check not in (None, _check(secret)):
                raise SecretIsGone(
                    f"the secret {name}, which has changed, in a form that cannot be renewed"
                )
            values[mark.hex().encode()] = _spelled(secret, spelling)
        return values


def put_back(values: Mapping[bytes, bytes], data: bytes) -> bytes:
    return _MARK.sub(lambda match: values.get(match[1], match[0]), data)


def _spelled(secret: NamedSecret, spelling: str) -> bytes:
    spell = _SPELLINGS.get(spelling) or _BASE64[spelling]
    return spell(secret.text).encode(errors="backslashreplace")


def _check(secret: NamedSecret) -> int:
    return zlib.crc32(_spelled(secret, "plain")) & 0xFFFF


NO_SECRETS = SecretReferences()
