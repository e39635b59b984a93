"""What consumers, triggers and schedules have in common. The rest of a worker sees only this."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from metroline.agents.retry_timer import RetryTimer
from metroline.core.run_context import RunContext
from metroline.delivery.blocking_retry import BlockingRetry
from metroline.delivery.held_lane import HeldLane
from metroline.delivery.keep_order import KeepOrder
from metroline.delivery.skip import SkipRequest
from metroline.flow.flow import Flow
from metroline.gate.gate import Gate
from metroline.gate.inlet import Inlet
from metroline.gate.key_queues import Order
from metroline.kafka.connection import Connection
from metroline.kafka.group.subscriptions import Subscriptions
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin
from metroline.tables.dead_letters.commands import Location
from metroline.topology.required_topics import RequiredTopics


class FlowAgent(ABC):
    order: Order
    #: The agent of its source topic, and all that Faust runs for it.
    source: Inlet
    inlets: list[Inlet]
    #: Whether an offset waits for its message's outcome, and not only for its start.
    waits = True
    #: Whether it may run more messages than its `concurrency`, if they wait only for Kafka.
    may_burst = False
    #: Only of a flow whose failures go to topics. Any other retries in place, or not at all.
    dlt: str | None = None
    keep_order: KeepOrder | None = None
    #: The latest due time that this worker has left out, in milliseconds since 1970.
    last_skipped: int | None = None

    def __init__(
        self, flow: Flow, connections: Mapping[str, Connection], is_strict: bool = False
    ) -> None:
        config, settings = flow.config, flow.settings
        self.flow = flow
        self.settings = settings
        self.connection = connections[config.broker_of(settings)]
        self.needs = RequiredTopics(flow, connections)
        self.subscriptions = Subscriptions()
        #: True if it takes over from an earlier version of its flow on this worker.
        self.is_successor = False
        #: Set once the gate knows whether the flow is paused.
        self.is_pause_known = asyncio.Event()
        #: By partition, the record that is tried in place while the others wait.
        self.current: dict[int, BlockingRetry] = {}
        #: Of each partition of a retry topic that this worker reads.
        self.timers: dict[Lane, RetryTimer] = {}
        holds = [flow.services.hold]
        concurrency, burst = config.concurrency_of(settings), flow.burst * self.may_burst
        self.gate = Gate(concurrency, settings.limits.waiting, burst, holds, is_strict)
        flow.services.probe = self.gate.probe
        #: The gate of its topics' records. A durable flow's own is for its runs.
        self.intake = self.gate

    @property
    def blockages(self) -> dict[int, BlockingRetry]:
        """Those of `current` that have failed."""
        return {partition: one for partition, one in self.current.items() if one.failure}

    @property
    def held_lanes(self) -> Mapping[int, HeldLane | None]:
        """By partition that this worker serves. One that can hold no key has None."""
        return self.keep_order.lanes if self.keep_order else {}

    @property
    def retry_groups(self) -> dict[str, str]:
        """Its retry topics, each with the group that reads it."""
        return {}

    @property
    def next_due(self) -> int | None:
        """Only of a flow that a clock starts, in milliseconds since 1970."""
        return None

    def source_filter(self) -> Callable[[Record], Record | None]:
        """For one partition's records in order. It gives None for one that the flow leaves out."""
        return lambda record: record

    @abstractmethod
    async def run(self) -> None:
        """Wait for its topics, and then join its groups."""

    async def stop(self) -> None:  # noqa: B027 - Most have no work that outlives its lane.
        """End what the closing of its lanes does not end."""

    @abstractmethod
    async def replay(
        self, lane: Lane, record: Record, context: RunContext, origin: Origin, location: Location
    ) -> None:
        """Run a dead letter or an old record again, for an operator. Raises NotWritten."""

    @abstractmethod
    def retry_all(self) -> None:
        """Make all that waits for a retry on this worker due now."""

    @abstractmethod
    async def retry_one(self, partition: int, offset: int) -> str | None:
        """Likewise for the record that blocks a partition or holds a key. Gives its message id.

        None if this worker has no such record. Raises LaneClosed if its partition moves.
        """

    @abstractmethod
    async def skip(self, partition: int, offset: int, request: SkipRequest) -> str | None:
        """Make a dead letter of that record, and give its message id once that is confirmed.

        None as for `retry_one`. Raises NotSkipped, NotWritten or LaneClosed.
        """
