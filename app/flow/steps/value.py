"""`value`: replace the value."""

from typing import Annotated, Any

from pydantic import Field, PlainValidator

from metroline.config.values import Section
from metroline.flow.step import Change, StepContext
from metroline.flow.templates import JsonTemplate, Template
from metroline.flow.templates.json import NULL_BLOCK
from metroline.message import Message


class JsonValue(Section):
    json_: Annotated[JsonTemplate, Field(alias="json")]
    """A block that becomes the value."""


def _either(block: Any) -> Template | JsonValue:
    """A plain union would report the mistakes of both forms."""
    if block is None:
        raise ValueError("is null. To write a null value, give publish `tombstone: true`.")
    if block == {"json": None}:
        raise ValueError(f"its json is null. {NULL_BLOCK}")
    return Template(block) if isinstance(block, str) else JsonValue.model_validate(block)


Value = Annotated[
    Template | JsonValue, PlainValidator(_either, json_schema_input_type=Template | JsonValue)
]


class SetValue(Change):
    """Replaces the value."""

    def __init__(self, options: Value, context: StepContext) -> None:
        self._template = options.json_ if isinstance(options, JsonValue) else options

    def apply(self, message: Message) -> Message:
        filled = self._template.render(message)
        return message.replace(value=filled.decode() if isinstance(filled, bytes) else filled)
