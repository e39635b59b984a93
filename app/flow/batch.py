"""Many messages through steps that only change them or write to Kafka, one step at a time.

That needs no task and no future for each. Only what goes well is done here: a message for which
a step raises, or whose write is not confirmed soon, is left to go on alone from that step.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple, TypeVar

from metroline.connectors.kafka.cluster import KafkaCluster
from metroline.core.limits import LimitExceeded
from metroline.core.run_context import RunContext
from metroline.flow.runner import Checkpoint, Frame
from metroline.flow.stages import Stage
from metroline.flow.step import Change, Write
from metroline.kafka.producer import Producer
from metroline.kafka.records import Outgoing
from metroline.message import Message

M = TypeVar("M")
T = TypeVar("T")
#: By their place in the batch.
Messages = dict[int, Message]
#: Stands for a message that no step will look at again, which saves keeping it in memory.
_UNUSED = Message()


class Remainder(NamedTuple):
    """What is left of the attempt of a message that has left its batch."""

    message: Message
    #: The index of the step that is next.
    at: int
    #: After its last write.
    checkpoint: Checkpoint | None
    #: If the next step's record is on its way already.
    sent: "_Sent | None" = None

    def stages(self, stages: Sequence[Stage]) -> list[Stage]:
        left = list(stages[self.at :])
        if self.sent:
            left[0] = replace(left[0], step=self.sent, when=None)
        return left


@dataclass(slots=True)
class _Sent:
    """A write's step, once its record is on its way. After an outage it runs, and sends, again."""

    cluster: KafkaCluster
    record: tuple[str, Outgoing]
    written: asyncio.Future[None] | None

    async def run(self, message: Message, context: RunContext) -> Message:
        written, self.written = self.written or self.cluster.sender.send(*self.record), None
        await self.cluster.confirm(written, context)
        return message


def can_batch(stage: Stage) -> bool:
    if isinstance(step := stage.step, Write):
        return isinstance(step.cluster.sender, Producer)
    return isinstance(step, Change) and not stage.has_effect


def each(function: Callable[[M], T], messages: Mapping[int, M]) -> dict[int, T]:
    """Those for which it raises are left out. It has no effect then, and raises again alone."""
    results, waiting = {}, iter(messages.items())
    while True:
        try:
            for index, message in waiting:
                results[index] = function(message)
        except LimitExceeded:
            raise
        except Exception:  # noqa: BLE001
            continue
        return results


class Batch:
    def __init__(self, stages: Sequence[Stage], keeps_messages: bool) -> None:
        """With `keeps_messages`, one whose last write fails still has its `vars`."""
        self._keeps_messages = keeps_messages
        #: The index of each step that has had an effect, with the messages that it has written.
        self._written: list[tuple[int, Messages]] = []
        #: Those that have not come to the flow's end.
        self.left: dict[int, Remainder] = {}
        self._stages = stages
        self._has_passed_a_limit = False

    async def run(self, groups: Iterable[Messages]) -> None:
        """Each group goes as far as the next write before another is made, so few are in memory."""
        start, stages = 0, self._stages
        for at, stage in enumerate(stages):
            if isinstance(stage.step, Write):
                going_on = await self._write((self._change(one, start, at) for one in groups), at)
                groups, start = [going_on], at + 1
        for messages in groups:
            self._change(messages, start, len(stages))

    def _change(self, messages: Messages, start: int, end: int) -> Messages:
        for at in range(start, end):
            stage, began = self._stages[at], perf_counter()
            assert isinstance(stage.step, Change)
            messages, passing = self._choose(messages, at)
            messages = self._each(stage.step.apply, messages, at)
            stage.stats.ran(began, len(messages))
            messages = passing if stage.is_last else _joined(messages, passing)
        return messages

    async def _write(self, groups: Iterable[Messages], at: int) -> Messages:
        stage, after = self._stages[at], self._stages[at + 1 :]
        step, records, sent, passed = stage.step, {}, {}, {}
        assert isinstance(step, Write)
        for group in groups:
            messages, passing = self._choose(group, at)
            records.update(its := self._each(step.record, messages, at))
            if after or self._keeps_messages:
                passed.update(passing)
                sent.update({index: messages[index] for index in its})
        began = perf_counter()
        unconfirmed = await step.cluster.send_all(records) if records else {}
        stage.stats.ran(began, len(records) - len(unconfirmed), side_by_side=True)
        for index, written in unconfirmed.items():
            on_its_way = _Sent(step.cluster, records[index], written)
            self._leave(index, sent.pop(index, _UNUSED), at, on_its_way)
        if stage.has_effect:
            self._written.append((at, sent))
        return passed if stage.is_last else _joined(sent, passed)

    def _leave(self, index: int, message: Message, at: int, sent: "_Sent | None" = None) -> None:
        checkpoints = (
            Checkpoint(Frame(self._stages, write), "after", messages[index])
            for write, messages in reversed(self._written)
            if index in messages
        )
        self.left[index] = Remainder(message, at, next(checkpoints, None), sent)

    def _choose(self, messages: Messages, at: int) -> tuple[Messages, Messages]:
        """Those that the step is for, and those that pass it by."""
        if not (when := self._stages[at].when):
            return messages, {}
        verdicts = self._each(when.holds, messages, at)
        if len(verdicts) == len(messages) and all(verdicts.values()):
            return messages, {}
        passing = {index: messages[index] for index, holds in verdicts.items() if not holds}
        self._stages[at].stats.skipped += len(passing)
        return {index: messages[index] for index, holds in verdicts.items() if holds}, passing

    def _each(self, function: Callable[[Message], T], messages: Messages, at: int) -> dict[int, T]:
        try:
            results = {} if self._has_passed_a_limit else each(function, messages)
        except LimitExceeded:  # Others may be as slow. Alone, they let the event loop run between.
            results, self._has_passed_a_limit = {}, True
        if len(results) < len(messages):
            for index in messages.keys() - results.keys():
                self._leave(index, messages[index], at)
        return results


def _joined(some: Messages, others: Messages) -> Messages:
    return dict(sorted([*some.items(), *others.items()])) if some and others else some or others
