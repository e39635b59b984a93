"""Many messages through steps that only change them or write to Kafka, one step at a time.

That needs no task and no future for each. Only what goes well is done here: a message for which
a step raises, or whose write is not confirmed soon, is left to go on alone from that step.
Those that must stay behind it leave too.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from time import perf_counter, thread_time
from typing import Any, NamedTuple, TypeVar

from metroline.connectors.kafka.cluster import KafkaCluster
from metroline.core.errors import Failure
from metroline.core.limits import LimitExceeded
from metroline.core.run_context import RunContext
from metroline.flow.batch_plan import BegunSplit, OrderKeys, Planned, Splitting
from metroline.flow.runner import Checkpoint, Frame
from metroline.flow.stages import Entry, Stage
from metroline.flow.step import MOST_CPU_IN_A_BATCH, Branching, Change, SlowChange, Write
from metroline.kafka.records import Outgoing
from metroline.message import Message, errors_of

M = TypeVar("M")
T = TypeVar("T")
#: By their place in the batch.
Messages = dict[int, Message]
#: So many, with their parsed values, fit a processor's cache.
GROUP_MESSAGES = 32
#: Stands for a message that no step will look at again, which saves keeping it in memory.
_UNUSED = Message()


class Order(NamedTuple):
    """For a batch in which messages must not overtake each other."""

    keys: OrderKeys
    #: None may have its effect if an earlier one fails. Kafka sees to that only within a partition.
    is_strict: bool = False


class Remainder(NamedTuple):
    """What is left of the attempt of a message that has left its batch."""

    message: Message
    #: The step that is next.
    frame: Frame
    #: After its last write.
    checkpoint: Checkpoint | None
    #: If the next step's record is on its way already.
    sent: "_Sent | None" = None
    #: If the next step has failed already, and is too dear to run again.
    failure: Failure | None = None
    #: If the next step is a split, which has taken the message apart already.
    split: BegunSplit | None = None
    #: As its first step got it, if it was decoded or given an id. A progress stores what differs.
    original: Message | None = None

    @property
    def has_begun(self) -> bool:
        """Whether it may have had an effect."""
        is_sent = self.split.has_begun if self.split else self.sent and self.sent.written
        return bool(self.checkpoint or is_sent)

    @property
    def is_written(self) -> bool:
        """Whether its record has been confirmed since it left."""
        if not (self.sent and (written := self.sent.written)) or not written.done():
            return False
        return not (written.cancelled() or written.exception() or written.result() is False)

    def latest_checkpoint(self, original: Message) -> Checkpoint | None:
        if self.split:
            return self.split.latest_checkpoint() or self.checkpoint
        if not (self.is_written and (stage := self.frame.stage).has_effect):
            return self.checkpoint
        message = original if self.message is _UNUSED else self.message
        return Checkpoint(self.frame, "ended" if stage.is_last else "after", message)

    def stages(self) -> list[Stage]:
        frame = self.frame
        left = list(frame.stages[frame.at :])
        if begun := self.sent or self.split or (self.failure and _Failed(self.failure)):
            left[0] = replace(left[0], step=begun, when=None)
        while frame.outer:
            frame, entry = frame.outer, Entry(left, self.message, errors=errors_of(self.message))
            left = [replace(frame.stage, when=None, entry=entry), *frame.stages[frame.at + 1 :]]
        return left


@dataclass(slots=True)
class _Sent:
    """A write's step, once its record is on its way. After an outage it runs, and sends, again."""

    cluster: KafkaCluster
    record: tuple[str, Outgoing]
    written: asyncio.Future[Any] | None
    _has_run: bool = False

    async def run(self, message: Message, context: RunContext) -> Message:
        if self._has_run or not self.written:
            self.written = self.cluster.sender.send(*self.record)
        self._has_run = True
        await self.cluster.confirm(self.written, context)
        return message


@dataclass(slots=True)
class _Failed:
    failure: Failure

    async def run(self, message: Message, context: RunContext) -> Message:
        raise self.failure


