"""What a durable run asks of the code that makes its calls."""

import asyncio
from enum import Enum, auto
from typing import Protocol


class CallResult(Enum):
    """Of a call that can change something. If neither is noted, it may have arrived."""

    TOOK_EFFECT = auto()
    #: It has not arrived, or the answer proves that it has changed nothing.
    NO_EFFECT = auto()


class CallGuard(Protocol):
    """While it waits, it stops the clock of the call's own `limit`."""

    @property
    def is_at_most_once(self) -> bool:
        """Whether the running step is."""

    @property
    def is_in_doubt(self) -> bool:
        """That step's last call may have arrived, so it must not wait for another try."""

    async def renew_lease(self, limit: asyncio.Timeout | None = None) -> None:
        """Returns once this worker is known to own the run. If it does not, it is cancelled."""

    async def before_effect(self, limit: asyncio.Timeout | None = None) -> None:
        """Await this last before a call that can change something. Raises Interrupted."""

    def note(self, result: CallResult) -> None:
        """Of the call for which `before_effect` has just returned."""

    async def before_waiting(self) -> None:
        """Await this after a call that can be followed by a wait, as for an outage."""
