"""What a step is, and what it is given when it is built."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from metroline.config.flows import FlowSettings
from metroline.config.project import Project
from metroline.connectors.dependencies import Dependencies
from metroline.connectors.kafka.cluster import KafkaCluster
from metroline.connectors.resources import Resources
from metroline.core.run_context import RunContext
from metroline.flow.stats import Stats
from metroline.kafka.records import Outgoing
from metroline.message import Message


class Target(NamedTuple):
    """A topic that a step writes to."""

    connection: str
    #: None if its name comes from the message.
    topic: str | None


@dataclass(frozen=True)
class StepContext:
    """Where a step stands."""

    project: Project
    resources: Resources
    flow: str
    settings: FlowSettings
    #: Its `name`, or else its kind.
    label: str
    is_named: bool
    #: These four are shared by the steps of one flow.
    identities: Counter[str]
    targets: set[Target]
    services: Dependencies
    stats: Stats

    def writes_to(self, connection: str, *topics: str | None) -> KafkaCluster:
        """Have these topics checked, and make the flow wait while their cluster is down."""
        cluster = self.resources.clusters[connection]
        cluster.is_foreign |= connection != self.project.config.broker_of(self.settings)
        self.targets.update(Target(connection, topic) for topic in topics)
        self.services.add(cluster)
        return cluster

    def identity(self, subject: str = "") -> str:
        """Tells this step's effects from those of the others, even if a deploy moves it."""
        identity = self.label if self.is_named else f"{self.label} {subject}".strip()
        self.identities[identity] += 1
        count = self.identities[identity]
        return identity if count == 1 else f"{identity} #{count}"


class Step(Protocol):
    """Its block is checked against the type that `__init__` declares for `options`."""

    def __init__(self, options: Any, context: StepContext) -> None:
        """Raise a ValueError to refuse the configuration."""

    async def run(self, message: Message, context: Any) -> Message:
        """Return the message for the next step, or raise a Failure.

        `context` is the attempt's RunContext or, for a step with steps of its own, its Runner.
        """


class Change(ABC):
    """A step that never waits."""

    @abstractmethod
    def apply(self, message: Message) -> Message:
        """If this raises, it has had no effect."""

    async def run(self, message: Message, context: RunContext) -> Message:
        return self.apply(message)


class Write(ABC):
    """A step that sends one record, and leaves the message as it is."""

    cluster: KafkaCluster

    @abstractmethod
    def record(self, message: Message) -> tuple[str, Outgoing]:
        """With its topic. This has no effect."""

    async def run(self, message: Message, context: RunContext) -> Message:
        await self.cluster.confirm(self.cluster.sender.send(*self.record(message)), context)
        return message
