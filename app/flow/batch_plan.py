"""Which steps can run for many messages at once, and in which order a batch takes them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from metroline.connectors.kafka.cluster import KafkaCluster
from metroline.flow.runner import Checkpoint, Frame, Scope
from metroline.flow.stages import Stage, lists_of
from metroline.flow.step import Branching, Change, SlowChange, Write
from metroline.kafka.producer import Producer
from metroline.message import Message

#: By their place in a batch. Those with the same key keep their order, unless it is None.
OrderKeys = Sequence[bytes | int | None]


class BegunSplit(Protocol):
    """One message's parts, as a batch has left them. As a step, it runs those that are left."""

    count: int

    @property
    def has_begun(self) -> bool: ...
    @property
    def has_ended(self) -> bool: ...
    def latest_checkpoint(self) -> Checkpoint | None: ...
    async def run(self, message: Message, scope: Scope) -> Message: ...


class Splitting(ABC):
    """A step that runs its own steps for each part of a message."""

    @abstractmethod
    async def begin_all(
        self, messages: Mapping[int, Message], frame: Frame, keys: OrderKeys | None
    ) -> Mapping[int, BegunSplit]:
        """Runs the parts of the first messages in one batch, and leaves the others out."""


class Planned(NamedTuple):
    stage: Stage
    frame: Frame
    #: The number of the innermost `if` or `try` around it, and the name of its list there.
    branch: tuple[int, str] | None = None
    #: A write that ends its messages' flow leaves its records to the later one with this number.
    sent_by: int | None = None


def plan_of(stages: Sequence[Stage]) -> list[Planned]:
    """The steps in one row. Those of a `catch` are left out, as a failure goes on alone."""
    plan, next_cluster, sender = [*_in_a_row(stages)], None, None
    if any(one.stage.branches.get("catch") for one in plan):
        return plan  # What a `catch` writes would be overtaken by the other branches' records.
    for at, one in reversed([*enumerate(plan)]):
        if isinstance(step := one.stage.step, Splitting):
            next_cluster = None
        elif isinstance(step, Write):
            if step.cluster is next_cluster and (one.stage.is_last or _is_at_the_end(one.frame)):
                plan[at] = one._replace(sent_by=sender)
            else:
                next_cluster, sender = step.cluster, one.stage.number
    return plan


def _in_a_row(
    stages: Sequence[Stage], outer: Frame | None = None, name: str = ""
) -> Iterator[Planned]:
    for at, stage in enumerate(stages):
        frame = Frame(stages, at, outer)
        yield Planned(stage, frame, outer and (outer.stage.number, name))
        for inner in ("then", "else", "try"):
            yield from _in_a_row(stage.branches.get(inner, ()), frame, inner)


def _is_at_the_end(frame: Frame | None) -> bool:
    return not frame or (frame.at == len(frame.stages) - 1 and _is_at_the_end(frame.outer))


def can_batch(stages: Sequence[Stage]) -> bool:
    has_written = False
    for stage, _, _, sent_by in plan_of(stages):
        # A stop can cut a slow step off, and its batch would then forget what it has written.
        is_slow = isinstance(stage.step, SlowChange | Splitting)
        if not _can_batch(stage) or (has_written and is_slow):
            return False
        has_written |= isinstance(stage.step, Write | Splitting) and sent_by is None
    return True


def _can_batch(stage: Stage) -> bool:
    if isinstance(step := stage.step, Write):
        return isinstance(step.cluster.sender, Producer)
    if isinstance(step, Splitting):
        return bool(plan_for_parts(stage.branches["steps"]))
    is_slow_change = isinstance(step, SlowChange) and step.can_batch
    return (is_slow_change or isinstance(step, Change | Branching)) and not stage.has_effect


def can_pipeline(stages: Sequence[Stage], is_strict: bool) -> bool:
    """Whether steps that can run in a batch can also do so for messages that keep an order.

    A batch ends one send before the next begins, which would mix two sends' records on one topic.
    If it is strict, no message may fail once a later one has been written.
    """
    plan = plan_of(stages)
    writes = [one for one in plan if isinstance(one.stage.step, Write | Splitting)]
    splits = [one.stage for one in writes if isinstance(one.stage.step, Splitting)]
    sends = [one for one in writes if one.sent_by is None]
    if is_strict:  # Then each change of topic would end a batch.
        topics = {step.topic for one in plan if isinstance(step := one.stage.step, Write)}
        if sends not in ([], plan[-1:]) or len(topics) > 1 or splits:
            return False
    # By the number of its last step, where each send goes. A write in a `catch` is one of its own.
    targets: dict[int, set[tuple[KafkaCluster, str | None]]] = defaultdict(set)
    senders = {one.stage.number: one.sent_by for one in plan if one.sent_by is not None}
    for split in splits:
        senders |= {one.stage.number: split.number for one in plan_of(split.branches["steps"])}
    for stage in (one for its in lists_of(list(stages)) for one in its):
        if isinstance(step := stage.step, Write):
            targets[senders.get(stage.number, stage.number)].add((step.cluster, step.topic))
    every = [target for its in targets.values() for target in its]
    return len(targets) == 1 or len(every) == len({target for target in every if target[1]})


def plan_for_parts(stages: Sequence[Stage]) -> list[Planned]:
    """Empty unless they write only at their end, so that a part has finished or had no effect."""
    ends_in_a_write = isinstance((plan := plan_of(stages))[-1].stage.step, Write)
    return plan if ends_in_a_write and can_batch(stages) and can_pipeline(stages, True) else []
