"""How a message that is in its flow waits, and what keeps others from starting."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Hold:
    """While it has a reason, the gates that watch it let nothing start."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.watchers: list[Callable[[], None]] = []

    def set(self, reason: str | None) -> None:
        if reason != self.reason:
            self.reason = reason
            for watcher in self.watchers:
                watcher()


class Turn(Protocol):
    """A running message's place at its gate. Its waits raise Interrupted if its lane closes."""

    #: These two are set only in flows that use a service.
    message_id: str
    is_last_attempt: bool

    @property
    def is_paused(self) -> bool:
        """Its flow is, and it can wait for that to end: Kafka still has it."""

    async def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """It keeps its share of `concurrency`."""

    async def stand_aside(self, work: Coroutine[Any, Any, None] | None = None) -> None:
        """Other keys may run until the work has ended, and the gate lets this message on."""

    async def wait_while_shut(self) -> None:
        """For work that is new, though it has passed the gate before."""


#: None outside a gate, as in `check` and the run of `trigger-on-start`.
current_turn: ContextVar[Turn | None] = ContextVar("current_turn", default=None)
#: That of the step which is running, if its waits for a service would count towards it.
time_limit: ContextVar[asyncio.Timeout | None] = ContextVar("time_limit", default=None)


@contextmanager
def uncounted() -> Iterator[None]:
    limit, now = time_limit.get(), asyncio.get_running_loop().time
    if not limit or limit.expired() or (deadline := limit.when()) is None:
        yield
        return
    left = deadline - now()
    limit.reschedule(None)
    try:
        yield
    finally:
        limit.reschedule(now() + left)


async def wait_in_turn(work: Coroutine[Any, Any, T]) -> T:
    turn = current_turn.get()
    return await (turn.wait(work) if turn else work)


class OneAtATime:
    """A fair lock for messages that have passed a gate. One that waits for it gives up its turn."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._users = 0

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        has_it, turn = False, current_turn.get()

        async def acquire() -> None:
            nonlocal has_it
            has_it = await self._lock.acquire()

        self._users += 1
        try:
            await (turn.stand_aside(acquire()) if turn and self._users > 1 else acquire())
            return await work()
        finally:
            self._users -= 1
            if has_it:
                self._lock.release()
