"""One kind of message that comes to a gate, and what runs it."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from metroline.gate.key_queues import Order
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record

#: A record is finished once this returns, unless it returns True to report that itself, later.
#: If it raises, its lane starts again.
Attempt = Callable[[Lane, Record], Awaitable[bool | None]]
#: For records that may run at once. Gives, by index, what is left to do for those not finished.
Together = Callable[[Lane, list[Record]], Awaitable[dict[int, Attempt]]]


class DeliveryMode(NamedTuple):
    attempt: Attempt
    order: Order = "key"
    #: They have a concurrency of their own, so that they and live records never starve each other.
    #: Their lane is shared with other flows, and is read on while these wait.
    is_replay: bool = False
    #: The attempt outlives its lane.
    is_detached: bool = False
    #: In place of `attempt`, when several records are ready.
    together: Together | None = None
