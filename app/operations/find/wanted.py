"""Whether a record's key is the one that an operator has typed."""

import re
from collections.abc import Iterable
from contextlib import suppress

from metroline.connectors.registry.registry import Registry, as_key, id_of
from metroline.core.errors import Failure, UndecodableValue
from metroline.formats.charsets import BOM
from metroline.formats.documents import InvalidJson, read_json
from metroline.formats.number_keys import as_numbers
from metroline.formats.schemas.codec import BadSchema

MOST_REMEMBERED_BYTES = 8 << 20


class Wanted:
    def __init__(self, typed: str, key_formats: Iterable[str] = ()) -> None:
        #: Spaces come with a pasted text, but a key may really have them.
        self.texts = {typed, typed.strip()}
        plain = {(mark + text).encode() for text in self.texts for mark in ("", BOM)}
        #: A byte that is not text is shown as `\xNN`.
        self.keys = plain | {re.sub(rb"\\x([89a-f][0-9a-f])", _byte, key) for key in plain}
        self._texts = frozenset(self.keys)
        self.keys |= as_numbers(typed, key_formats)
        self._decoded = set(self.texts)
        with suppress(InvalidJson):
            self._decoded.add(as_key(read_json(typed)))
        self._verdicts: dict[tuple[Registry, bytes], bool] = {}
        self._remembered = 0
        #: Why some keys could not be decoded. That registry is not asked again.
        self.trouble: dict[Registry, str] = {}

    def among(self, keys: set[bytes | None]) -> set[bytes | None]:
        """Also those that a fixed-width system has padded with spaces."""
        return {key for key in keys if key in self.keys or (key and key.strip() in self._texts)}

    async def is_key(self, key: bytes | None, registries: Iterable[Registry] = ()) -> bool:
        if key is None or key in self.keys or key.strip() in self._texts:
            return key is not None
        for registry in registries:
            if (verdict := self._verdicts.get((registry, key))) is None:
                verdict = await self._decodes_to_it(registry, key)
                if self._remembered < MOST_REMEMBERED_BYTES:
                    self._remembered += len(key) + 100
                    self._verdicts[registry, key] = verdict
            if verdict:
                return True
        return False

    async def _decodes_to_it(self, registry: Registry, key: bytes) -> bool:
        """Of a key with one field, that field's value is enough."""
        if (id := id_of(key)) is None or (registry in self.trouble and id not in registry.known):
            return False
        try:
            content = await registry.read(key, "the key")
        except (UndecodableValue, BadSchema):  # Then only its bytes can match.
            return False
        except Failure as failure:
            self.trouble[registry] = failure.message
            return False
        fields = list(content.values()) if isinstance(content, dict) and len(content) == 1 else []
        return any(as_key(one) in self._decoded for one in (content, *fields))


def _byte(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 16)])
