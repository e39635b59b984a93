"""Which errors count as one cause."""

import re
from hashlib import blake2b

LONGEST_CAUSE = 200
_PARTICULARS = re.compile(
    r"""(?P<kept>\.(?:js|py):\d+|answers\ \d{3}\b|https?://[^\s/]+|step\ [^:]+:)
    |(?<!\w)'[^']*'|"[^"]*"|[\w-]*\d[\w.-]*(?<!\.)""",
    re.VERBOSE,
)


def cause_of(error_type: str, message: str) -> str:
    """The error without the ids, numbers and quotations that differ from message to message."""
    line = message[: 2 * LONGEST_CAUSE].partition("\n")[0]
    text = _PARTICULARS.sub(lambda match: match["kept"] or "…", line)[:LONGEST_CAUSE]
    return text or error_type or "No cause was recorded"


def cause_id(consumer: str, error_type: str, text: str) -> bytes:
    return blake2b(f"{consumer}\0{error_type}\0{text}".encode(), digest_size=8).digest()
