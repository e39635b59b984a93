"""The whole configuration."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from metroline.config.alerts import Alert
from metroline.config.brokers import LARGEST_BATCH, MOST_COPIED_BYTES, Broker, OffsetReset
from metroline.config.databases import DatabaseSettings
from metroline.config.flows import FLOW_SECTIONS, ConsumerSettings, FlowSettings, TriggerSettings
from metroline.config.lookups import LookupSettings
from metroline.config.metro import ENDLESS_RETRIES_WINDOW, Metro, Tables
from metroline.config.problems import KeyPath
from metroline.config.retry import RetryPolicy, dead_letter_topic, suffix_of
from metroline.config.schedules import ScheduleSettings
from metroline.config.scripts import Scripts
from metroline.config.servers import ServerSettings
from metroline.config.services import Bpms, ServiceSettings
from metroline.config.sources import SourceSettings
from metroline.config.tracing import Tracing
from metroline.config.values import (
    AnyCase,
    Folder,
    Name,
    OneOrMore,
    Section,
    Text,
    Timeout,
)
from metroline.config.web import Web


class ConnectionEvents(Section):
    retry: RetryPolicy = Field(default_factory=RetryPolicy)
    """For this connection's consumers."""


class ScriptBlock(Section):
    events: dict[str, ConnectionEvents] = Field(default_factory=dict)
    """By connection."""


class Log(Section):
    level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    """The least that is logged."""
    format: Annotated[Literal["text", "json"], AnyCase] = "text"
    """Lines of text, or a JSON object for each."""
    sensitive: bool = False
    """Also log scripts' arguments, and what errors quote from payloads."""


