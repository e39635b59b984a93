"""The settings of Metro, and of the tables that hold it and the dead letters."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field, model_validator

from metroline.config.masks import MaskSettings
from metroline.config.values import Name, Section, Text, Timeout

#: The default dedupe window of a flow that has no last attempt.
ENDLESS_RETRIES_WINDOW = timedelta(days=30)


class LineExit(Section):
    to: Name
    """The topic."""
    every: Timeout
    """How often."""


class Line(Section):
    ttl: Timeout | None = None
    """How long a message stays parked. By default, for ever."""
    expired: Name | None = None
    """The topic for what expires."""
    exit: LineExit | None = None
    """Empties the line by the clock."""
    mask: MaskSettings = Field(default_factory=MaskSettings)
    """What the console and the API hide in its messages, besides `web.mask`."""

    @model_validator(mode="after")
    def _drops_nothing(self) -> Self:
        if self.ttl and not self.expired:
            raise ValueError(
                "has a ttl, so its messages need somewhere to go. Add `expired: TOPIC`."
            )
        return self


class Metro(Section):
    lines: dict[Name, Line] = Field(default_factory=dict)
    """The named places where messages are parked."""
    dedupe_window: Timeout = timedelta(hours=24)
    """For how long after its flow's last retry a repeated step has no second effect."""


class Tables(Section):
    partitions: Annotated[int, Field(ge=1, le=256)] = 8
    """Of each internal topic. It cannot change later."""
    broker: Text | None = None
    """Their connection. Metro and durable flows need it named if there are several."""
    replicas: Annotated[int, Field(ge=1, le=100)] | None = None
    """When they are created. By default one for each broker, up to 3."""
