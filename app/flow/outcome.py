"""How an attempt ends. What becomes of its message depends on nothing else."""

from typing import NamedTuple

from metroline.core.errors import Failure


class Handled:
    __slots__ = ()


class TryLater(NamedTuple):
    cause: Failure


class Rejected(NamedTuple):
    """No other attempt can help."""

    cause: Failure


Outcome = Handled | TryLater | Rejected
HANDLED = Handled()
