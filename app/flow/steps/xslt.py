"""`xslt`: transform the value with a stylesheet."""

from collections.abc import Mapping

import msgspec

from metroline.config.values import File
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.flow.confined.pool import Confined
from metroline.flow.step import SlowChange, StepContext
from metroline.message import Message, xml_source_of


class Transform(SlowChange):
    """Replaces the value with what an XSLT 1.0 stylesheet makes of it."""

    acts_on = ("",)

    def __init__(self, options: File, context: StepContext) -> None:
        super().__init__(context)
        self._stylesheet = Confined("xslt", options, context)

    async def run(self, message: Message, context: RunContext) -> Message:
        return _with(message, *await self._stylesheet.run(xml_source_of(message), message, context))

    async def apply_all(self, messages: Mapping[int, Message]) -> dict[int, Message | Failure]:
        results = await self._stylesheet.run_all(xml_source_of, messages)
        return {
            index: result if isinstance(result, Failure) else _with(messages[index], *result)
            for index, result in results.items()
        }


def _with(message: Message, value: bytes, encoding: str) -> Message:
    return msgspec.structs.replace(message.replace(value=value), encoding=encoding)
