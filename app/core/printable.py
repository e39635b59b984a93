"""Keeps text on its line, and away from the terminal's controls."""

from metroline.core.redaction import redact_echo

QUOTED_CHARACTERS = 200
#: Far more than an excerpt and a token together.
_MOST_READ = 64 << 10

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*_CONTROLS, *range(0xD800, 0xE000))}


def printable(text: str) -> str:
    return text.translate(_ESCAPES)


def excerpt(text: str, most: int, *secrets: str) -> str:
    """A server's own words, which can echo what it was sent. Secrets go before the cut is made."""
    return redact_echo(text.lstrip()[:_MOST_READ], *secrets)[:most].rstrip()


def quoted(text: str, *secrets: str) -> str:
    """An excerpt on one line."""
    return printable(" ".join(excerpt(text, _MOST_READ, *secrets).split())[:QUOTED_CHARACTERS])
