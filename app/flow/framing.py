"""A framed record keeps its meaning on another topic, where its schema id may mean another."""

from msgspec import UNSET

from metroline.config.schemas import Subject
from metroline.connectors.registry.registry import KEY, Registry, Schema, id_of
from metroline.core.errors import UndecodableValue
from metroline.flow.step import StepContext
from metroline.formats.schemas.codec import Branches
from metroline.message import Message


class Reframer:
    """Its methods raise NotAtHand."""

    def __init__(self, context: StepContext, home: Registry, target: Registry) -> None:
        settings, is_foreign = context.settings, home.address != target.address
        self._target = target
        self._keys = home.about(f"{settings.topic}-key")
        self._values = home.about(f"{settings.topic}-value")
        # A flow that only copies records need not say that they are framed.
        self._guesses_keys = is_foreign and settings.key_format == "text"
        self._decodes_keys = settings.key_format == "registry"
        self._guesses_values = is_foreign and settings.format != "registry"
        context.services.update(filter(None, [home.service, target.service]))

    @classmethod
    def of(cls, context: StepContext, connection: str) -> "Reframer | None":
        """None if the records that this flow writes to the connection can stay as they are."""
        settings, registries = context.settings, context.resources.registries
        home = registries.get(context.project.config.broker_of(settings))
        if not home or not (target := registries.get(connection)):
            return None
        decodes = "registry" in (settings.format, settings.key_format)
        return cls(context, home, target) if decodes or home.address != target.address else None

    def key_for(self, topic: str, message: Message) -> bytes | None:
        if not (self._has_framed_key(message) or self._guesses_keys):
            return message.raw_key
        return self._reframed(self._keys, message.raw_key, f"{topic}-key", KEY)

    def value_for(self, topic: str, message: Message) -> bytes | None:
        if message.decoded is UNSET and not self._guesses_values:
            return message.raw_value
        return self._reframed(self._values, message.raw_value, f"{topic}-value", "the value")

    def key_branches(self, schema: Schema, message: Message) -> Branches | None:
        """What `schema` needs to know of the original, to keep the branches of its unions."""
        is_needed = schema.codec.has_lookalikes and self._has_framed_key(message)
        return _branches(self._keys, message.raw_key) if is_needed else None

    def value_branches(self, schema: Schema, message: Message) -> Branches | None:
        is_needed = schema.codec.has_lookalikes and message.decoded is not UNSET
        return _branches(self._values, message.raw_value) if is_needed else None

    def _has_framed_key(self, message: Message) -> bool:
        return self._decodes_keys and message.decoded_key is not None

    def _reframed(self, home: Registry, data: bytes | None, name: str, what: str) -> bytes | None:
        """The same bytes if their id means the same there, or else by the subject's schema."""
        if not data or (id := id_of(data)) is None or not (own := home.find_at_hand(id)):
            return data
        there = self._target.about(name).find_at_hand(id)
        if there and there.identity == own.identity:
            return data
        try:
            content = own.read(data, what)
        except UndecodableValue:  # It only starts with a zero, as a binary number does.
            return data
        schema = self._target.at_hand(subject := Subject(name))
        earlier = own.branches_of(data) if schema.codec.has_lookalikes else None
        return schema.write(content, what, subject, earlier)


def _branches(home: Registry, data: bytes | None) -> Branches | None:
    id = id_of(data)
    schema = None if id is None else home.find_at_hand(id)
    return schema.branches_of(data) if schema and data else None
