"""`validate`: reject a value that does not fit a schema."""

from metroline.config.values import File, Section
from metroline.core.run_context import RunContext
from metroline.flow.confined.pool import Confined
from metroline.flow.step import StepContext
from metroline.message import Message, xml_source_of


class ValidateOptions(Section):
    json_schema: File | None = None
    """A JSON Schema in the project."""
    xsd: File | None = None
    """Or an XML Schema."""


class Validate:
    """Rejects a value that does not fit a schema, and names each wrong place."""

    def __init__(self, options: ValidateOptions, context: StepContext) -> None:
        if not (path := options.xsd or options.json_schema) or (
            options.xsd and options.json_schema
        ):
            raise ValueError("needs either json-schema or xsd, with a file.")
        self._is_xml = bool(options.xsd)
        self._schema = Confined("xsd" if options.xsd else "json-schema", path, context)

    async def run(self, message: Message, context: RunContext) -> Message:
        content = xml_source_of(message) if self._is_xml else message.value
        await self._schema.run(content, message, context)
        return message
