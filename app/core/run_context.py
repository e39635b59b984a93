"""How a message waits in the middle of its flow, and what keeps other messages from starting."""

import asyncio
from collections.abc import Callable, Container, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from typing import Any, NamedTuple, TypeVar

from metroline.core.call_guard import CallGuard
from metroline.core.errors import Interrupted
from metroline.core.waiting import clock_stopped

T = TypeVar("T")


class Hold:
    """While it has a reason, such as a pause or an outage, the gates that watch it are shut."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.watchers: list[Callable[[], None]] = []

    def set(self, reason: str | None) -> None:
        if reason != self.reason:
            self.reason = reason
            for watcher in self.watchers:
                watcher()


class Bookmark(NamedTuple):
    """Where an unfinished message goes on. Only its flow can read the progress."""

    progress: bytes
    attempt: int
    #: Whether the progress holds any part of a message, or of a reply.
    has_payload: bool


class Exchange(NamedTuple):
    """What a step has sent to another system, and what came back."""

    target: str
    sent: str | bytes | None = None
    status: int | None = None
    got: str | bytes | None = None


class RunContext:
    """One attempt of one message. The runner gives it to each step, and steps to connectors.

    This class is for work outside any gate, as in `check`: it waits plainly, and sits out no
    outage. A gate gives its messages a `Slot`, whose waits a stop, a rebalance or a skip can end.
    """

    is_scheduled = False
    #: Of the message, or of the part of it that a split is working on.
    message_id = ""
    is_last_attempt = False
    #: The attempt goes on from here. If it is cut off, it leaves here how far it has come.
    bookmark: Bookmark | None = None
    #: While `on-failure` runs, the only systems whose outage it sits out: those of its flow.
    awaited: Container[object] | None = None
    #: That of the running step, if it has one. Time spent waiting for a service is not counted.
    time_limit: asyncio.Timeout | None = None
    #: A script sets this when it makes a call that changes something.
    had_effect = False
    #: In a durable run: the records that are committed with the end of the step, with their topics.
    outbox: list[tuple[str, Any]] | None = None
    #: In a durable run that Metro has woken: its Answer, until a `wait-for` has taken that.
    answer: Any = None
    #: If a run's history keeps values: the calls of the running step, also those with no answer.
    exchanges: list[Exchange] | None = None
    #: In a durable run: every call to another system goes by it.
    guard: CallGuard | None = None

    @property
    def is_paused(self) -> bool:
        """Whether its flow is paused, and it can wait for that to end since Kafka still has it."""
        return False

    @property
    def backlog(self) -> int:
        """How many other messages of its flow are waiting to start."""
        return 0

    def sits_out(self, connector: object) -> bool:
        """Whether the message waits while that system is down or limited, and does not fail."""
        return self.is_scheduled and (self.awaited is None or connector in self.awaited)

    @contextmanager
    def for_part(self) -> Iterator["RunContext"]:
        """For parts of a split that run beside others, and so have waits of their own."""
        yield copy(self)

    def raise_if_ended(self) -> None:
        """For long work that never waits: raise what would have ended a wait."""

    async def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for a limit, such as a rate. The message keeps its share of `concurrency`."""
        return await work

    async def suspend(self, work: Coroutine[Any, Any, object] | None = None) -> None:
        """Let other keys run until the work has ended, and the gate lets this message on again."""
        if work:
            await work

    async def wait_until_open(self) -> None:
        """Suspend the message if its gate has been shut since it started."""

    def interrupt(self, reason: Interrupted | None) -> None:
        """Make the current wait, or else the next one, raise this. None withdraws it."""

    def uncounted(self) -> AbstractContextManager[None]:
        """Stop the clock of the step's time limit."""
        return clock_stopped(self.time_limit)


#: For callers that are no message's attempt.
UNSCHEDULED = RunContext()
