"""The settings of a flow, apart from its steps' options, which each step checks itself."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from metroline.config.brokers import OffsetReset, RetryGroups
from metroline.config.masks import MaskSettings
from metroline.config.retry import RetryPolicy, RetryStart, TakeOver, dead_letter_topic, retry_topic
from metroline.config.schemas import Format, KeyFormat
from metroline.config.values import (
    AnyCase,
    Duration,
    Encoding,
    Name,
    Section,
    Size,
    Switch,
    Text,
    Timeout,
)

if TYPE_CHECKING:
    from metroline.config.model import Config

FlowKind = Literal["consumer", "trigger", "schedule"]
#: The sections of the configuration that hold flows: one for each kind, and named after it.
FLOW_SECTIONS = tuple(f"{kind}s" for kind in get_args(FlowKind))
MAX_SCRIPT_MEMORY = 256 << 20

Steps = list[dict[str, Any]]


class FlowLimits(Section):
    cpu: Timeout = timedelta(seconds=1)
    """For a script, a template or an XPath, on one message."""
    memory: Size = 64 << 20
    """For a script, a template or an XPath: 2MB to 256MB."""
    timeout: Timeout = timedelta(seconds=30)
    """For a script or an async Python function, with all that it waits for."""
    record: Size = 8 << 20
    """For key, value and headers, unpacked. More fails at once, and a consumer does not retry."""
    waiting: Size = 32 << 20
    """Of the records that wait behind slow keys. Past it, their partitions are not read on."""

    @field_validator("memory")
    @classmethod
    def _in_range(cls, memory: int) -> int:
        if not 2 << 20 <= memory <= MAX_SCRIPT_MEMORY:
            raise ValueError(f"must be from 2MB to {MAX_SCRIPT_MEMORY >> 20}MB.")
        return memory


class FlowSettings(Section):
    """What all kinds of flow have in common."""

    kind: ClassVar[FlowKind]

    topic: Name
    """The topic to read."""
    description: Annotated[str, Field(max_length=2000)] | None = None
    """What it is for. `status` and the console show it."""
    owner: Annotated[str, Field(max_length=200)] | None = None
    """Whom to ask about it, such as a team or an address."""
    mask: MaskSettings = Field(default_factory=MaskSettings)
    """What the console and the API hide in its messages, besides `web.mask`."""
    script: Text | None = None
    """Short for a flow of one script step."""
    steps: Steps = Field(default_factory=list)
    """The flow."""
    on_failure: Steps = Field(default_factory=list)
    """Steps that run on the original message after its last attempt."""
    broker: Text | None = None
    """The connection. It may be left out if there is only one."""
    group: Text | None = None
    """The consumer group. By default, `id`."""
    offset_reset: OffsetReset | None = None
    """Instead of the connection's."""
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 64
    """How many messages a worker runs at once. Unless it is set, a consumer that waits only for
    Kafka runs up to 4,096."""
    message_id: Text | None = None
    """A template. Records for which it is the same are one message to Metro, the engine and
    `Idempotency-Key`."""
    format: Format = "text"
    """`registry` reads values as Avro, Protobuf or JSON Schema, by the connection's registry."""
    key_format: KeyFormat = "text"
    """Likewise for keys. `long` and `int` read numbers as Java's serializers write them."""
    encoding: Encoding = "utf-8"
    """How the value is read as text. If set, it overrules what XML declares."""
    limits: FlowLimits = Field(default_factory=FlowLimits)
    """Passing one fails that message alone."""

    @model_validator(mode="after")
    def _has_one_flow(self) -> Self:
        if self.script and self.steps:
            raise ValueError("has both script and steps. Make the script one of the steps.")
        if not self.script and not self.steps:
            raise ValueError("has nothing to run. Add script or steps.")
        return self

    @property
    def is_durable(self) -> bool:
        return False

    def starts_again(self, config: "Config") -> bool:
        """Whether each attempt begins at the first step."""
        return False

    def most_at_once(self, config: "Config") -> int:
        return self.concurrency

    def longest_retry_wait(self, config: "Config") -> timedelta | None:
        """Of all a message's retries together. None if they never end."""
        return timedelta()

    def failure_topics(self, config: "Config") -> list[str]:
        """The retry topics, and then the DLT."""
        return []


