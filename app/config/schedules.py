"""A flow with a clock in place of a topic, and the times at which it is due."""

from datetime import datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from metroline.config.brokers import OffsetReset
from metroline.config.cron import read_cron
from metroline.config.flows import ConsumerSettings, FlowKind
from metroline.config.retry import TakeOver
from metroline.config.values import MILLISECOND, Duration, in_words
from metroline.core.suggestions import nearest

#: The due time of a line whose years are over: 9999-01-01.
NEVER = 253_370_764_800_000


def _cron(text: str) -> str:
    read_cron(text)
    return " ".join(text.split())


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        known = sorted(available_timezones())
        city = (zone for zone in known if zone.lower().endswith(f"/{name.lower()}"))
        near = next(city, None) or nearest(name, known)
        hint = f' Did you mean "{near}"?' if near else ""
        raise ValueError(f"must be a time zone such as Europe/Warsaw or UTC.{hint}") from None
    return name


TimeZone = Annotated[str, AfterValidator(_zone)]


def _whole_seconds(every: timedelta) -> timedelta:
    if not every or every.microseconds:
        raise ValueError("must be whole seconds with their unit, such as 30s, 10m or 2h.")
    return every


def _fixed(name: str, value: Any) -> Any:
    """A consumer's key that a schedule does not have."""
    return Field(default=value, alias=f"_{name}", exclude=True)


class ScheduleSettings(ConsumerSettings):
    kind: ClassVar[FlowKind] = "schedule"

    cron: Annotated[str, AfterValidator(_cron)] | None = None
    """Minute, hour, day of month, month and day of week, such as `0 6 * * MON-FRI`. Spring's
    and Quartz's lines are read too."""
    time_zone: TimeZone = "UTC"
    """Whose clocks `cron` means, such as Europe/Warsaw."""
    every: Annotated[Duration, AfterValidator(_whole_seconds)] | None = None
    """In place of `cron`: at each multiple of this since 1970, in UTC."""
    missed: Literal["last", "all"] = "last"
    """Which due times run after a time with no worker or no Kafka. The others are reported."""

    #: The whole configuration fills it in, as it starts with the id.
    topic: SkipJsonSchema[str] = _fixed("topic", "")
    #: A group that is new, or whose offsets have expired, must not run the past again.
    offset_reset: SkipJsonSchema[OffsetReset | None] = _fixed("offset-reset", "latest")
    ordering: SkipJsonSchema[Literal["key", "partition"]] = _fixed("ordering", "key")
    take_over: SkipJsonSchema[TakeOver] = _fixed("take-over", TakeOver.model_construct())

    @model_validator(mode="after")
    def _has_one_clock(self) -> Self:
        if bool(self.cron) == bool(self.every):
            raise ValueError("needs either cron or every, and only one of them.")
        return self

    @property
    def rule(self) -> str:
        """It changes when the due times do."""
        return f"every {in_words(self.every)}" if self.every else f"{self.cron} in {self.time_zone}"

    def local(self, time: int) -> datetime:
        """All times here are milliseconds since 1970."""
        return datetime.fromtimestamp(time // 1000, ZoneInfo(self.time_zone))

    def due_after(self, time: int) -> int:
        if self.every:
            return time - time % (every := self.every // MILLISECOND) + every
        due = read_cron(self.cron or "").after(self.local(time))
        return int(due.timestamp()) * 1000 if due else NEVER

    def last_due(self, after: int, until: int) -> int | None:
        """By halving, so that it agrees with `due_after` around a change of the clocks."""
        if self.due_after(after) > until:
            return None
        low, high = after, until
        while high - low > 1000:
            middle = (low + high) // 2
            low, high = (middle, high) if self.due_after(middle) <= until else (low, middle)
        return self.due_after(low)
