"""`format` and `key-format`: a message is decoded before its first step, and keeps its bytes."""

from contextlib import suppress
from functools import partial

import msgspec

from metroline.config.flows import FlowSettings
from metroline.connectors.registry.registry import KEY, NotAtHand, Registry, as_key
from metroline.connectors.resources import Resources
from metroline.core.errors import UndecodableValue
from metroline.core.run_context import RunContext
from metroline.formats.number_keys import SIZES, read_number
from metroline.formats.parse_cache import LARGE
from metroline.formats.schemas.codec import BadSchema
from metroline.message import Message

_PARTS = ("key", "value")


def registry_of(resources: Resources, connection: str) -> Registry:
    """Raises a ValueError."""
    if not (registry := resources.registries.get(connection)):
        raise ValueError(f"needs a registry. Add `schema-registry` to brokers.{connection}.")
    return registry


class Decoder:
    def __init__(self, registry: Registry | None, settings: FlowSettings) -> None:
        """It needs a registry only if one of the formats is `registry`."""
        self.registry = registry
        #: The registry as the topic's keys mean it, and as its values do.
        self.origin = [registry.about(f"{settings.topic}-{p}") for p in _PARTS] if registry else []
        #: These three are None for what the flow does not read that way.
        self.keys = self.origin[0] if settings.key_format == "registry" else None
        self.values = self.origin[1] if settings.format == "registry" else None
        self.number_format = settings.key_format if settings.key_format in SIZES else None

    async def decode(self, message: Message, context: RunContext) -> Message:
        while True:
            try:
                return self.decode_at_hand(message)
            except NotAtHand as missing:
                await missing.fetch(context)

    def decode_at_hand(self, message: Message) -> Message:
        """A null key or value stays null. Raises NotAtHand."""
        if self.number_format and (key := message.raw_key) is not None:
            text = read_number(key, self.number_format)
            message = msgspec.structs.replace(message, decoded_key=text)
        if self.keys and (key := message.raw_key) is not None:
            text = as_key(self.keys.schema_of(key, KEY).read(key, KEY))
            message = msgspec.structs.replace(message, decoded_key=text)
        if self.values and (value := message.raw_value) is not None:
            schema = self.values.schema_of(value, "the value")
            if len(value) < LARGE:
                return msgspec.structs.replace(message, decoded=schema.read(value, "the value"))
            read = partial(schema.read, value, "the value")
            message = msgspec.structs.replace(message, decoded=read)
            _ = message.json  # A damaged record must fail before the first step.
        return message

    async def typed_key(self, key: bytes | None) -> bytes | None:
        if self.number_format and key is not None:
            with suppress(UndecodableValue):  # Then only its bytes can match.
                return read_number(key, self.number_format).encode()
        if self.keys and key is not None:
            with suppress(UndecodableValue, BadSchema):  # Then only its bytes can match.
                return (await self.keys.read_text(key, KEY)).encode()
        return key
