"""HTTP/1.1 as bytes: writes a request, and reads its reply with llhttp."""

import re
from base64 import b64encode
from collections.abc import Mapping
from functools import lru_cache
from typing import NoReturn

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from multidict import CIMultiDict
from yarl import URL

from metroline.config.services import HTTP_TOKEN
from metroline.http.compression import ACCEPTED

MOST_HEADER_BYTES = 256 << 10
MOST_HEADERS = 2000
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_NUL_TO_SPACE = bytes.maketrans(b"\0", b" ")


class BadReply(Exception):
    """Its text follows the server's address."""


class Disconnected(BadReply):
    def __init__(self) -> None:
        super().__init__("closed the connection before it had answered")


class HeadersTooLarge(BadReply):
    pass


def login_in(url: URL, header: str) -> dict[str, str]:
    """The header for the user and the password in an address, if it has them."""
    if not (url.user or url.password):
        return {}
    text = f"{url.user or ''}:{url.password or ''}"
    login = text.encode("latin-1" if max(text) <= "\xff" else "utf-8")
    return {header: f"Basic {b64encode(login).decode()}"}


def listed_in(headers: CIMultiDict[str], name: str) -> list[str]:
    """The words of a header that is a list, which may take several lines."""
    if name not in headers:
        return []
    return ",".join(headers.getall(name)).replace(",", " ").lower().split()


@lru_cache(maxsize=256)
def _usual_headers(authority: str, scheme: str) -> CIMultiDict[str]:
    url = URL.build(scheme=scheme, authority=authority, encoded=True)
    usual = {"Host": url.host_port_subcomponent or "", "User-Agent": "metroline", "Accept": "*/*"}
    return CIMultiDict(usual | {"Accept-Encoding": ACCEPTED} | login_in(url, "Authorization"))


def headers_for(
    method: str, url: URL, given: Mapping[str, str], body: bytes | None
) -> CIMultiDict[str]:
    """Ours and the caller's. Only we say where the body ends, so that it cannot be misread."""
    headers = _usual_headers(url.raw_authority, url.scheme).copy()
    headers.update(given)
    headers.popall("Transfer-Encoding", None)
    headers.popall("Content-Length", None)
    if body is not None or method not in ("GET", "HEAD", "OPTIONS", "TRACE"):
        headers["Content-Length"] = str(len(body or b""))
    if body is not None or method in ("POST", "PUT", "PATCH"):
        headers.setdefault("Content-Type", "application/octet-stream")
    return headers


def encode_head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    if not (text := "".join(lines)).isprintable() and _CONTROL.search(
        text
    ):  # The first is quicker.
        raise ValueError("a control character in a request would allow header injection")
    if " " in target or "\t" in target or not all(map(_is_token, (method, *headers))):
        raise ValueError("a space or a separator in a request's names would allow header injection")
    return "\r\n".join(lines).encode(errors="surrogateescape")  # As a reply's are decoded.


@lru_cache(maxsize=256)
def _is_token(word: str) -> bool:
    return bool(HTTP_TOKEN.fullmatch(word))


class Response:
    """A reply as it arrives. The parser calls the methods whose names begin with `on_`."""

    def __init__(self, method: str) -> None:
        #: 0 until the headers are whole.
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.unread = bytearray()
        self.is_whole = self.keeps_alive = False
        self.error: BadReply | None = None
        self._method = method
        self._is_chunked = False
        #: Since the last piece of the body, so that trailers are bounded too.
        self._header_bytes = 0
        self._parser = HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # Old servers need these.
            lenient_headers=True,
            lenient_keep_alive=True,  # Or `HTTP/1.0 100 Continue` would be the last word.
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes) -> None:
        self._header_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self.keeps_alive = False
            if not self.is_whole:  # The parser's reasons are fixed texts, with nothing of a reply.
                self.error = self.error or BadReply(f"does not answer in HTTP ({error})")
        if self._header_bytes > MOST_HEADER_BYTES and not self.is_whole:
            self.error = HeadersTooLarge(f"has more than {MOST_HEADER_BYTES >> 10} KB of headers")

    def feed_eof(self, is_reset: bool) -> None:
        """A reply that has no length ends with its connection, unless that is reset."""
        if self.is_whole or self.error:
            return
        if self.status and not (is_reset or self._is_chunked or "Content-Length" in self.headers):
            self.is_whole = True
        else:
            self.error = Disconnected()

    def release(self) -> None:
        del self._parser  # It refers back to us, which would leave work to the garbage collector.

    def on_message_begin(self) -> None:
        if self.status:
            raise BadReply  # Nobody has asked for a second reply. This stops the parser.

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= MOST_HEADERS:
            self._refuse(f"answers with more than {MOST_HEADERS:,} headers")
        if not self.status:
            text = value.translate(_NUL_TO_SPACE).strip().decode(errors="surrogateescape")
            # The parser honours `Content-Length : 9`, so we must find it too.
            self.headers.add(name.rstrip().decode("latin-1"), text)

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self.headers
        if (status := parser.get_status_code()) < 100:
            self._refuse(f"answers with the status {status}, which HTTP does not have")
        if status < 200 and status != 101:  # The real reply follows.
            headers.clear()
            return
        codings = listed_in(headers, "Transfer-Encoding")
        if codings and not {"chunked", "identity"}.issuperset(codings):
            self._refuse("answers with a Transfer-Encoding other than chunked")
        self.status, self._header_bytes, self._is_chunked = status, 0, "chunked" in codings
        self.is_whole = self._method in ("HEAD", "CONNECT")
        # Whatever else came on such a connection would be taken for the next reply.
        is_in_doubt = (
            status == 101
            or self._method == "CONNECT"
            or (status == 204 and (codings or headers.get("Content-Length", "0") != "0"))
            or (codings and parser.get_http_version() != "1.1")
        )
        self.keeps_alive = parser.should_keep_alive() and not is_in_doubt

    def on_body(self, piece: bytes) -> None:
        if self.is_whole:
            raise BadReply  # A reply to HEAD has no body. This stops the parser.
        if not self.status:
            self._refuse("sends a body with an interim reply")
        self.unread += piece
        self._header_bytes = 0

    def on_message_complete(self) -> None:
        self.is_whole = bool(self.status)

    def _refuse(self, words: str) -> NoReturn:
        self.error = BadReply(words)
        raise self.error
