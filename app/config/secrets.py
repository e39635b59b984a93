"""Finds the secrets of a configuration, so that no error or log line shows them."""

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from pydantic import SecretStr
from yarl import URL

from metroline.config.databases import DatabaseSettings
from metroline.config.document import Scalar, leaves
from metroline.config.problems import KeyPath
from metroline.config.values import Section
from metroline.core.redaction import SHORTEST_DISTINCT, Secret, remember

#: How the name of a header, a parameter, a field or a variable ends if it holds a secret.
SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|pwd|secret|token|auth(?:orization)?|cookie|signature|credentials?"
    r"|session.?id|(?:api|app|access|secret|subscription|private|functions|auth|licen[cs]e).?key)"
)
is_secret_name = re.compile(f"{SECRET_NAME}$", re.IGNORECASE).search
_PUBLIC_HEADERS = re.compile(r"accept.*|content-.*|user-agent|host|soapaction", re.IGNORECASE)
#: A part of an address that is long and has a digit, as a webhook's key does.
_OPAQUE = re.compile(r"(?=.*\d)[^/]{20,}")


def remember_secrets(path: KeyPath, value: Any) -> None:
    """Of all the blocks in `value`. A new SecretStr setting is found with no change here."""
    if isinstance(value, Section):
        remember(path, _of_block(value))
        value = {f.alias: getattr(value, name) for name, f in type(value).model_fields.items()}
    if isinstance(value, dict | list | tuple):
        for key, one in value.items() if isinstance(value, dict) else enumerate(value):
            remember_secrets((*path, key), one)


def remember_variables(written: Any) -> None:
    """Of what `${…}` has brought into the steps, which have no settings for secrets."""
    remember("variables", (one for leaf in leaves(written) for one in _of_variables(*leaf)))


def of_header(name: str, value: str) -> Iterator[Secret]:
    """A server may repeat a login without its scheme or decoded, or one cookie of several."""
    name, (scheme, _, credentials) = name.lower(), value.strip().partition(" ")
    if not is_secret_name(name):
        return
    has_scheme = name.endswith("authorization") or scheme.lower() == "bearer"
    yield Secret(credentials if has_scheme and credentials else value)
    if name == "cookie":
        yield from (Secret(one.partition("=")[2], False) for one in value.split(";"))
    elif scheme.lower() == "basic":
        with suppress(ValueError):  # Then no server can decode it either.
            yield Secret(b64decode(credentials).decode().partition(":")[2])


def of_url(url: URL) -> Iterator[Secret]:
    if url.user or url.password:
        yield Secret(url.password or url.user or "")
        yield _basic(url.user or "", url.password or "", "latin-1")  # As aiohttp sends it.
    for name, value in url.query.items():
        if is_secret_name(name) or (name in ("key", "code", "sig") and _OPAQUE.match(value)):
            yield Secret(value, False)


def _basic(user: str, password: str, encoding: str = "utf-8") -> Secret:
    return Secret(b64encode(f"{user}:{password}".encode(encoding, "replace")).decode())


def _of_block(block: Section) -> Iterator[Secret]:
    for name, value in block:
        if isinstance(block, DatabaseSettings) and name == "url":  # The rest of it is shown.
            yield from map(Secret, block.secrets)
        elif isinstance(value, SecretStr):
            yield Secret(text := value.get_secret_value())
            if name == "password" and (user := getattr(block, "username", None)):
                yield _basic(user, text)
            if name == "client_secret" and (user := getattr(block, "client_id", None)):
                yield _basic(quote(user, safe=""), quote(text.strip(), safe=""))
        elif name == "proxy" and value:
            yield from of_url(URL(value))
        elif isinstance(value, dict):
            for key, one in value.items():
                if isinstance(one, SecretStr) and not _PUBLIC_HEADERS.fullmatch(key):
                    yield from of_header(key, text := one.get_secret_value())
                    yield from _perhaps(text)


def _of_variables(path: KeyPath, written: Any) -> Iterator[Secret]:
    if isinstance(written, Scalar) and {"steps", "on-failure"} & set(path):
        for index in range(1, len(written.parts), 2):
            text = written.parts[index]
            names = [str(path[-1]), *(name for name, held in os.environ.items() if held == text)]
            if re.match("https?://", text):
                with suppress(ValueError):  # The step says what is wrong with it.
                    yield from of_url(url := URL(text))
                    parts = filter(_OPAQUE.match, (*url.parts, *url.query.values()))
                    yield from (Secret(part, False) for part in parts)
            elif any(map(is_secret_name, names)):
                yield Secret(text)
            elif index in written.files or ("http" in path and path[-1] != "service"):
                yield from _perhaps(text)


def _perhaps(text: str) -> Iterator[Secret]:
    if len(text) >= SHORTEST_DISTINCT:
        yield Secret(text, False)
