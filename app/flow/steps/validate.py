"""`validate`: reject a value that does not fit a schema."""

from collections.abc import Mapping
from operator import attrgetter

from metroline.config.values import File, Section
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.flow.confined.pool import Confined
from metroline.flow.step import SlowChange, StepContext
from metroline.message import Message, xml_source_of


class ValidateOptions(Section):
    json_schema: File | None = None
    """A JSON Schema in the project."""
    xsd: File | None = None
    """Or an XML Schema."""


class Validate(SlowChange):
    """Rejects a value that does not fit a schema, and names each wrong place."""

    def __init__(self, options: ValidateOptions, context: StepContext) -> None:
        if not (path := options.xsd or options.json_schema) or (
            options.xsd and options.json_schema
        ):
            raise ValueError("needs either json-schema or xsd, with a file.")
        super().__init__(context)
        self._content_of = xml_source_of if options.xsd else attrgetter("value")
        self._schema = Confined("xsd" if options.xsd else "json-schema", path, context)

    async def run(self, message: Message, context: RunContext) -> Message:
        await self._schema.run(self._content_of(message), message, context)
        return message

    async def apply_all(self, messages: Mapping[int, Message]) -> dict[int, Message | Failure]:
        failures = await self._schema.run_all(self._content_of, messages)
        return {index: failure or messages[index] for index, failure in failures.items()}
