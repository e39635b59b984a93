"""`split`: run steps for each part of the value."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Annotated, Any

import msgspec
from pydantic import Field

from metroline.config.csv import CsvSettings
from metroline.config.flows import Steps
from metroline.config.values import Section, Text
from metroline.core.errors import Failure
from metroline.flow.batch_plan import Planned, plan_for_parts
from metroline.flow.parts import BatchRoom, Parts
from metroline.flow.runner import Checkpoint, Scope
from metroline.flow.step import StepContext
from metroline.flow.templates import Expression
from metroline.flow.templates.fields import kind_of
from metroline.formats.csv_rows import as_file
from metroline.formats.documents import check_path
from metroline.formats.xpath import written
from metroline.message import Message, Part, xml_of
from metroline.tables.metro.rules import MOST_MERGED_PARTS

MOST_PARTS = MOST_MERGED_PARTS
#: Not str.splitlines, which also breaks at characters that JSON may hold as they are.
_LINE = re.compile(r"[^\r\n]+")


class SplitOptions(Section):
    json_: Annotated[Expression | None, Field(alias="json")] = None
    """An expression that gives a list, such as json.items."""
    xml: Text | None = None
    """Or an XPath."""
    lines: bool = False
    """Or each line that is not blank."""
    csv: CsvSettings | None = None
    """Or each row, as a JSON object."""
    concurrency: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many parts run at once. With more than one, they have no order."""
    steps: Annotated[Steps, Field(min_length=1)]
    """What runs for each part."""


class CannotSplit(Failure):
    pass


class TooManyParts(Failure):
    retryable = False


class Split:
    """Runs steps for each part of the value."""

    acts_on = ("json", "xml", "lines", "csv")

    def __init__(self, options: SplitOptions, context: StepContext) -> None:
        if [options.json_, options.xml, options.csv, options.lines or None].count(None) != 3:
            raise ValueError("needs exactly one of json, xml, csv and `lines: true`.")
        if options.xml:
            check_path(options.xml, context.project.config.xml_namespaces)
        self._options = options
        self._stats = context.stats
        self._room = BatchRoom()
        #: Made at the first run, since tracing and stubs replace steps after they are built.
        self._plan: list[Planned] | None = None

    async def run(self, message: Message, scope: Scope) -> Message:
        items, as_message = self._items_of(message)
        if (count := len(items)) > (most := scope.runner.most_parts or MOST_PARTS):
            raise TooManyParts(
                f"the value has more than the {most:,} parts that a split takes. "
                "Send it as several messages"
            )
        outer = message.part.suffix if message.part else ""

        def make(index: int) -> Message:
            place = Part(index, count, f"{outer}#{index}")
            return msgspec.structs.replace(as_message(items[index]), part=place)

        if self._plan is None:
            self._plan = plan_for_parts(scope.frame.stage.branches["steps"])
        await Parts(scope, message, count, make, self._stats).run(self._plan, self._room)
        if count:
            await scope.runner.mark(Checkpoint(scope.frame, "after", message))
        return message

    def _items_of(self, message: Message) -> tuple[Sequence[Any], Callable[[Any], Message]]:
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
        if options.csv:
            return _rows_of(options.csv, message), lambda row: message.replace(value=row.decode())
        if message.value is None:
            raise CannotSplit("the value is null, and so has no lines")
        lines = (line[0] for line in _LINE.finditer(message.value) if not line[0].isspace())
        return list(islice(lines, MOST_PARTS + 1)), lambda line: message.replace(value=line)


def _rows_of(csv: CsvSettings, message: Message) -> list[bytes]:
    """All are read before the first runs, so a bad row fails the message with nothing done."""
    layout, rows = csv.layout, []
    if "encoding" not in csv.model_fields_set:
        layout = layout._replace(encoding=message.encoding)
    for row in islice(layout.read(as_file(message.raw_value or b"")), MOST_PARTS + 1):
        if row.fault:
            raise row.fault
        rows.append(row.json)
    return rows
