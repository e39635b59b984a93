"""What consumers, triggers and schedules have in common. The rest of a worker sees only this."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal

from metroline.core.run_context import RunContext
from metroline.delivery.skip import SkipRequest
from metroline.flow.flow import Flow
from metroline.gate.gate import Gate
from metroline.gate.inlet import Inlet
from metroline.gate.key_queues import Order
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin
from metroline.tables.dead_letters.commands import Location
from metroline.topology.required_topics import RequiredTopics

Kind = Literal["consumer", "trigger", "schedule"]


class FlowAgent(ABC):
    kind: Kind
    required_topics = RequiredTopics
    order: Order
    #: The agent of its source topic, and all that Faust runs for it.
    source: Inlet
    inlets: list[Inlet]

    def __init__(
        self, flow: Flow, connections: Mapping[str, Connection], is_strict: bool = False
    ) -> None:
        config, settings = flow.config, flow.settings
        self.flow = flow
        self.settings = settings
        self.connection = connections[config.broker_of(settings)]
        self.needs = self.required_topics(flow, connections)
        #: Set once the gate knows whether the flow is paused.
        self.is_pause_known = asyncio.Event()
        holds = [service.hold for service in flow.services]
        concurrency, burst = config.concurrency_of(settings), flow.burst * (self.kind != "trigger")
        self.gate = Gate(concurrency, settings.limits.waiting, burst, holds, is_strict)
        for breaker in filter(None, (service.breaker for service in flow.services)):
            breaker.probers.append(self.gate.probe)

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
