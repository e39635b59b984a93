"""The settings of a flow, apart from its steps' options, which each step checks itself."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from metroline.config.brokers import OffsetReset, RetryGroups
from metroline.config.retry import RetryPolicy
from metroline.config.values import AnyCase, Encoding, Name, Section, Size, Switch, Text, Timeout

MAX_SCRIPT_MEMORY = 256 << 20

Steps = list[dict[str, Any]]


class FlowLimits(Section):
    cpu: Timeout = timedelta(seconds=1)
    memory: Size = 64 << 20
    timeout: Timeout = timedelta(seconds=30)
    record: Size = 8 << 20

    @field_validator("memory")
    @classmethod
    def _in_range(cls, memory: int) -> int:
        if not 2 << 20 <= memory <= MAX_SCRIPT_MEMORY:
            raise ValueError(f"must be from 2MB to {MAX_SCRIPT_MEMORY >> 20}MB.")
        return memory


class FlowSettings(Section):
    """What consumers and triggers have in common."""

    topic: Name
    script: Text | None = None
    steps: Steps = Field(default_factory=list)
    on_failure: Steps = Field(default_factory=list)
    broker: Text | None = None
    group: Text | None = None
    offset_reset: OffsetReset | None = None
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 64
    encoding: Encoding = "utf-8"
    limits: FlowLimits = Field(default_factory=FlowLimits)

    @model_validator(mode="after")
    def _has_one_flow(self) -> Self:
        if self.script and self.steps:
            raise ValueError("has both script and steps. Make the script one of the steps.")
        if not self.script and not self.steps:
            raise ValueError("has nothing to run. Add script or steps.")
        return self


class ConsumerSettings(FlowSettings):
    ordering: Annotated[Literal["key", "partition"], AnyCase] = "key"
    retry: RetryPolicy = Field(default_factory=RetryPolicy)
    retry_groups: RetryGroups | None = None


class TriggerSettings(FlowSettings):
    wait_for_transfer: Annotated[Literal["default", "active", "inactive"], Switch] = "default"
    trigger_on_start: bool = False
    ordering: Annotated[Literal["topic", "partition"], AnyCase] = "topic"
    max_backoff: Timeout = timedelta(seconds=30)
    stop_timeout: Timeout = timedelta(seconds=12)
