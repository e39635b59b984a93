"""`split`: run steps for each part of the value, one part after another."""

import asyncio
import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Annotated, Any

import msgspec
from pydantic import Field

from metroline.config.flows import Steps
from metroline.config.values import Section, Text
from metroline.core.errors import Failure
from metroline.flow.runner import Runner
from metroline.flow.stages import Stage
from metroline.flow.step import StepContext
from metroline.flow.templates import Expression
from metroline.flow.templates.fields import kind_of
from metroline.formats.documents import check_path
from metroline.formats.xpath import written
from metroline.message import Message, Part, xml_of
from metroline.tables.metro.rules import MOST_MERGED_PARTS

MOST_PARTS = MOST_MERGED_PARTS
#: Steps that never wait must still let others run.
PARTS_PER_TURN = 16
#: Not str.splitlines, which also breaks at characters that JSON may hold as they are.
_LINE = re.compile(r"[^\r\n]+")


class SplitOptions(Section):
    json_: Annotated[Expression | None, Field(alias="json")] = None
    """An expression that gives a list, such as json.items."""
    xml: Text | None = None
    """Or an XPath."""
    lines: bool = False
    """Or each line that is not blank."""
    steps: Annotated[Steps, Field(min_length=1)]
    """What runs for each part."""


class CannotSplit(Failure):
    pass


class TooManyParts(Failure):
    retryable = False


class Split:
    """Runs steps for each part of the value."""

    def __init__(self, options: SplitOptions, context: StepContext) -> None:
        if [options.json_, options.xml, options.lines or None].count(None) != 2:
            raise ValueError("needs exactly one of json, xml and `lines: true`.")
        if options.xml:
            check_path(options.xml, context.project.config.xml_namespaces)
        self._options = options
        self._stats = context.stats
        #: The flow's builder fills it.
        self.stages: list[Stage] = []

    async def run(self, message: Message, runner: Runner) -> Message:
        context = runner.context
        items, as_message = self._items_of(message)
        if (count := len(items)) > MOST_PARTS:
            raise TooManyParts(
                f"the value has more than the {MOST_PARTS:,} parts that a split takes. "
                "Send it as several messages"
            )
        outer = message.part.suffix if message.part else ""
        for index, item in enumerate(items):
            if index % PARTS_PER_TURN == PARTS_PER_TURN - 1:
                await asyncio.sleep(0)
            try:
                place = Part(index, count, f"{outer}#{index}")
                part = msgspec.structs.replace(as_message(item), part=place)
                # Or the answers to its other parts would vouch for one that always fails.
                context.message_id = part.id
                await runner.run_steps(self.stages, part)
                self._stats.parts += 1
            except Failure as failure:
                failure.add_context(f"part {index + 1} of {count} (index {index})")
                raise
            finally:
                context.message_id = message.id
        return message

    def _items_of(self, message: Message) -> tuple[Sequence[Any], Callable[[Any], Message]]:
        """Each becomes a message only when its turn comes, so memory holds one of those."""
        options = self._options
        if options.xml:
            nodes = xml_of(message).nodes(options.xml)
            return nodes, lambda node: message.replace(value=written(node))
        if options.json_:
            found = options.json_.evaluate(message)
            if not isinstance(found, list | tuple):
                fix = ". For its names and values, add `| items`" if isinstance(found, dict) else ""
                raise CannotSplit(f"{options.json_.source} is {kind_of(found)}, not a list{fix}")
            return found, lambda element: message.replace(json=element)
        if message.value is None:
            raise CannotSplit("the value is null, and so has no lines")
        lines = (line[0] for line in _LINE.finditer(message.value) if not line[0].isspace())
        return list(islice(lines, MOST_PARTS + 1)), lambda line: message.replace(value=line)