class _Unsent(NamedTuple):
    """What one write has made."""

    at: int
    records: dict[int, tuple[str, Outgoing]]
    messages: Messages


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
    def __init__(
        self, plan: Sequence[Planned], keeps_messages: bool, order: Order | None = None
    ) -> None:
        """With `keeps_messages`, one whose last write fails still has its `vars`."""
        self._keeps_messages = keeps_messages
        #: The index of each step that has had an effect, with the messages that it has written.
        self._written: list[tuple[int, Messages]] = []
        self._unsent: list[_Unsent] = []
        #: Those that have not come to the flow's end. One with None is to begin anew.
        self.left: dict[int, Remainder | None] = {}
        self._order = order
        #: By key of the order, the first message that has left.
        self._first_left: dict[bytes | int | None, int] = {}
        self._plan = plan
        #: By the number of an `if` or a `try`, the list that each message has entered there.
        self._entered: dict[int, dict[int, str]] = defaultdict(dict)
        #: Of CPU, for its templates. Once that is used up, each message goes on alone.
        self._seconds_left = MOST_CPU_IN_A_BATCH.total_seconds()

    async def run(self, groups: Iterable[Messages]) -> None:
        """Each group goes as far as the next wait before another is made, so few are in memory."""
        start = 0
        for at, (stage, *_) in enumerate(self._plan):
            if run := self._way_to_wait_for(stage):
                going_on = await run((self._change(one, start, at) for one in groups), at)
                groups, start = _in_groups(going_on), at + 1
        for messages in groups:
            self._change(messages, start, len(self._plan))
        for index in self._behind(self.left):
            if (rest := self.left[index]) and not rest.has_begun:
                self.left[index] = None

    def _way_to_wait_for(
        self, stage: Stage
    ) -> Callable[[Iterable[Messages], int], Awaitable[Messages]] | None:
        if isinstance(stage.step, Write):
            return self._write
        if isinstance(stage.step, Splitting):
            return self._split
        return self._change_slowly if isinstance(stage.step, SlowChange) else None

    def leave_out(self, index: int, rest: Remainder | None = None) -> None:
        self.left[index] = rest
        if self._order and (key := self._order.keys[index]) is not None:
            self._first_left[key] = min(index, self._first_left.get(key, index))

    def _behind(self, indexes: Iterable[int]) -> list[int]:
        """Those that come after a message of their key which has left."""
        if not (self._order and self._first_left):
            return []
        keys, first_left = self._order.keys, self._first_left
        return [index for index in indexes if first_left.get(keys[index], index) < index]

    def _change(self, messages: Messages, start: int, end: int) -> Messages:
        if end < len(self._plan) and (behind := self._behind(messages)):
            messages = dict(messages)
            for index in behind:
                message, ahead = messages.pop(index), range(start, len(self._plan))
                if (at := next((n for n in ahead if self._reaches(index, n)), None)) is not None:
                    self._leave(index, message, at)
        for at in range(start, end):
            stage, began = self._plan[at].stage, perf_counter()
            messages, passing = self._choose(messages, at)
            if isinstance(step := stage.step, Change):
                messages = self._each(step.apply, messages, at)
            else:
                assert isinstance(step, Branching)
                names = self._each(step.branch_for, messages, at)
                self._entered[stage.number].update(names)
                messages = {index: messages[index] for index in names}
            stage.stats.ran(began, len(messages))
            messages = passing if stage.is_last else _joined(messages, passing)
        return messages

    async def _change_slowly(self, groups: Iterable[Messages], at: int) -> Messages:
        stage = self._plan[at].stage
        assert isinstance(stage.step, SlowChange)
        every = {index: one for group in groups for index, one in group.items()}
        (messages, passing), began = self._choose(every, at), perf_counter()
        results, changed = await stage.step.apply_all(messages) if messages else {}, {}
        for index, message in messages.items():
            if isinstance(result := results.get(index), Message):
                changed[index] = result
            else:
                self._leave(index, message, at, failure=result)
        stage.stats.ran(began, len(changed))
        return passing if stage.is_last else _joined(changed, passing)

    async def _split(self, groups: Iterable[Messages], at: int) -> Messages:
        stage, frame = self._plan[at][:2]
        assert isinstance(stage.step, Splitting)
        every = {index: one for group in groups for index, one in group.items()}
        (messages, passing), began = self._choose(every, at), perf_counter()
        behind, keys = {*self._behind(messages)}, self._order and self._order.keys
        free = {index: one for index, one in messages.items() if index not in behind}
        splits, ended = await stage.step.begin_all(free, frame, keys), {}
        for index, message in messages.items():
            if (split := splits.get(index)) and split.has_ended:
                ended[index] = message
            else:
                self._leave(index, message, at, split=split)
        stage.stats.ran(began, len(ended), side_by_side=True)
        self._written.append((at, {n: one for n, one in ended.items() if splits[n].count}))
        return _joined(ended, passing)

    async def _write(self, groups: Iterable[Messages], at: int) -> Messages:
        stage, after = self._plan[at].stage, self._plan[at + 1 :]
        step, records, sent, passed = stage.step, {}, {}, {}
        assert isinstance(step, Write)
        for group in groups:
            messages, passing = self._choose(group, at)
            records.update(its := self._each(step.record, messages, at))
            if after or self._keeps_messages or self._plan[at].branch:
                passed.update(passing)
                sent.update({index: messages[index] for index in its})
        self._unsent.append(_Unsent(at, records, sent))
        if self._plan[at].sent_by is not None:
            return passed
        await self._send(step.cluster)
        if stage.has_effect:
            self._written.append((at, sent))
        return passed if stage.is_last else _joined(sent, passed)

    async def _send(self, cluster: KafkaCluster) -> None:
        writes, self._unsent = self._unsent, []
        records = reduce(_joined, [write.records for write in writes])

        def leave(index: int, written: asyncio.Future[Any] | None = None) -> None:
            at, its, messages = next(write for write in writes if index in write.records)
            self._leave(
                index, messages.pop(index, _UNUSED), at, _Sent(cluster, its[index], written)
            )

        if self._order and self._order.is_strict:
            for index in _going_elsewhere(records, self._order.keys):
                leave(index)
        if self._first_left:
            for index in self._behind(records.keys() - self.left.keys()):
                leave(index)
            records = {index: its for index, its in records.items() if index not in self.left}
        began = perf_counter()
        unconfirmed = await cluster.send_all(records, bool(self._order)) if records else {}
        for index, written in unconfirmed.items():
            leave(index, written)
        for at, its, _ in writes:
            count = len(its) - len(self.left.keys() & its.keys())
            self._plan[at].stage.stats.ran(began, count, side_by_side=True)

    def _leave(
        self,
        index: int,
        message: Message,
        at: int,
        sent: _Sent | None = None,
        failure: Failure | None = None,
        split: BegunSplit | None = None,
    ) -> None:
        checkpoints = (
            Checkpoint(self._plan[write].frame, "after", messages[index])
            for write, messages in reversed(self._written)
            if index in messages
        )
        frame = self._plan[at].frame
        checkpoint = next(checkpoints, None)
        self.leave_out(index, Remainder(message, frame, checkpoint, sent, failure, split))
        while frame.outer:  # It is counted again when it enters them alone.
            frame = frame.outer
            frame.stage.stats.runs -= 1

    def _reaches(self, index: int, at: int) -> bool:
        branch = self._plan[at].branch
        return not branch or self._entered[branch[0]].get(index) == branch[1]

    def _choose(self, messages: Messages, at: int) -> tuple[Messages, Messages]:
        """Those that the step is for, and those that pass it by."""
        (stage, _, branch, _), outside = self._plan[at], {}
        if branch:
            entered, name = self._entered[branch[0]].get, branch[1]
            if outside := {index: one for index, one in messages.items() if entered(index) != name}:
                messages = {index: one for index, one in messages.items() if index not in outside}
        if not stage.when:
            return messages, outside
        verdicts = self._each(stage.when.holds, messages, at)
        if len(verdicts) == len(messages) and all(verdicts.values()):
            return messages, outside
        passing = {index: messages[index] for index, holds in verdicts.items() if not holds}
        stage.stats.skipped += len(passing)
        chosen = {index: messages[index] for index, holds in verdicts.items() if holds}
        return chosen, _joined(passing, outside)

    def _each(self, function: Callable[[Message], T], messages: Messages, at: int) -> dict[int, T]:
        began = thread_time()
        try:
            results = each(function, messages) if self._seconds_left > 0 else {}
        except LimitExceeded:  # Others may be as slow. Alone, they let the event loop run between.
            results, self._seconds_left = {}, 0
        self._seconds_left -= thread_time() - began
        if len(results) < len(messages):
            for index in messages.keys() - results.keys():
                self._leave(index, messages[index], at)
        return results


def _going_elsewhere(records: Mapping[int, tuple[str, Outgoing]], keys: OrderKeys) -> list[int]:
    """Those that may go to another partition than the first record of their key."""
    firsts: dict[bytes | int | None, tuple[str, bytes | int | None]] = {}
    found = []
    for index, (topic, record) in records.items():
        place = (topic, record.key if record.partition is None else record.partition)
        if (key := keys[index]) is None or key not in firsts:
            firsts[key] = place
        elif place != firsts[key] or place[1] is None:
            found.append(index)
    return found


def _in_groups(messages: Messages) -> Iterator[Messages]:
    items = iter(messages.items())
    while group := dict(islice(items, GROUP_MESSAGES)):
        yield group


def _joined(some: dict[int, T], others: dict[int, T]) -> dict[int, T]:
    return dict(sorted([*some.items(), *others.items()])) if some and others else some or others
