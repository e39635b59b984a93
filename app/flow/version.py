"""A flow's version: a digest of what it says, and of the files that it uses.

Anyone who sees a flow sees its version, and could test guesses against it. So no secret goes in,
and neither does the value of a variable, which may also differ between workers.
"""

import json
import os
import re
from codecs import BOM_UTF8
from hashlib import blake2b
from pathlib import Path
from typing import Any

from metroline.config.document import Scalar, Unquoted
from metroline.config.kept_files import to_read
from metroline.config.problems import KeyPath
from metroline.config.secrets import SECRET_NAME, is_secret_name, name_at
from metroline.core.redaction import HIDDEN

_ONLY_FOR_PEOPLE = ("description", "owner", "mask")
#: A file of secrets, a secret variable's default, and the login or a secret parameter of a URL.
_SECRET_PART = re.compile(
    rf"(\$\{{file:)[^{{}}]*|({SECRET_NAME}:)[^{{}}\s]*(?=\}})|(://)[^/\s{{]*(?=@)"
    rf"|((?:{SECRET_NAME}|[?&](?:key|code|sig))=)[^&{{\s]*",
    re.IGNORECASE,
)


class UsedFiles:
    """What the files of one flow held when it was built."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}
        self._uses: set[tuple[str, str]] = set()

    def add(self, file: Path, role: str = "") -> None:
        try:
            content = to_read(file).read_bytes()
        except OSError as error:  # The step that reads it says so.
            content = str(error.errno).encode()
        # A checkout on Windows is the same version.
        content = content.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
        self._digests[name := os.path.normpath(file)] = blake2b(content).hexdigest()
        self._uses.add((name, role))

    def add_digest(self, digest: str) -> None:
        """For what may stand in a file or in the configuration, as a lookup does."""
        self._digests[digest] = digest
        self._uses.add((digest, ""))

    def version_of(self, kind: str, block: dict[str, Any], folder: Path) -> str:
        """`block` is the flow as written, and `folder` what its paths are relative to."""
        own = {
            key: self._canonical(value, (key,), folder)
            for key, value in block.items()
            if value is not None and key not in _ONLY_FOR_PEOPLE
        }
        files = sorted({(role, self._digests[name]) for name, role in self._uses})
        text = json.dumps([kind, own, files], sort_keys=True, default=str)
        return blake2b(text.encode(), digest_size=4).hexdigest()

    def _canonical(self, value: Any, path: KeyPath, folder: Path) -> Any:
        if isinstance(value, dict):
            return {key: self._canonical(one, (*path, key), folder) for key, one in value.items()}
        if isinstance(value, list):
            return [self._canonical(one, path, folder) for one in value]
        if not isinstance(value, Scalar):
            return value
        if digest := self._digests.get(os.path.normpath(folder / value)):
            return digest  # Its path depends on where the flow stands.
        if _is_a_secret(path, value):
            return "secret"
        # Only in a step can quotes make a text of a number.
        is_typed = path[0] in ("steps", "on-failure") and value == value.written
        if is_typed and isinstance(value, Unquoted) and not isinstance(value.typed(), str):
            return {"": value.lower()}
        return _SECRET_PART.sub(r"\1\2\3\4", value.written)


def _is_a_secret(path: KeyPath, value: Scalar) -> bool:
    return bool(is_secret_name(name_at(path))) and not re.search(r"\{[{%]|\$\{", value.written)


def without_secrets(value: Any, path: KeyPath = ()) -> Any:
    """A block as it is written, in plain types, for people to read."""
    if isinstance(value, dict):
        return {str(key): without_secrets(one, (*path, key)) for key, one in value.items()}
    if isinstance(value, list):
        return [without_secrets(one, path) for one in value]
    if not isinstance(value, Scalar):
        return value
    if _is_a_secret(path, value):
        return HIDDEN
    is_plain = isinstance(value, Unquoted) and value == value.written
    if is_plain and isinstance(typed := value.typed(), int):  # type: ignore[attr-defined]
        return typed
    return str(_SECRET_PART.sub(rf"\1\2\3\4{HIDDEN}", value.written))
