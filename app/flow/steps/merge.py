"""`merge-metro`: ask Metro for all the parked messages of a correlation, as one."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from msgspec import UNSET
from pydantic import Field, PlainValidator, TypeAdapter, ValidationError

from metroline.config.values import AnyCase
from metroline.flow.step import StepContext, Write
from metroline.flow.steps.metro import Asking, AskOptions
from metroline.flow.templates import Template
from metroline.flow.templates.fields import quoting
from metroline.formats.documents import InvalidJson, is_json
from metroline.kafka.records import Outgoing
from metroline.message import Message
from metroline.tables.metro.commands import Merge
from metroline.tables.metro.rules import MOST_MERGED_PARTS

_Count = Annotated[int, Field(ge=0, le=MOST_MERGED_PARTS)]
_count = TypeAdapter[int](_Count).validate_python
_JSON_FRAME = (b"[", b",", b"]")


def _count_or_template(text: Any) -> int | Template:
    """A plain union would report the mistakes of both forms."""
    if isinstance(text, str) and (template := Template(text)).constant is None:
        return template
    return _count(text)


Expect = Annotated[
    int | Template, PlainValidator(_count_or_template, json_schema_input_type=_Count | Template)
]


def expected_count(expect: int | Template, message: Message, most: int) -> int:
    if isinstance(expect, int):
        return expect
    with suppress(ValidationError):
        if (count := _count(text := expect.render(message))) <= most:
            return count
    raise quoting(f"expect is {{}}, and must be a whole number from 0 to {most:,}", text)


class MergeOptions(AskOptions):
    expect: Expect = 1
    """The least number of parked parts."""
    partial: bool = False
    """When the wait ends, merge what has come, and do not fail."""
    as_: Annotated[Literal["text", "json-array"], AnyCase, Field(alias="as")] = "text"
    """With json-array, each value must be JSON, and becomes an element."""
    header: Template | None = None
    """Before the first value."""
    demarcator: Template | None = None
    """Between the values."""
    footer: Template | None = None
    """After the last value."""
    strip_xml_declarations: bool = False
    """Remove the parts' own."""


class MergeMetro(Write):
    """Takes parked messages as one."""

    def __init__(self, options: MergeOptions, context: StepContext) -> None:
        self._asking = Asking(options, context)
        self.cluster, self.topic = self._asking.station.cluster, self._asking.station.topic
        self._options = options
        self._frame = (options.header, options.demarcator, options.footer)
        self._is_array = options.as_ == "json-array"
        if self._is_array and (any(self._frame) or options.strip_xml_declarations):
            raise ValueError(
                "json-array writes its own brackets and commas. Remove header, demarcator, footer "
                "and strip-xml-declarations."
            )

    def record(self, message: Message) -> tuple[str, Outgoing]:
        options = self._options
        if message.decoded is not UNSET:
            raise InvalidJson(
                "a schema registry's records cannot be joined. To join their JSON, put "
                '`value: "{{ value }}"` before the merge, and before the put of each part'
            )
        if self._is_array and message.raw_value is not None and not is_json(message.raw_value):
            raise InvalidJson(
                "the value is not JSON in UTF-8, and it would be the array's last element. "
                "Put a `value` step before the merge"
            )
        texts = (text.render(message).encode() if text else b"" for text in self._frame)
        fields: tuple[Any, ...] = (
            *self._asking.fields(message),
            expected_count(options.expect, message, MOST_MERGED_PARTS),
            *(_JSON_FRAME if self._is_array else texts),
            options.strip_xml_declarations,
            options.partial,
            self._is_array,
        )
        return self._asking.station.addressed(Merge(*fields))
