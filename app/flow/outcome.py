"""How an attempt ends. What becomes of its message depends on nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from metroline.core.errors import Failure


class Handled:
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Failed:
    cause: Failure
    #: A StoredProgress, from which the next attempt or a replay goes on.
    progress: bytes | None = None
    #: Its number. After a `catch`, attempts count from 1 again.
    attempt: int = 1
    #: As the step that failed saw them, for `on-failure`.
    vars: Mapping[str, Any] = field(default_factory=dict)


class TryLater(Failed):
    __slots__ = ()


class Rejected(Failed):
    """No other attempt can help."""

    __slots__ = ()


Outcome = Handled | TryLater | Rejected
HANDLED = Handled()
