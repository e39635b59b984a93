"""Keeps text on its line, and away from the terminal's controls."""

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*_CONTROLS, *range(0xD800, 0xE000))}


def printable(text: str) -> str:
    return text.translate(_ESCAPES)
