"""How an attempt ends. What becomes of its message depends on nothing else."""

from typing import NamedTuple

from metroline.core.errors import Failure
from metroline.flow.progress import Progress


class Handled:
    __slots__ = ()


class TryLater(NamedTuple):
    cause: Failure
    progress: Progress | None = None


class Rejected(NamedTuple):
    """No other attempt can help."""

    cause: Failure
    progress: Progress | None = None


Outcome = Handled | TryLater | Rejected
HANDLED = Handled()
