"""Filters for base64 and SHA-256. Text counts as its bytes in UTF-8."""

import base64
import hashlib
from collections.abc import Callable
from typing import Any

from metroline.flow.templates.fields import NotText, TemplateFailed, text_of
from metroline.formats import charsets


def _bytes_of(value: Any, filter: str) -> bytes:
    if isinstance(value, bytes | NotText):
        return bytes(value)
    return text_of(value, f"what {filter} is given").encode(errors="backslashreplace")


def b64encode(value: Any) -> str:
    return base64.b64encode(_bytes_of(value, "b64encode")).decode()


def b64decode(value: Any, encoding: str = "utf-8") -> str:
    """Also as mail and URLs have it: in lines, with - and _, or with no padding."""
    data = b"".join(_bytes_of(value, "b64decode").split()).rstrip(b"=")
    try:
        decoded = base64.b64decode(data + b"=" * (-len(data) % 4), b"-_", validate=True)
    except ValueError:
        raise TemplateFailed("b64decode was given what is not base64") from None
    try:
        return charsets.read(decoded, encoding)
    except (UnicodeError, LookupError):
        raise TemplateFailed(
            f"what b64decode found is not {encoding} text. Name its encoding, as in "
            "b64decode('windows-1250')"
        ) from None


def sha256(value: Any, form: str = "hex") -> str:
    if form not in ("hex", "base64"):
        raise TemplateFailed("the form of sha256 must be 'hex' or 'base64'")
    digest = hashlib.sha256(_bytes_of(value, "sha256")).digest()
    return digest.hex() if form == "hex" else b64encode(digest)


DIGEST_FILTERS: dict[str, Callable[..., str]] = {
    "b64encode": b64encode,
    "b64decode": b64decode,
    "sha256": sha256,
}
