"""What a step is, and what it is given when it is built."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from metroline.config.flows import FlowSettings
from metroline.config.project import Project
from metroline.connectors.dependencies import Dependencies
from metroline.connectors.kafka.cluster import KafkaCluster
from metroline.connectors.resources import Resources
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.flow.stats import Stats
from metroline.flow.version import UsedFiles
from metroline.kafka.records import Outgoing
from metroline.message import Message

#: The messages of a batch wait for each other, and no stop or rebalance can end that wait.
SLOW_CHANGE_SECONDS = 0.25
MOST_CPU_IN_A_BATCH = timedelta(seconds=1)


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
    label: str = ""
    #: Tells this step's effects from those of the others, even if a deploy moves it.
    key: str = ""
    #: How many parts of one message can run it at once.
    parts_at_once: int = 1
    #: These five are shared by the steps of one flow.
    targets: set[Target] = field(default_factory=set)
    #: By line of Metro, the kinds of step that use it.
    lines: dict[str, set[str]] = field(default_factory=dict)
    services: Dependencies = field(default_factory=Dependencies)
    stats: Stats = field(default_factory=Stats)
    files: UsedFiles = field(default_factory=UsedFiles)

    @property
    def folder(self) -> Path:
        """That of the file in which the flow stands."""
        return self.project.folder_of((f"{self.settings.kind}s", self.flow))

    def uses_file(self, path: Path, role: str = "") -> None:
        """Make its content a part of the flow's version, and have `dev` watch it.

        `role` is whatever else decides how it is used, if the flow does not say that itself.
        """
        self.files.add(self.folder / path, role)
        self.project.step_files.add(self.folder / path)

    def for_step(self, label: str, key: str, is_on_failure: bool) -> Self:
        """A service that only `on-failure` uses must not stop the flow, so it is listed apart."""
        services = self.services.of_on_failure if is_on_failure else self.services
        return replace(self, label=label, key=key, services=services)

    def writes_to(self, connection: str, *topics: str | None) -> KafkaCluster:
        """Have these topics checked, and make the flow wait while their cluster is down."""
        cluster = self.resources.clusters[connection]
        is_home = connection == self.project.config.broker_of(self.settings)
        cluster.is_foreign |= not is_home
        cluster.holds_the_tables = connection == self.project.config.tables_broker
        self.targets.update(Target(connection, topic) for topic in topics)
        # A flow cannot go on without its own cluster, so `on-failure` may wait for that too.
        (self.services.main if is_home else self.services).add(cluster)
        return cluster


class Step(Protocol):
    """Its block is checked against the type that `__init__` declares for `options`.

    It may also have these attributes:
      acts_on       the options that identify it if it has no name. `("",)` stands for all.
      has_effect    see Stage. By default it has none.
      is_immediate  see Stage. By default it may wait.
      with_result   (message, bytes): the message that it leaves if an operator gives its result.
    """

    def __init__(self, options: Any, context: StepContext) -> None:
        """Raise a ValueError to refuse the configuration."""

    async def run(self, message: Message, context: Any) -> Message:
        """Return the message for the next step, or raise a Failure.

        `context` is the attempt's RunContext or, for a step with steps of its own, its Scope.
        """


class Change(ABC):
    """A step that never waits."""

    is_immediate = True

    @abstractmethod
    def apply(self, message: Message) -> Message:
        """If this raises, it has had no effect."""

    async def run(self, message: Message, context: RunContext) -> Message:
        return self.apply(message)


class SlowChange(ABC):
    """A step that has no effect, but can take long: a schema, a stylesheet or a script."""

    def __init__(self, context: StepContext, may_call_out: bool = False) -> None:
        """One message may use all of `limits.cpu`, while the others of its batch wait."""
        self.can_batch = not may_call_out and context.settings.limits.cpu <= MOST_CPU_IN_A_BATCH

    @abstractmethod
    async def apply_all(self, messages: Mapping[int, Message]) -> dict[int, Message | Failure]:
        """It leaves out those that it cannot begin within SLOW_CHANGE_SECONDS."""


class Branching(ABC):
    """A step that runs one of its own lists of steps."""

    @abstractmethod
    def branch_for(self, message: Message) -> str:
        """The name of the list that a message enters. This has no effect."""


class Write(ABC):
    """A step that sends one record, and leaves the message as it is."""

    cluster: KafkaCluster
    #: None if its name comes from the message.
    topic: str | None
    has_effect = True

    @property
    def is_immediate(self) -> bool:
        return self.cluster.holds_the_tables

    @abstractmethod
    def record(self, message: Message) -> tuple[str, Outgoing]:
        """With its topic. This has no effect."""

    async def run(self, message: Message, context: RunContext) -> Message:
        await self.cluster.write([self.record(message)], context)
        return message