class RunHistory(Section):
    keep: Duration = timedelta(days=7)
    """How long a run is kept once it has ended."""
    values: bool = False
    """Also keep what each step sent and got."""

    @classmethod
    def normalize(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {"keep": data}


class ConsumerSettings(FlowSettings):
    kind: ClassVar[FlowKind] = "consumer"

    ordering: Annotated[Literal["key", "partition"], AnyCase] = "key"
    """Whose first deliveries run in order."""
    retry: RetryPolicy = Field(default_factory=RetryPolicy)
    """Overrides single keys of the connection's policy."""
    retry_groups: RetryGroups | None = None
    """Instead of the connection's."""
    take_over: TakeOver = Field(default_factory=TakeOver)
    """Topics that a Spring listener left. They are read, and never created."""
    durable: bool = False
    """Each message is a run, whose every effect is stored before the next step begins."""
    business_key: Text | None = None
    """With `durable`: a template for what people look a run up by. By default, the record's key."""
    history: RunHistory = Field(default_factory=RunHistory)
    """With `durable`: how long an ended run is kept, such as 7d, or a block."""

    @model_validator(mode="after")
    def _is_durable_if_needed(self) -> Self:
        for key in {"business_key", "history"} & self.model_fields_set if not self.durable else ():
            raise ValueError(f"has {key.replace('_', '-')}, which needs `durable: true` beside it.")
        if self.durable and self.retry.from_ == "start":
            raise ValueError(
                "is durable, so no step that has finished runs again. Remove `from: start`."
            )
        return self

    @property
    def is_durable(self) -> bool:
        return self.durable

    def starts_again(self, config: "Config") -> bool:
        return config.retry_of(self).from_ == "start" and not self.is_durable

    def longest_retry_wait(self, config: "Config") -> timedelta | None:
        return config.retry_of(self).longest_wait

    def failure_topics(self, config: "Config") -> list[str]:
        """A durable flow's runs wait in their table, so it has no retry topics."""
        numbers = range(0 if self.durable else len(config.retry_of(self).delays))
        return [*(retry_topic(self.topic, n) for n in numbers), dead_letter_topic(self.topic)]


class TriggerSettings(FlowSettings):
    kind: ClassVar[FlowKind] = "trigger"

    wait_for_transfer: Annotated[Literal["default", "active", "inactive"], Switch] = "default"
    """Commit once the flow has succeeded (active) or started. Also true or false."""
    trigger_on_start: bool = False
    """Also run once at each start of a worker."""
    ordering: Annotated[Literal["topic", "partition"], AnyCase] = "topic"
    """With wait active, what runs one message at a time."""
    max_backoff: Timeout = timedelta(seconds=30)
    """With wait active, the longest pause between attempts."""
    rejected: Annotated[Literal["block", "dead-letter"], AnyCase] = "block"
    """With wait active, what becomes of a message that no other attempt can help."""
    stop_timeout: Timeout = timedelta(seconds=12)
    """With wait inactive, how long a stop waits for running flows."""
    retry: RetryStart = Field(default_factory=RetryStart)
    """With wait active, where the next attempt begins."""

    def starts_again(self, config: "Config") -> bool:
        return self.retry.from_ == "start"

    def most_at_once(self, config: "Config") -> int:
        is_serial = config.waits_for_transfer(self) and self.ordering == "topic"
        return 1 if is_serial else self.concurrency

    def longest_retry_wait(self, config: "Config") -> timedelta | None:
        return None if config.waits_for_transfer(self) else timedelta()
