"""Finds the secrets of a configuration, so that no error, log line or stored progress has them."""

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from pydantic import SecretStr
from yarl import URL

from metroline.config.databases import DatabaseSettings
from metroline.config.document import Scalar, dotted, leaves
from metroline.config.problems import KeyPath
from metroline.config.values import Section
from metroline.core.redaction import SHORTEST, SHORTEST_DISTINCT, Secret, is_distinct, remember
from metroline.core.secret_references import NamedSecret

#: How the name of a header, a parameter, a field or a variable ends if it holds a secret.
SECRET_NAME = (
    r"(?:passw(?:or)?d|passphrase|pwd|secret|token|auth(?:orization)?|cookie|signature|credentials?"
    r"|session.?id|(?:api|app|access|secret|subscription|private|functions|auth|licen[cs]e).?key)"
)
is_secret_name = re.compile(f"{SECRET_NAME}$", re.IGNORECASE).search
_PUBLIC_HEADERS = re.compile(r"accept.*|content-.*|user-agent|host|soapaction", re.IGNORECASE)
#: A part of an address that is long and has a digit, as a webhook's key does.
_OPAQUE = re.compile(r"(?=.*\d)[^/]{20,}")
#: Only what these are sent can come back in a reply.
_CALLED = ("services", "bpms")
#: A shorter text that only may be a secret is likely a tenant or a version, which data has too.
_SHORTEST_UNCERTAIN = 16


def name_at(path: KeyPath) -> str:
    """Of the header or the field that a text is for, also if it stands under a `$when`."""
    return next(str(key) for key in reversed(path) if key not in ("$value", "$else"))


def remember_secrets(path: KeyPath, value: Any) -> None:
    """Of all the blocks in `value`. A new SecretStr setting is found with no change here."""
    for place, block in _blocks(path, value):
        remember(place, (secret for _, secret in _of_block(block)))


def remember_variables(written: Any) -> None:
    """Of what `${…}` has brought into the steps, which have no settings for secrets."""
    remember("variables", (one for leaf in leaves(written) for _, one in _of_variables(*leaf)))


def named_secrets(path: KeyPath, value: Any) -> Iterator[NamedSecret]:
    """Those of the blocks in `value` that a reply can echo."""
    for place, block in _blocks(path, value):
        found = list(_of_block(block)) if place and place[0] in _CALLED else []
        certain = [text.strip() for _, (text, is_certain) in found if is_certain]
        for name, (text, is_certain) in found:
            if is_certain and is_distinct(text := text.strip()):
                yield NamedSecret(f"{dotted(place)}.{name}", text, True)
            elif len(text) >= _SHORTEST_UNCERTAIN and not any(one in text for one in certain):
                yield NamedSecret(f"{dotted(place)}.{name}", text, False)


def named_variables(written: Any) -> Iterator[NamedSecret]:
    """Those that a step can put into its message."""
    for path, scalar in leaves(written):
        for name, (text, is_certain) in _of_variables(path, scalar):
            is_secret, text = is_certain or name.startswith("${file:"), text.strip()
            if len(text) >= (SHORTEST if is_secret else _SHORTEST_UNCERTAIN):
                yield NamedSecret(name, text, is_secret and len(text) >= SHORTEST_DISTINCT)


def _blocks(path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Section]]:
    if isinstance(value, Section):
        yield path, value
        value = {f.alias: getattr(value, name) for name, f in type(value).model_fields.items()}
    if isinstance(value, dict | list | tuple):
        for key, one in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _blocks((*path, key), one)


def _numbered(name: str, secrets: Iterable[Secret]) -> Iterator[tuple[str, Secret]]:
    """One value can hold several, or be sent in several forms."""
    for number, secret in enumerate(secrets, 1):
        yield name if number == 1 else f"{name} (form {number})", secret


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


def _of_block(block: Section) -> Iterator[tuple[str, Secret]]:
    for name, value in block:
        if isinstance(value, dict):
            for key, one in value.items():
                if isinstance(one, SecretStr) and not _PUBLIC_HEADERS.fullmatch(key):
                    text = one.get_secret_value()
                    yield from _numbered(f"{name}.{key}", [*of_header(key, text), *_perhaps(text)])
        else:
            yield from _numbered(name.replace("_", "-"), _of_setting(block, name, value))


def _of_setting(block: Section, name: str, value: Any) -> Iterator[Secret]:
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


def _of_variables(path: KeyPath, written: Any) -> Iterator[tuple[str, Secret]]:
    if isinstance(written, Scalar) and {"steps", "on-failure"} & set(path):
        for index, name in written.names.items():
            yield from _numbered(
                name, _of_variable(path, written.parts[index], index in written.files)
            )


def _of_variable(path: KeyPath, text: str, is_from_a_file: bool) -> Iterator[Secret]:
    names = [name_at(path), *(name for name, held in os.environ.items() if held == text)]
    if re.match("https?://", text):
        with suppress(ValueError):  # The step says what is wrong with it.
            yield from of_url(url := URL(text))
            parts = filter(_OPAQUE.match, (*url.parts, *url.query.values()))
            yield from (Secret(part, False) for part in parts)
    elif any(map(is_secret_name, names)):
        yield Secret(text)
    elif is_from_a_file or ("http" in path and path[-1] != "service"):
        yield from _perhaps(text)


def _perhaps(text: str) -> Iterator[Secret]:
    if len(text) >= SHORTEST_DISTINCT:
        yield Secret(text, False)
