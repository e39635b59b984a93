"""A message that `wait-for` has taken from Metro, as later steps see it."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from metroline.message import Headers, Message


class SavedAnswer:
    """What `save-as` puts in `vars`."""

    def __init__(
        self, key: bytes | None, value: bytes | None, headers: Headers, asker: Message
    ) -> None:
        """Its XML is read with the namespaces and the limits of the asking message's flow."""
        self.raw_key, self.raw_value = key, value
        self._headers = headers
        model = Message(xml_namespaces=asker.xml_namespaces, limits=asker.limits)
        self._message = replace(model, raw_key=key, raw_value=value, headers=headers)

    def content(self) -> tuple[bytes | None, bytes | None, Headers]:
        return self.raw_key, self.raw_value, self._headers

    @property
    def key(self) -> str | None:
        return self._message.key

    @property
    def value(self) -> str | None:
        return self._message.value

    @property
    def json(self) -> Any:
        return self._message.json

    @property
    def attributes(self) -> dict[str, str | None]:
        return self._message.attributes

    def xml(self, path: str, default: Any = UNSET, *, all: bool = False) -> Any:
        return self._message.xml(path, default, all=all)
