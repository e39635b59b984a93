"""`forward-headers`: which of a record's headers an `http` step sends, and in what form."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from metroline.config.services import HTTP_TOKEN
from metroline.flow.steps.remove_attributes import matcher_of
from metroline.message import Headers

#: Logins, and what says where a request goes or how it is read. No producer may set these.
_NEVER = matcher_of(
    [
        *("authorization", "proxy-*", "cookie", "host", "idempotency-key", "user-agent"),
        *("content-length", "content-encoding", "transfer-encoding", "accept-encoding"),
        *("connection", "keep-alive", "upgrade", "te", "trailer", "expect"),
    ]
)
#: These change what a server does or whom it trusts, or replace our trace, so no * matches them.
_ONLY_BY_NAME = matcher_of(
    [
        *("accept", "forwarded", "x-forwarded-*", "x-real-ip", "x-http-method*"),
        *("x-method-override", "x-original-url", "x-rewrite-url", "traceparent", "tracestate"),
    ]
)
_PRINTABLE = "".join(map(chr, range(0x20, 0x7F)))
#: CloudEvents' receivers take off quotes and percent-encoding, so those are encoded too.
_SAFE_IN_AN_EVENT = re.sub('[ "%]', "", _PRINTABLE)
_TYPES = ("content-type", "ce-datacontenttype")


def _plain(name: str) -> str:
    """Many servers read an underscore as a hyphen."""
    return name.lower().replace("_", "-")


class ForwardedHeaders:
    def __init__(self, patterns: Sequence[str], own: Iterable[str]) -> None:
        """`own` are the headers of the step and of its service. Raises a ValueError."""
        self._own = set(map(_plain, own))
        self._named = set(map(_plain, patterns))
        self._matches = matcher_of([pattern.lower() for pattern in patterns])
        for pattern in patterns:
            if not HTTP_TOKEN.fullmatch(pattern):
                raise ValueError(
                    f'forward-headers takes names such as "ce_*", and not "{pattern}".'
                )
            if _NEVER(_plain(pattern)) or _plain(pattern) in self._own:
                raise ValueError(
                    f"a record cannot set {pattern}. Remove it from forward-headers, and set it "
                    "under headers if you need it."
                )

    def of(self, headers: Headers, is_own_value: bool) -> dict[str, str]:
        """A record's content type describes only its own bytes. Of repeats, the last counts."""
        every = {name.lower(): data for name, data in headers}
        kind = every.get("content-type") or b""
        is_event = "ce_specversion" in every or kind.lower().startswith(b"application/cloudevents")
        sends_an_event = is_event and self._matches("ce_specversion")
        sent = {}
        for name, data in every.items():
            plain = _plain(name)
            is_wanted = self._matches(name) or (sends_an_event and name == "content-type")
            if not is_wanted or data is None or not self._may_send(name, plain):
                continue
            if plain in _TYPES:
                if is_own_value and "content-type" not in self._own:
                    sent["Content-Type"] = quote(kind or data, _PRINTABLE)
            elif name.startswith("ce_"):  # Kafka's binding has ce_, and that of HTTP has ce-.
                sent[f"ce-{name[3:]}"] = quote(data, _SAFE_IN_AN_EVENT)
            else:
                sent[name] = quote(data, _PRINTABLE)
        return sent

    def _may_send(self, name: str, plain: str) -> bool:
        if not HTTP_TOKEN.fullmatch(name) or _NEVER(plain) or plain in self._own:
            return False
        return plain in self._named or not _ONLY_BY_NAME(plain)
