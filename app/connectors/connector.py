"""Another system, and the one guarded call to it: within its limits, and not while it is down."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from metroline.config.services import Limited
from metroline.connectors.circuit_breaker import CircuitBreaker, Evidence, Permit
from metroline.connectors.rate_limiter import RateLimiter
from metroline.connectors.throttle import Throttle
from metroline.core import clock, logs
from metroline.core.call_guard import CallGuard
from metroline.core.errors import Failure, Interrupted
from metroline.core.run_context import Hold, RunContext

log = logging.getLogger(__name__)
_rarely = logs.Rarely(log)

T = TypeVar("T")
#: `failing`: its last calls have failed, too few for an outage. `unknown`: it was down when it
#: was last called, and no flow has a message to try it with.
State = Literal["up", "failing", "limited", "down", "unknown"]


class NotTried(Interrupted):
    """The system was down, so no attempt is used. The message has waited, and its step runs again.

    The call is not simply sent again: it may have had its effect, and only the step can tell.
    """


class Unavailable(Failure):
    """The system is down or limited, and the call may not wait for it. Nothing was sent."""


class SuspectedOutage(NamedTuple):
    """The call has failed in a way that an outage could explain."""

    cause: str
    evidence: Evidence = Evidence.WEAK


class Resend:
    """The call was turned away before it had any effect, as for a token that has just ended."""


#: What the end of a call says of the system. None if it has answered, however unkindly.
Diagnosis = SuspectedOutage | Throttle | Resend | None


async def _with_lease(guard: CallGuard, log_in: Callable[[], Awaitable[object]] | None) -> None:
    """Calls that waited for a slow broker only after their turns would exceed the rate."""
    await guard.renew_lease()
    if log_in:
        await log_in()


async def _acquire(slots: asyncio.Semaphore, context: RunContext) -> None:
    has_it = False

    async def acquire() -> None:
        nonlocal has_it
        has_it = await slots.acquire()

    try:
        await (context.wait(acquire()) if slots.locked() else acquire())
    except BaseException:
        if has_it:
            slots.release()
        raise


class Connector:
    """One object in a worker, which all of its flows share."""

    #: What people call it.
    kind = "service"

    def __init__(self, name: str, limits: Limited, address: str) -> None:
        self.name = name
        self.limits = limits
        #: It holds no secret.
        self.address = address
        #: Shuts the gates of its flows while it is down or limited.
        self.hold = Hold()
        self.state: State = "up"
        self.cause: str | None = None
        #: In seconds since 1970: when the state began, and when a call was last answered.
        self.since = clock.time()
        self.answered_at: float | None = None
        #: By how they ended.
        self.calls: Counter[str] = Counter()
        self.rate_limiter = RateLimiter() if limits.rate else None
        timeout = limits.timeout.total_seconds()
        self.breaker = CircuitBreaker(limits.outage, timeout, self._show) if limits.outage else None
        #: Tells the other workers.
        self.on_throttle: Callable[[Throttle], None] = lambda _: None
        self._concurrency = asyncio.Semaphore(limits.concurrency) if limits.concurrency else None
        self._last_failure: str | None = None
        #: Why it is down, for a kind that can find that out without a circuit breaker.
        self._unreachable: str | None = None
        self._throttled: tuple[str, asyncio.TimerHandle] | None = None
        self._throttles_in_a_row = 0
        self._unthrottled = asyncio.Event()

    @property
    def is_listed(self) -> bool:
        """Whether operators see it among the services."""
        return True

    async def guarded_call(
        self,
        context: RunContext,
        send: Callable[[], Awaitable[T | Failure | None]],
        diagnose: Callable[[T | Failure], Diagnosis],
        log_in: Callable[[], Awaitable[object]] | None = None,
    ) -> T:
        """Gives what `send` gives or raises, unless that is an outage: then it raises NotTried.

        If `send` gives None, it has sent nothing, and is called again.
        `log_in` is awaited just before, so that calls which have waited for it keep their rate.
        """
        breaker = self.breaker if context.is_scheduled else None
        if guard := context.guard:
            log_in = partial(_with_lease, guard, log_in)
        while True:
            if self._throttled:
                self.refuse_unless_awaited(context)
            while not (permit := breaker.permit(context) if breaker else Permit(context)):
                self.refuse_unless_awaited(context)
                await context.suspend()
            outcome: T | Failure | None
            try:
                outcome = await self._send_within_limits(permit, breaker, send, log_in)
            except Failure as failure:
                outcome = failure
            finally:
                if breaker:
                    breaker.release()
            if guard:
                await guard.before_waiting()
            if outcome is None:
                if context.is_paused:
                    await context.suspend()
            elif await self._is_final(permit, breaker, diagnose(outcome)):
                if isinstance(outcome, Failure):
                    raise outcome
                return outcome

    def refuse_unless_awaited(self, context: RunContext) -> None:
        """Its flow's gate is open, so messages that waited here would pile up until it stopped."""
        if context.is_scheduled and not context.sits_out(self):
            state = "down" if self.state == "unknown" else self.state
            raise Unavailable(f"the {self.kind} {self.name} is {state}: {self.cause}")

    async def _send_within_limits(
        self,
        permit: Permit,
        breaker: CircuitBreaker | None,
        send: Callable[[], Awaitable[T | Failure | None]],
        log_in: Callable[[], Awaitable[object]] | None,
    ) -> T | Failure | None:
        """None if an outage or a pause has begun while the call waited."""
        context, limiter, slots = permit.context, self.rate_limiter, self._concurrency
        # A message that was running when its flow was paused may finish, unless it has to wait.
        may_finish = context.is_paused and not (self._throttled or (slots and slots.locked()))

        def is_called_off() -> bool:
            is_down = bool(breaker and breaker.is_open and not permit.is_probe)
            return is_down or (context.is_paused and not may_finish)

        if breaker:
            breaker.sending(permit)  # In case the login fails.
        if slots:
            await _acquire(slots, context)
        try:
            while True:
                if self._throttled and context.is_scheduled:
                    if not context.sits_out(self):
                        return None
                    await context.wait(self._unthrottled.wait())
                if log_in:
                    await log_in()
                # A call that is off takes none of the rate, or the probe would wait behind it.
                if limiter and not is_called_off() and not limiter.take_at_once():
                    may_finish = False
                    is_granted = await context.wait(limiter.take(log_in, is_called_off))
                    if not is_granted:
                        return None
                if is_called_off():
                    return None
                if not (self._throttled and context.is_scheduled):
                    break
            if breaker:
                breaker.sending(permit)
            return await send()
        finally:
            if slots:
                slots.release()

    async def _is_final(
        self, permit: Permit, breaker: CircuitBreaker | None, diagnosis: Diagnosis
    ) -> bool:
        if isinstance(diagnosis, Resend):
            return False
        if isinstance(diagnosis, SuspectedOutage):
            self.calls["failed"] += 1
            self._last_failure = diagnosis.cause
            verdict = breaker.failed(permit, *diagnosis) if breaker else None
            self._show()
            is_in_doubt = permit.context.guard and permit.context.guard.is_in_doubt
            if verdict and permit.context.sits_out(self) and not is_in_doubt:
                await permit.context.suspend(asyncio.wait([verdict]))
                if verdict.result():
                    raise NotTried from None
            return True
        self.calls["limited" if diagnosis else "answered"] += 1
        self.answered_at = clock.time()
        if diagnosis and self.throttle(diagnosis):
            self.on_throttle(diagnosis)
        elif not (diagnosis or self._throttled):
            self._throttles_in_a_row = 0
        if breaker:
            breaker.answered(permit, is_served=not diagnosis)
        if self._last_failure:
            self._last_failure = None
            self._show()
        return not (diagnosis and permit.context.sits_out(self))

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
        """An operator says that it takes calls again."""
        if self._throttled:
            self._throttled[1].cancel()
            self._unthrottle()
        if self.breaker:
            self.breaker.close(is_proven=False)

    def _show(self) -> None:
        was, breaker = self.state, self.breaker
        if breaker and breaker.is_open:
            self.state, self.cause = "unknown" if breaker.lacks_a_probe else "down", breaker.cause
        elif self._unreachable:
            self.state, self.cause = "down", self._unreachable
        elif self._throttled:
            self.state, self.cause = "limited", self._throttled[0]
        else:
            self.state, self.cause = "failing" if self._last_failure else "up", self._last_failure
        if self.state == "unknown":
            self.cause = f"it was down when it was last called ({self.cause}), and no flow that "
            self.cause += "is running has a message to try it with"
        subject = f"The {self.kind} {self.name}"
        reason = f"{subject} is {self.state}: {self.cause}."
        if self.state != was:
            self.since = clock.time()
            is_out, was_out = (state in ("down", "unknown") for state in (self.state, was))
            if is_out and not was_out:
                log.error("%s Its flows wait, and use no attempt.", reason)
            elif was_out and not is_out:
                log.info("%s answers again", subject)
            if self.state == "limited":
                _rarely.error(f"{reason} Its calls wait.")
        self.hold.set(None if self.state in ("up", "failing") else reason)
