"""What a login needs from a third server, and must get again before it ends."""

import asyncio
import threading
from abc import ABC, abstractmethod
from typing import Any

from metroline.core import clock
from metroline.core.errors import Failure

#: For one attempt.
RENEW_SECONDS = 10.0
#: However often a broker refuses it.
REFUSED_SECONDS = 10.0


class Credential(ABC):
    """It has a thread of its own, since a command's event loop does not run all the time."""

    #: Between attempts that fail.
    longest_pause: float

    def __init__(self) -> None:
        #: Why the last attempt has failed.
        self.trouble: str | None = None
        #: Set it to have another one soon.
        self.is_refused = False
        self._was_tried = threading.Event()
        self._starting = threading.Lock()

    @property
    @abstractmethod
    def is_valid(self) -> bool: ...

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """For librdkafka."""

    @abstractmethod
    async def _renew(self) -> float:
        """Gives the seconds until it is due again, or raises a Failure."""

    def start(self) -> None:
        if self._starting.acquire(blocking=False):
            threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True).start()

    async def first_attempt(self) -> None:
        self.start()
        while not self._was_tried.is_set():
            await asyncio.sleep(0.005)

    async def _run(self) -> None:
        pause = 0.5
        while True:
            self.is_refused = False
            try:
                seconds = await self._renew()
                self.trouble, pause = None, 0.5
            except Exception as error:  # noqa: BLE001 - It is shown as the trouble.
                self.trouble = Failure.of(error).discreet.rstrip(".")
                seconds = pause = min(2 * pause, self.longest_pause)
            self._was_tried.set()
            await self._rest(seconds)

    async def _rest(self, seconds: float) -> None:
        began = clock.time()  # The monotonic clock stands still while a machine is suspended.
        while 0 <= (past := clock.time() - began) < seconds:
            if self.is_refused and not self.trouble and past > REFUSED_SECONDS:
                return
            await asyncio.sleep(min(seconds - past, 1))
