"""When a failed message is tried again, and on which topic it waits."""

import math
import re
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, field_validator

from metroline.config.values import MILLISECOND, AnyCase, Duration, Name, Section

MAX_RETRY_TOPICS = 100
LONGEST_DELAY = timedelta(days=365)
#: Spring adds nothing for a fixed delay, else an index or a delay, and an index if that repeats.
_RETRY_NAME = re.compile(r"(.+)-retry(?:-[0-9]+){0,2}")
_Attempts = Annotated[int, Field(ge=1, le=1_000_000)]


def retry_topic(source: str, number: int) -> str:
    return f"{source}-retry-{number}"


def retry_number(source: str, topic: str) -> int | None:
    """Which of the source's retry topics this is, if any."""
    match = re.fullmatch(rf"{re.escape(source)}-retry-(0|[1-9][0-9]{{0,5}})", topic)
    return int(match[1]) if match else None


def source_of(topic: str) -> str | None:
    """Whose retry topic this is by its name, in any of the ways that Spring has by default."""
    match = _RETRY_NAME.fullmatch(topic)
    return match[1] if match else None


def suffix_of(source: str, topic: str) -> str:
    """Spring adds it to the listener's group too."""
    return topic.partition(source)[2]


def dead_letter_topic(source: str) -> str:
    return f"{source}-dlt"


def held_topic(source: str) -> str:
    return f"{source}-held"


class TakeOver(Section):
    retry_topics: list[Name] = Field(default_factory=list)
    """The old listener's retry topics, if their names are custom or an ACL hides them."""
    dlts: list[Name] = Field(default_factory=list)
    """Its DLTs, likewise. Their records become dead letters."""


class RetryStart(Section):
    from_: Annotated[Literal["last-effect", "start"], AnyCase, Field(alias="from")] = "last-effect"
    """Where the next attempt begins: after the last step that had an effect, or at the first."""


class RetryPolicy(RetryStart):
    max_attempts: _Attempts | Literal["unlimited"] = 3
    """In all, the first included."""
    initial_interval: Duration = timedelta(seconds=60)
    """The delay of the first retry."""
    multiplier: Annotated[float, Field(ge=1, le=1000)] = 5.0
    """By how much each delay grows."""
    max_interval: Duration = timedelta(seconds=300)
    """The longest delay, before jitter."""
    jitter: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Adds up to this share to each delay, at random."""
    keep_order: bool = False
    """A message that fails holds its key: later ones wait behind it, on `<topic>-held`."""

    @classmethod
    def normalize(cls, data: Any) -> Any:
        """Spring Boot's relaxed binding: letter case, hyphens and underscores do not count."""
        if not isinstance(data, dict):
            return data
        known = {name.replace("_", ""): str(one.alias) for name, one in cls.model_fields.items()}
        bound = {}
        for key, value in data.items():
            name = known.get(re.sub("[-_]", "", key).lower(), key)
            if name in bound:
                raise ValueError(f"{key} repeats {name} in another spelling. Keep one of them.")
            bound[name] = value
        return bound

    @field_validator("max_attempts", mode="wrap")
    @classmethod
    def _a_number_or_unlimited(cls, value: Any, _: Any) -> Any:
        """A plain union would report the mistakes of both forms."""
        if (word := str(value).strip().lower()) == "unlimited":
            return word
        if word.isalpha() or word in ("0", "-1"):
            raise ValueError("must be a whole number from 1, or unlimited.")
        return TypeAdapter(_Attempts).validate_python(value)

    @field_validator("max_interval")
    @classmethod
    def _within_a_year(cls, interval: timedelta) -> timedelta:
        if interval > LONGEST_DELAY:
            raise ValueError(f"must be at most {LONGEST_DELAY.days}d.")
        return interval

    def overridden_by(self, other: Self) -> Self:
        """A policy with the keys that `other` names, and this one's for the rest."""
        return self.model_construct(
            **{name: getattr(self, name) for name in self.model_fields_set}
            | {name: getattr(other, name) for name in other.model_fields_set}
        )

    @property
    def most_attempts(self) -> float:
        return math.inf if self.max_attempts == "unlimited" else self.max_attempts

    @cached_property
    def delays(self) -> list[timedelta]:
        """The delay of each retry topic. Once the delay stops growing, retries share the last."""
        delays: list[timedelta] = []
        milliseconds = self.initial_interval / MILLISECOND
        for _ in range(int(min(self.most_attempts - 1, MAX_RETRY_TOPICS + 1))):
            milliseconds = min(milliseconds, self.max_interval / MILLISECOND)
            delay = timedelta(milliseconds=milliseconds)
            if delays and delay == delays[-1]:
                break
            delays.append(delay)
            milliseconds *= self.multiplier
        return delays

    @property
    def longest_wait(self) -> timedelta | None:
        """Of all retries together, with their jitter, up to ten years. None if there is no last."""
        if self.max_attempts == "unlimited":
            return None
        seconds = [delay.total_seconds() for delay in self.delays]
        total = sum(seconds) + sum(seconds[-1:]) * (self.max_attempts - 1 - len(seconds))
        return timedelta(seconds=min(total * (1 + self.jitter), 10 * LONGEST_DELAY.total_seconds()))

    def retry_after(self, attempt: int) -> int | None:
        """The number of the retry topic for a failure of this attempt. None after the last."""
        return min(attempt, len(self.delays)) - 1 if attempt < self.most_attempts else None
