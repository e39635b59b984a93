"""Bytes to text with `read`, and text to bytes with `write`, which keeps XML's declaration true."""

import codecs
import re
from contextlib import suppress
from functools import lru_cache

BOM = "\ufeff"
_DECLARATION = re.compile(
    rf"""{BOM}?\s*<\?xml\s[^>]{{0,100}}?encoding\s*=\s*["']([\w.:-]{{1,40}})["']""", re.ASCII
)


def codec(name: str | None) -> str | None:
    """Python's name for an encoding of text, if it is one."""
    with suppress(LookupError, ValueError):
        if name and "a".encode(name, "xmlcharrefreplace"):
            return codecs.lookup(name).name
    return None


@lru_cache(maxsize=100)
def label(encoding: str) -> str:
    """What other systems call it."""
    name = re.sub(r"^cp(?=125)", "windows-", codec(encoding) or encoding)
    return re.sub(r"-(?=[lb]e$)|-sig$", "", name.replace("iso8859", "iso-8859"))


def encoding_for(text: str) -> str:
    """The one that it declares, if that can hold it and is a superset of ASCII. Else UTF-8."""
    if (found := _DECLARATION.match(text)) and (name := codec(found[1])):
        with suppress(UnicodeError):
            if text.encode(name).lstrip().startswith(b"<?xml"):
                return name
    return "utf-8"


def read(data: bytes, encoding: str | None, errors: str = "strict") -> str:
    """In UTF-8 unless an encoding is named. A byte order mark is never part of the text."""
    return data.decode(encoding or "utf-8", errors).lstrip(BOM)


def write(text: str, encoding: str | None = None) -> bytes:
    """Raises a UnicodeEncodeError if an encoding is named, and lacks one of the characters."""
    encoding = encoding or encoding_for(text)
    if (found := _DECLARATION.match(text)) and codec(found[1]) != codec(encoding):
        text = text[: found.start(1)] + label(encoding) + text[found.end(1) :]
    return text.encode(encoding, "backslashreplace" if encoding == "utf-8" else "strict")


def decode(data: bytes) -> str:
    """As UTF-8 or, if it is not that, as it declares. A byte that fits neither becomes `\\xNN`."""
    with suppress(UnicodeDecodeError):
        return data.decode()
    found = _DECLARATION.match(data.decode("latin-1"))
    return data.decode((found and codec(found[1])) or "utf-8", "backslashreplace")
