"""`format: registry`: a message is decoded before its first step, and keeps its bytes."""

from contextlib import suppress
from functools import partial

import msgspec

from metroline.config.flows import FlowSettings
from metroline.connectors.registry.registry import KEY, NotAtHand, Registry, as_key
from metroline.connectors.resources import Resources
from metroline.core.errors import UndecodableValue
from metroline.core.run_context import RunContext
from metroline.formats.parse_cache import LARGE
from metroline.formats.schemas.codec import BadSchema
from metroline.message import Message


def registry_of(resources: Resources, connection: str) -> Registry:
    """Raises a ValueError."""
    if not (registry := resources.registries.get(connection)):
        raise ValueError(f"needs a registry. Add `schema-registry` to brokers.{connection}.")
    return registry


class Decoder:
    def __init__(self, registry: Registry, settings: FlowSettings) -> None:
        self.registry = registry
        self.keys = registry.about(f"{settings.topic}-key")
        self.values = registry.about(f"{settings.topic}-value")
        self.reads_keys = settings.key_format == "registry"
        self.reads_values = settings.format == "registry"

    async def decode(self, message: Message, context: RunContext) -> Message:
        while True:
            try:
                return self.decode_at_hand(message)
            except NotAtHand as missing:
                await missing.fetch(context)

    def decode_at_hand(self, message: Message) -> Message:
        """A null key or value stays null. Raises NotAtHand."""
        if self.reads_keys and (key := message.raw_key) is not None:
            text = as_key(self.keys.schema_of(key, KEY).read(key, KEY))
            message = msgspec.structs.replace(message, decoded_key=text)
        if self.reads_values and (value := message.raw_value) is not None:
            schema = self.values.schema_of(value, "the value")
            if len(value) < LARGE:
                return msgspec.structs.replace(message, decoded=schema.read(value, "the value"))
            read = partial(schema.read, value, "the value")
            message = msgspec.structs.replace(message, decoded=read)
            _ = message.json  # A damaged record must fail before the first step.
        return message

    async def typed_key(self, key: bytes | None) -> bytes | None:
        if self.reads_keys and key is not None:
            with suppress(UndecodableValue, BadSchema):  # Then only its bytes can match.
                return (await self.keys.read_text(key, KEY)).encode()
        return key
