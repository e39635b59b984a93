"""Message ids that do not come from a record's place: as text, and in a header of the record.

A record that may be written twice carries one, so that the flow which reads it sees one message.
"""

import re
from hashlib import blake2b
from urllib.parse import quote

from metroline.message import Headers

#: Holds the topic on which it counts, a space, and the id.
HEADER = "metroline_message-id"
LONGEST = 200
_FIT = re.compile(rb"[!-~]{1,%d}" % LONGEST)


def id_from(text: str | bytes) -> str:
    """For a user's text. With no `/` or `#` left, it cannot pass for a place or a split's part."""
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return bounded(quote(data[: LONGEST + 1], safe=":@+=,"), data)


def bounded(id: str, whole: bytes | None = None) -> str:
    """A long one keeps its start, and ends in a digest of the whole."""
    if len(id) <= LONGEST:
        return id
    digest = blake2b(whole or id.encode(), digest_size=16).hexdigest()
    return f"{id[: LONGEST - len(digest) - 1]}*{digest}"


def header_for(topic: str, id: str) -> tuple[str, bytes]:
    return HEADER, f"{topic} {bounded(id)}".encode()


def carried_by(headers: Headers, topic: str) -> str:
    """Empty if they have none for this topic. Anyone can write a header, so it is made to fit."""
    its_topic, _, id = (dict(headers).get(HEADER) or b"").partition(b" ")
    if its_topic != topic.encode():
        return ""
    return id.decode() if _FIT.fullmatch(id) else id_from(id)
