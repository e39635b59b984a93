"""`xslt`: transform the value with a stylesheet."""

import msgspec

from metroline.config.values import File
from metroline.core.run_context import RunContext
from metroline.flow.confined.pool import Confined
from metroline.flow.step import StepContext
from metroline.message import Message, xml_source_of


class Transform:
    """Replaces the value with what an XSLT 1.0 stylesheet makes of it."""

    acts_on = ("",)

    def __init__(self, options: File, context: StepContext) -> None:
        self._stylesheet = Confined("xslt", options, context)

    async def run(self, message: Message, context: RunContext) -> Message:
        value, encoding = await self._stylesheet.run(xml_source_of(message), message, context)
        return msgspec.structs.replace(message.replace(value=value), encoding=encoding)
