"""`publish`: write a record, and wait until the broker has confirmed it."""

from typing import Annotated
from urllib.parse import quote

from msgspec import UNSET
from pydantic import Field

from metroline.config.rules import unknown_broker
from metroline.config.schemas import NumberFormat, SchemaChoice
from metroline.config.values import Section, Text, not_null
from metroline.connectors.registry.registry import KEY, NotAtHand, Registry
from metroline.core.errors import UndecodableValue
from metroline.core.run_context import RunContext
from metroline.flow.decoding import registry_of
from metroline.flow.framing import Reframer
from metroline.flow.step import StepContext, Write
from metroline.flow.templates import JsonTemplate, Template, TopicTemplate
from metroline.flow.templates.json import NotNullBlock
from metroline.flow.templates.optional import OptionalText
from metroline.formats.number_keys import write_number
from metroline.kafka.message_ids import header_for
from metroline.kafka.records import Outgoing
from metroline.message import EscapedBytes, Message, headers_with

_NULL_VALUE = "For a null value write `tombstone: true`. To send the message's own, remove it."


class PublishOptions(Section):
    topic: TopicTemplate
    """Where the record goes."""
    broker: Text | None = None
    """By default, the flow's connection."""
    key: Template | None = None
    """By default, the message's own. With null, it has none."""
    value: Annotated[Template | None, not_null(_NULL_VALUE)] = None
    """By default, the message's own."""
    json_: Annotated[JsonTemplate | None, NotNullBlock, Field(alias="json")] = None
    """A block that becomes the value."""
    tombstone: bool = False
    """Write a null value."""
    schema_: Annotated[SchemaChoice | None, Field(alias="schema")] = None
    """Write the value by this subject of the schema registry, or by `{subject, version}`."""
    key_schema: SchemaChoice | None = None
    """Likewise for the key."""
    key_format: NumberFormat | None = None
    """Write the key as a number, as Java's serializers do."""
    headers: dict[str, OptionalText] = Field(default_factory=dict)
    """Added to the message's own."""


class Publish(Write):
    """Writes a record."""

    acts_on = ("broker", "topic")

    def __init__(self, options: PublishOptions, context: StepContext) -> None:
        config = context.project.config
        broker = options.broker or config.broker_of(context.settings)
        if not (connection := config.find_broker(broker)):
            raise ValueError(unknown_broker(config, broker))
        if options.value and options.json_:
            raise ValueError("has both value and json. Keep one of them.")
        if options.tombstone and (options.value or options.json_):
            raise ValueError("a tombstone has no value or json. Keep one of them.")
        if options.key_format and options.key_schema:
            raise ValueError("has both key-format and key-schema. Keep one of them.")
        self._options = options
        self.topic, self._key = options.topic.constant, context.key
        self._step = quote(f"{context.flow}/{context.key}")
        self._changes = bool(options.model_fields_set & {"key", "value", "tombstone"})
        self._json = options.json_.render if options.json_ else None
        self._headers = [(name, text.render) for name, text in options.headers.items()]
        self.cluster = context.writes_to(connection, options.topic.constant)
        self.cluster.key_formats.update(filter(None, [options.key_format]))
        self._registry = None
        self._reframer = Reframer.of(context, connection)
        if subjects := {options.schema_, options.key_schema} - {None}:
            self._registry = registry_of(context.resources, connection)
            self._registry.written.update(filter(None, subjects))
            context.services.update(filter(None, [self._registry.service]))

    @property
    def is_immediate(self) -> bool:
        return super().is_immediate and not (self._registry or self._reframer)

    async def run(self, message: Message, context: RunContext) -> Message:
        while True:
            try:
                topic, record = self.record(message)
            except NotAtHand as missing:
                await missing.fetch(context)
            else:
                await self.cluster.write([(topic, record)], context)
                return message

    def record(self, message: Message) -> tuple[str, Outgoing]:
        sent = self._changed(message) if self._changes else message
        key, value = sent.raw_key, self._json(message) if self._json else sent.raw_value
        headers = headers_with(message, self._headers) if self._headers else message.headers
        topic = self.topic or self._options.topic.render(message)
        if message.part:
            step = self._step
            if self._key in message.step_keys:
                step = quote(f"{message.flow}/{message.step_keys[self._key]}")
            headers = [*headers, header_for(topic, f"{message.id}/{step}")]
        if self._registry:
            sent = sent.replace(value=value.decode()) if self._json and value else sent
            key, value = self._by_schema(self._registry, message, sent)
        if (format := self._options.key_format) and sent.key is not None:
            key = write_number(sent.key, format)
        if reframer := self._reframer:
            if key and key is message.raw_key:
                key = reframer.key_for(topic, message)
            if value and value is message.raw_value:
                value = reframer.value_for(topic, message)
        return topic, Outgoing(key, value, headers)

    def _changed(self, message: Message) -> Message:
        options = self._options
        own_key = None if "key" in options.model_fields_set else UNSET
        own_value = None if options.tombstone else UNSET
        return message.replace(
            key=options.key.render(message) if options.key else own_key,
            value=options.value.render(message) if options.value else own_value,
        )

    def _by_schema(
        self, registry: Registry, message: Message, sent: Message
    ) -> tuple[bytes | None, bytes | None]:
        key, value, reframer = sent.raw_key, sent.raw_value, self._reframer
        if (subject := self._options.key_schema) and sent.key is not None:
            if isinstance(sent.key, EscapedBytes):
                raise UndecodableValue(
                    "the key is bytes that are not UTF-8 text, so key-schema cannot write it. Set "
                    '`key: "{{ key | b64encode }}"`, or `key-format: registry` if it has a schema'
                )
            schema = registry.at_hand(subject)
            earlier = reframer.key_branches(schema, message) if reframer else None
            key = schema.write_text(sent.key, KEY, subject, earlier)
        if (subject := self._options.schema_) and value is not None:
            schema = registry.at_hand(subject)
            earlier = reframer.value_branches(schema, message) if reframer else None
            value = schema.write(sent.json, "the value", subject, earlier)
        return key, value
