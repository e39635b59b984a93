"""Some fields of a large JSON value, without building the rest of it."""

from typing import Any

import msgspec

from metroline.formats.documents import InvalidJson, read_json

#: By name, the fields that are wanted of a field, or None for all of it.
Fields = dict[str, "Fields | None"]

#: In bytes. A smaller object is built sooner than it is gone through twice.
_SMALL = 1 << 10
_members_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def add_path(fields: Fields, names: tuple[str, ...]) -> None:
    inner: Fields | None = fields
    for name in names[:-1]:
        inner = None if inner is None else inner.setdefault(name, {})
    if inner is not None:
        inner[names[-1]] = None


class Outline:
    """An object whose members are read only when they are first asked for."""

    def __init__(self, data: bytes | msgspec.Raw) -> None:
        """Raises InvalidJson for all but an object in UTF-8. `read_json` can say what is wrong."""
        try:
            if isinstance(data, bytes) and not data.isascii():
                data.decode()  # msgspec does not look into the texts that it passes over.
            self._members = _members_of(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise InvalidJson("it is not a JSON object") from None
        self._values: dict[str, Any] = {}
        self._outlines: dict[str, Outline] = {}

    def pick(self, fields: Fields) -> dict[str, Any]:
        """The object with only those fields, as far as it has them."""
        return {name: self._of(name, its) for name, its in fields.items() if name in self._members}

    def _of(self, name: str, fields: Fields | None) -> Any:
        if name not in self._values:
            data = self._members[name]
            if fields and len(data) > _SMALL and memoryview(data)[0] == ord("{"):
                self._outlines[name] = outline = self._outlines.get(name) or Outline(data)
                return outline.pick(fields)
            self._values[name] = read_json(str(data, "utf-8"))
        return self._values[name]
