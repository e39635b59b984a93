"""`split`: run steps for each part of the value."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from time import perf_counter
from typing import Annotated, Any

import msgspec
from pydantic import Field

from metroline.config.csv import CsvSettings
from metroline.config.flows import Steps
from metroline.config.values import Section, Text
from metroline.core.errors import Failure
from metroline.flow.batch import Order
from metroline.flow.batch_plan import OrderKeys, Splitting
from metroline.flow.part_batches import PartBatches, PlannedPart
from metroline.flow.parts import Parts
from metroline.flow.runner import Frame, Scope
from metroline.flow.step import SLOW_CHANGE_SECONDS, StepContext
from metroline.flow.templates import Expression
from metroline.flow.templates.fields import kind_of
from metroline.formats.csv_rows import as_file
from metroline.formats.documents import check_path
from metroline.formats.xpath import written
from metroline.message import Message, Part, xml_of
from metroline.tables.metro.rules import MOST_MERGED_PARTS

MOST_PARTS = MOST_MERGED_PARTS
#: The parts that a batch of messages writes at once. Messages with later ones go on alone.
MOST_TOGETHER = 2048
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


class Split(Splitting):
    """Runs steps for each part of the value."""

    acts_on = ("json", "xml", "lines", "csv")

    def __init__(self, options: SplitOptions, context: StepContext) -> None:
        if [options.json_, options.xml, options.csv, options.lines or None].count(None) != 3:
            raise ValueError("needs exactly one of json, xml, csv and `lines: true`.")
        if options.xml:
            check_path(options.xml, context.project.config.xml_namespaces)
        self._options = options
        self._stats = context.stats
        #: Made at the first run, since tracing and stubs replace steps after they are built.
        self._batches: PartBatches | None = None

    async def run(self, message: Message, scope: Scope) -> Message:
        parts = self._parts_of(message, scope.frame, scope.runner.most_parts or MOST_PARTS)
        return await parts.run(message, scope)

    async def begin_all(
        self, messages: Mapping[int, Message], frame: Frame, keys: OrderKeys | None
    ) -> Mapping[int, Parts]:
        splits, parts, lines = dict[int, Parts](), list[PlannedPart](), list[bytes | int]()
        ends_at = perf_counter() + SLOW_CHANGE_SECONDS
        for index, message in messages.items():
            try:
                splits[index] = self._parts_of(message, frame, MOST_PARTS)
            except Exception:  # noqa: BLE001 - It raises again alone, before those behind it begin.
                break
            parts += (its := splits[index].upcoming(MOST_TOGETHER - len(parts)))
            lines += [index if not keys or (key := keys[index]) is None else key] * len(its)
            if len(parts) == MOST_TOGETHER or perf_counter() > ends_at:
                break
        made, left = await self._batches_at(frame).run(parts, Order(lines))
        start = 0
        for split in splits.values():
            split.note_batch(range(start, min(start + split.count, made)), left)
            start += split.count
        return splits

    def _batches_at(self, frame: Frame) -> PartBatches:
        self._batches = self._batches or PartBatches(frame.stage.branches["steps"])
        return self._batches

    def _parts_of(self, message: Message, frame: Frame, most: int) -> Parts:
        items, as_message = self._items_of(message)
        if (count := len(items)) > most:
            raise TooManyParts(
                f"the value has more than the {most:,} parts that a split takes. "
                "Send it as several messages"
            )
        outer = message.part.suffix if message.part else ""

        def make(index: int) -> Message:
            place = Part(index, count, f"{outer}#{index}")
            return msgspec.structs.replace(as_message(items[index]), part=place)

        return Parts(frame, message, count, make, self._stats, self._batches_at(frame))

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
