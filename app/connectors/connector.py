"""What services and databases share: their limits, their outages, and the state that is shown."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal

from metroline.config.services import Limited
from metroline.connectors.circuit_breaker import Outage
from metroline.connectors.rate_limiter import RateLimiter
from metroline.connectors.throttle import Throttle
from metroline.core import logs
from metroline.core.errors import Failure, Interrupted
from metroline.core.run_context import Hold, Turn, current_turn, wait_in_turn

log = logging.getLogger(__name__)
_rarely = logs.Rarely(log)

State = Literal["up", "limited", "down"]


class NotTried(Interrupted):
    """The service was down, so no attempt is used. The message has waited, and its step runs again.

    The call is not simply sent again: it may have had its effect, and only the step can tell.
    """


@dataclass(slots=True)
class Leave:
    """To make one call. Outside a gate there is no turn, and an outage does not count."""

    turn: Turn | None
    outage: Outage | None
    is_probe: bool
    era: int
    #: When the call was sent, after any wait for its limits.
    began: float
    #: Then its message was running when the pause began, and is let finish.
    is_despite_a_pause: bool

    def calling(self) -> AbstractContextManager[None]:
        return self.outage.calling() if self.outage else nullcontext()

    @property
    def has_lapsed(self) -> bool:
        """An outage or a pause has begun while the call waited."""
        if self.turn and self.turn.is_paused and not self.is_despite_a_pause:
            return True
        return bool(self.outage and self.outage.cause and not self.is_probe)

    async def give_up(self) -> None:
        """Before another is asked for, in place of this one."""
        if self.turn and self.turn.is_paused:
            await self.turn.wait_while_shut()


class Connector:
    """Another system, as all the flows of one worker see it."""

    #: What people call it.
    kind = "service"

    def __init__(self, name: str, limits: Limited, address: str) -> None:
        self.name = name
        self.limits = limits
        #: It holds no secret.
        self.address = address
        self.hold = Hold()
        self.state: State = "up"
        self.since = time.time()
        self.cause: str | None = None
        #: By how they ended.
        self.calls: Counter[str] = Counter()
        self.rate_limiter = RateLimiter() if limits.rate else None
        timeout = limits.timeout.total_seconds()
        #: If so, its first failed call begins an outage.
        self.blames_no_message = False
        self.outage = Outage(limits.outage, timeout, self._show) if limits.outage else None
        #: Tells the other workers.
        self.on_throttle: Callable[[Throttle], None] = lambda _: None
        self._slots = asyncio.Semaphore(limits.concurrency or 2**31)
        self._throttled: tuple[str, asyncio.TimerHandle] | None = None
        self._throttles_in_a_row = 0
        self._unthrottled = asyncio.Event()

    async def _await_leave(self) -> Leave:
        turn = current_turn.get()
        outage = self.outage if turn else None
        is_probe = bool(turn and outage and await outage.wait_for_leave(turn))
        era, is_paused = outage.era if outage else 0, bool(turn and turn.is_paused)
        return Leave(turn, outage, is_probe, era, time.monotonic(), is_paused)

    def _answered(self, leave: Leave, is_served: bool = True) -> None:
        self.calls["answered" if is_served else "limited"] += 1
        if self.outage:
            self.outage.answered(
                leave.turn.message_id if leave.turn else "", leave.began, is_served
            )

    async def _failed(self, leave: Leave, failure: Failure, is_certain: bool) -> None:
        """Raises NotTried if that is an outage. One that `is_certain` needs no second witness."""
        self.calls["failed"] += 1
        turn, outage, is_certain = leave.turn, leave.outage, is_certain or self.blames_no_message
        if turn and outage and await outage.excuses(turn, str(failure), leave.era, is_certain):
            raise NotTried from None

    async def _take_a_slot(self) -> None:
        """The caller releases it."""
        if not self._slots.locked():
            await self._slots.acquire()
            return
        has_one = False

        async def acquire() -> None:
            nonlocal has_one
            has_one = await self._slots.acquire()

        try:
            await wait_in_turn(acquire())
        except BaseException:
            if has_one:
                self._slots.release()
            raise

    async def _await_the_rate(
        self, leave: Leave, prepare: Callable[[], Awaitable[object]] | None = None
    ) -> bool:
        """False if the leave has lapsed before. It takes no turn then, or the probe would wait."""
        has_its_turn = not leave.has_lapsed
        if has_its_turn and self.rate_limiter and not self.rate_limiter.take_at_once():
            has_its_turn = await wait_in_turn(
                self.rate_limiter.take(prepare, lambda: leave.has_lapsed)
            )
        leave.began = time.monotonic()
        return has_its_turn

    def throttle(self, throttle: Throttle) -> bool:
        """Hold all calls. False if they are held for about that long already."""
        loop = asyncio.get_running_loop()
        until, earlier = loop.time() + throttle.seconds, self._throttled
        if earlier and earlier[1].when() >= until:
            return False
        if earlier:
            earlier[1].cancel()
        self._throttled = (throttle.cause, loop.call_at(until, self._unthrottle))
        self._unthrottled.clear()
        self._show()
        return not earlier or until - earlier[1].when() > 1

    def _unthrottle(self) -> None:
        self._throttled = None
        self._throttles_in_a_row += 1
        self._unthrottled.set()
        self._show()

    def resume(self) -> None:
        """An operator knows better."""
        if self._throttled:
            self._throttled[1].cancel()
            self._unthrottle()
        if self.outage:
            self.outage.end()

    def _show(self) -> None:
        down, limited = self.outage and self.outage.cause, self._throttled and self._throttled[0]
        state: State = "down" if down else "limited" if limited else "up"
        was, self.state, self.cause = self.state, state, down or limited or None
        reason = self.cause and f"The {self.kind} {self.name} is {state}: {self.cause}."
        if state != was:
            self.since = time.time()
            if state == "down":
                log.error("%s Its flows wait, and use no attempt.", reason)
            elif was == "down":
                log.info("The %s %s answers again", self.kind, self.name)
            if state == "limited":
                _rarely.error(f"{reason} Its calls wait.")
        self.hold.set(reason)
