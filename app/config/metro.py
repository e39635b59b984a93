"""The settings of Metro, and of the tables that hold it and the dead letters."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field, model_validator

from metroline.config.values import Name, Section, Text, Timeout


class LineExit(Section):
    to: Name
    every: Timeout


class Line(Section):
    ttl: Timeout | None = None
    expired: Name | None = None
    exit: LineExit | None = None

    @model_validator(mode="after")
    def _drops_nothing(self) -> Self:
        if self.ttl and not self.expired:
            raise ValueError(
                "has a ttl, so its messages need somewhere to go. Add `expired: TOPIC`."
            )
        return self


class Metro(Section):
    lines: dict[Name, Line] = Field(default_factory=dict)
    dedupe_window: Timeout = timedelta(hours=24)


class Tables(Section):
    partitions: Annotated[int, Field(ge=1, le=256)] = 8
    broker: Text | None = None
    replicas: Annotated[int, Field(ge=1, le=100)] | None = None
