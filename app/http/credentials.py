"""The credentials in a request that was refused, since the refusal can repeat them.

A token that a flow has fetched for itself is in no setting, and so is known only from here.
"""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote_plus

from yarl import URL

from metroline.config.secrets import SECRET_NAME, of_header, of_url
from metroline.core.redaction import Secret, remember

MOST_REQUESTS = 32
MOST_PER_REQUEST = 12
MOST_SEARCHED_BYTES = 16 << 10
_FIELD = re.compile(
    rf"{SECRET_NAME}(?:"
    r'"\s*:\s*"(?P<json>(?:[^"\\]|\\.)++)"'
    r"|=(?P<form>[^&\s\"'<]++)"
    r"|(?: [^<>]{0,300}+)?>(?P<xml>[^<]{1,1024}+)</)",
    re.IGNORECASE,
)


def remember_credentials(url: URL, headers: Mapping[str, str], body: bytes | None) -> None:
    remember("requests", credentials_of(url, headers, body), MOST_REQUESTS)


def credentials_of(url: URL, headers: Mapping[str, str], body: bytes | None) -> list[Secret]:
    found = [one for name, value in headers.items() for one in of_header(name, value)]
    found += [*of_url(url), *_of_body(body or b"")]
    return found[:MOST_PER_REQUEST]


def _of_body(body: bytes) -> Iterator[Secret]:
    for field in _FIELD.finditer(body[:MOST_SEARCHED_BYTES].decode(errors="replace")):
        yield Secret(field["json"] or field["xml"] or unquote_plus(field["form"]), False)