class Config(Section):
    id: Name
    """The default consumer group, and the prefix of the internal topics."""
    include: Annotated[tuple[Text, ...], OneOrMore] = ()
    """Files to merge into this one, or patterns such as teams/*.yaml."""
    data_dir: Annotated[Folder, Field(validate_default=True)] = Path("data")
    """For RocksDB. It is only a cache."""
    brokers: Annotated[dict[Text, Broker], Field(min_length=1)]
    """The connections to Kafka, by name."""
    script: ScriptBlock = Field(default_factory=ScriptBlock)
    """Retry policies, in Eximee's block. Dotted keys work too."""
    scripts: Scripts = Field(default_factory=Scripts)
    """What all scripts share."""
    bpms: Bpms | None = None
    """The process engine that scripts call."""
    services: dict[Name, ServiceSettings] = Field(default_factory=dict)
    """Other systems that `http` steps call, by name."""
    databases: dict[Name, DatabaseSettings] = Field(default_factory=dict)
    """What `sql` steps use, by name."""
    servers: dict[Name, ServerSettings] = Field(default_factory=dict)
    """SFTP, MQTT, OPC UA and mail servers, by name."""
    sources: dict[Name, SourceSettings] = Field(default_factory=dict)
    """What brings requests, files and readings onto topics, by name."""
    lookups: dict[Name, LookupSettings] = Field(default_factory=dict)
    """The tables that `lookup()` reads in templates, by name."""
    consumers: dict[Text, ConsumerSettings] = Field(default_factory=dict)
    """Flows with retry topics and a DLT, by name."""
    triggers: dict[Text, TriggerSettings] = Field(default_factory=dict)
    """Flows in strict order, or with no waiting, by name."""
    schedules: dict[Name, ScheduleSettings] = Field(default_factory=dict)
    """Flows with a clock in place of a topic, by name."""
    xml_namespaces: dict[Text, Text] = Field(default_factory=dict)
    """The prefixes that xml() knows, each with its URI."""
    metro: Metro = Field(default_factory=Metro)
    """Parking messages."""
    tables: Tables = Field(default_factory=Tables)
    """The topics that hold Metro, durable runs and the dead-letter view."""
    drain_timeout: Timeout = timedelta(seconds=10)
    """How long running messages may take to finish, at a stop or when their partition moves."""
    reload_scripts: bool = False
    """Reload whenever a script or any other file of the project changes, as on SIGHUP."""
    log: Log = Field(default_factory=Log)
    """The worker's log."""
    tracing: Tracing | None = None
    """Send OpenTelemetry spans."""
    web: Web = Field(default_factory=Web)
    """The worker's web server."""
    alerts: tuple[Alert, ...] = ()
    """Who is told when a person is needed."""

    @model_validator(mode="after")
    def _batches_hold_the_largest_record(self) -> Self:
        """What Metroline writes must be readable, so `max-batch` cannot be less than that."""
        largest = max([MOST_COPIED_BYTES, *(flow.limits.record for _, flow in self.flows())])
        size = min(largest + (1 << 20), LARGEST_BATCH)  # With our headers, and its neighbours.
        for name, broker in self.brokers.items():
            if broker.max_batch < size:
                self.brokers[name] = broker.model_copy(update={"max_batch": size})
        return self

    @field_validator("brokers")
    @classmethod
    def _have_one_principal(cls, brokers: dict[str, Broker]) -> dict[str, Broker]:
        """The library under librdkafka takes the process's ticket, whichever client asks."""
        logins = (broker.security.kerberos for broker in brokers.values())
        if len({(one.principal, one.keytab) for one in logins if one}) > 1:
            raise ValueError("a worker has one Kerberos login. Use the same principal and keytab.")
        return brokers

    @model_validator(mode="after")
    def _schedules_have_topics(self) -> Self:
        for name, one in self.schedules.items():
            self.schedules[name] = one.model_copy(update={"topic": f"{self.id}-schedule-{name}"})
        return self

    def flows(self) -> Iterator[tuple[KeyPath, FlowSettings]]:
        for section in FLOW_SECTIONS:
            for name, flow in getattr(self, section).items():
                yield (section, name), flow

    @property
    def all_consumers(self) -> dict[str, ConsumerSettings]:
        """With the schedules, each of which consumes a topic of its own."""
        return {**self.consumers, **self.schedules}

    @property
    def has_durable_flows(self) -> bool:
        return any(flow.is_durable for _, flow in self.flows())

    def find_broker(self, name: str | None) -> str | None:
        """The connection's name as declared. It may be left out if there is only one."""
        matches = [known for known in self.brokers if not name or known.lower() == name.lower()]
        return matches[0] if len(matches) == 1 else None

    def broker_of(self, flow: FlowSettings | SourceSettings) -> str:
        """Loading refuses an unknown name. Only `check` goes on, with the first connection."""
        return self.find_broker(flow.broker) or next(iter(self.brokers))

    def is_one_cluster(self, one: str, other: str) -> bool:
        return bool(set(self.brokers[one].servers) & set(self.brokers[other].servers))

    @property
    def tables_broker(self) -> str:
        """By default, the first connection."""
        return self.find_broker(self.tables.broker) or next(iter(self.brokers))

    def group_of(self, flow: FlowSettings) -> str:
        return flow.group or self.id

    def offset_reset_of(self, flow: FlowSettings) -> OffsetReset:
        return flow.offset_reset or self.brokers[self.broker_of(flow)].offset_reset

    def waits_for_transfer(self, trigger: TriggerSettings) -> bool:
        if trigger.wait_for_transfer == "default":
            return self.brokers[self.broker_of(trigger)].wait_for_transfer == "active"
        return trigger.wait_for_transfer == "active"

    def concurrency_of(self, flow: FlowSettings) -> int:
        return flow.most_at_once(self)

    def retry_of(self, consumer: ConsumerSettings) -> RetryPolicy:
        for name, events in self.script.events.items():
            if self.find_broker(name) == self.broker_of(consumer):
                return events.retry.overridden_by(consumer.retry)
        return consumer.retry

    def dedupe_window_of(self, flow: FlowSettings) -> timedelta:
        """Metro must still know a step when a later step's failure has it run again."""
        window = self.metro.dedupe_window
        if (wait := flow.longest_retry_wait(self)) is not None:
            return window + wait
        return window if "dedupe_window" in self.metro.model_fields_set else ENDLESS_RETRIES_WINDOW

    def groups_on(self, consumer: ConsumerSettings, topic: str) -> tuple[str, str]:
        """The group that reads a retry topic, and the one that would with other `retry-groups`."""
        style = consumer.retry_groups or self.brokers[self.broker_of(consumer)].retry_groups
        group = self.group_of(consumer)
        suffixed = group + suffix_of(consumer.topic, topic)
        return (suffixed, group) if style == "suffixed" else (group, suffixed)

    def older_dlts_of(self, consumer: ConsumerSettings) -> list[str]:
        """Those that Spring may have left, beside the one that we write."""
        names = dict.fromkeys([f"{consumer.topic}.DLT", *consumer.take_over.dlts])
        return [name for name in names if name != dead_letter_topic(consumer.topic)]
