"""How a step of a durable flow stops its run. These are no failures, so no `catch` takes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from metroline.core.errors import Interrupted


@dataclass(eq=False)
class Sleeping(Interrupted):
    #: In milliseconds since 1970.
    until: int


@dataclass(eq=False)
class Waiting(Interrupted):
    line: str
    correlation: str
    #: In milliseconds.
    timeout: int
    expect: int


@dataclass(eq=False)
class Cancelled(Interrupted):
    reason: str
    #: As the step that cancels has seen them. None if it was an operator.
    vars: Mapping[str, Any] | None = None
