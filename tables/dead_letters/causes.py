"""Which errors count as one cause."""

import re
from hashlib import blake2b

LONGEST_CAUSE = 200
_PARTICULAR = r"""(?<!\w)'[^']*'|[\w-]*\d[\w.-]*(?<!\.)"""
#: In a JSON reply, the fields that say why are the cause itself, although they stand in quotes.
_PARTICULARS = re.compile(
    rf"""(?P<kept>\.(?:js|py):\d+|answers\ \d{{3}}\b|https?://[^\s/]+|step\ [^:]+:
        |"(?i:code|(?:error|reason)[_-]?code)"\s*:\s*"?[\w.-]+"?)
    |(?P<field>"(?i:\w*(?:error|message|reason|title|detail|description)s?)"\s*:\s*\[?\s*
        |(?<=answers\ \d{{3}}:\ ))(?P<words>"(?:[^"\\]|\\.)*"?)
    |"[^"]*"|{_PARTICULAR}""",
    re.VERBOSE,
)
_IN_WORDS = re.compile(rf'(\\u[0-9a-fA-F]{{4}}[^\W\d]*)|\\"[^"]*\\"|{_PARTICULAR}')
_JSON_LINES = re.compile(r"(?<=[{\[,])\s*\n\s*")


def cause_of(error_type: str, message: str) -> str:
    """The error without the ids, numbers and quotations that differ from message to message."""
    line = _JSON_LINES.sub("", message[: 2 * LONGEST_CAUSE]).partition("\n")[0]
    text = _PARTICULARS.sub(_general, line)[:LONGEST_CAUSE]
    return text or error_type or "No cause was recorded"


def _general(found: re.Match[str]) -> str:
    if found["words"]:
        return found["field"] + _IN_WORDS.sub(lambda one: one[1] or "…", found["words"])
    return found["kept"] or "…"


def cause_id(consumer: str, error_type: str, text: str) -> bytes:
    return blake2b(f"{consumer}\0{error_type}\0{text}".encode(), digest_size=8).digest()
