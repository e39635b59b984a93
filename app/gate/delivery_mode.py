"""What an agent tells a gate of the records that it admits: how to run them, and in what order."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from metroline.core.run_context import Bookmark, RunContext
from metroline.gate.key_queues import Order
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record

#: The record is finished once this returns, unless it returns True to report that itself, later.
#: If it raises, its lane starts again from the last commit.
Attempt = Callable[[Lane, Record, RunContext], Awaitable[bool | None]]
#: Runs records together. Gives, by index, what is left to do for each that is unfinished, or None
#: if it is to begin anew.
BatchAttempt = Callable[[Lane, list[Record]], Awaitable[Mapping[int, Attempt | None]]]


@dataclass(frozen=True, slots=True)
class Begun:
    """An Attempt for a record that may have had effects in its batch."""

    attempt: Attempt
    #: How far it has come, if its turn never does.
    bookmark: Callable[[], Bookmark | None]

    def __call__(self, lane: Lane, record: Record, context: RunContext) -> Awaitable[bool | None]:
        return self.attempt(lane, record, context)


class DeliveryMode(NamedTuple):
    attempt: Attempt
    order: Order = "key"
    #: Replays have slots of their own, so that they and live records never starve each other.
    #: Their lane is shared with other flows, and is read on while these wait.
    is_replay: bool = False
    #: For a trigger that does not wait: the offset has moved, so a rebalance must not cut it off.
    outlives_lane: bool = False
    #: Used in place of `attempt` when several records are ready.
    batch: BatchAttempt | None = None
    #: Whether `batch` takes several records of one key, and keeps their order itself.
    pipelines: bool = False
    #: How many more messages wait on a disk, behind held keys.
    held: Callable[[], int] = int
