"""Tells a system that is down from a message that it cannot take, and finds out when it is back.

    closed ── a call fails ──► suspecting ── enough calls fail ──► open ◄── a probe is sent ──┐
       ▲                           │                                 └── probe-every ──► half-open
       └───── a later call is answered, in any state ◄───────────────────────────────────────┘

One failed call does not say whose fault it is, so its message waits for a verdict. If the breaker
opens, it was an outage, and no attempt is used. If a later call is answered, or all stays quiet,
it was the message's own failure.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from typing import Literal, NamedTuple

from metroline.config.services import OutageSettings
from metroline.core.call_guard import CallGuard
from metroline.core.run_context import RunContext

#: How long no call must be under way before failed calls are judged without more evidence.
QUIET_SECONDS = 1.0
#: How soon another message is let through if the last one has not called.
AGAIN_SECONDS = 1.0
MOST_REMEMBERED = 10_000
#: Each probe that leaves a run in doubt doubles the time until the next, up to so many times.
MOST_DOUBLINGS = 6

State = Literal["closed", "suspecting", "open", "half-open"]


class Evidence(Enum):
    """What one failed call says of the system."""

    #: Such as a 503 or a timeout, which one message alone can cause.
    WEAK = auto()
    #: Such as a 401. It begins an outage, unless this message is known to fail by itself.
    STRONG = auto()
    #: The system never saw the message, as when no connection could be made.
    CERTAIN = auto()


class _Record(Enum):
    """What earlier calls have shown of a message."""

    #: It has failed while other messages were answered.
    DOUBTFUL = auto()
    #: It has failed in an outage which has just ended, so its next call will tell.
    ON_TRIAL = auto()
    #: It has failed that trial. It begins no outage, or a few such could stop their flow for good.
    BAD = auto()


@dataclass(slots=True)
class Permit:
    """To make one call."""

    context: RunContext
    is_probe: bool = False
    #: When the call was sent, as a number in the order of this breaker's events.
    sent: int = 0


class _Pending(NamedTuple):
    context: RunContext
    message_id: str
    failed: int
    is_outage: asyncio.Future[bool]


class CircuitBreaker:
    def __init__(
        self, settings: OutageSettings, timeout: float, on_change: Callable[[], None]
    ) -> None:
        self.state: State = "closed"
        #: What the last failed call said. None while it is closed.
        self.cause: str | None = None
        #: A probe is due, but no flow has a message that it may send.
        self.lacks_a_probe = False
        #: Each lets one message through its gate if it has one: any, or only a suspended one.
        self.probers: list[Callable[[bool], bool]] = []
        self._after = settings.after
        self._probe_seconds = settings.probe_every.total_seconds()
        self._timeout, self._longest_verdict = timeout, settings.after * timeout
        self._doublings = 0
        self._on_change = on_change
        self._events = count(1)
        self._opened = self._closed = self._under_way = 0
        #: The messages that have failed since the last answer, with when each first did.
        self._streak: dict[str, int] = {}
        self._records: dict[str, _Record] = {}
        self._pending: list[_Pending] = []
        self._trials_end = self._verdict_due = 0.0
        self._has_let_one = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        return self.state in ("open", "half-open")

    def permit(self, context: RunContext) -> Permit | None:
        """None while it is open. Each permit is given back with `release`."""
        if self.state == "open":
            return None
        self._under_way += 1
        if is_probe := self.state == "half-open":
            self.state, self.lacks_a_probe = "open", False
            # Probes that hung side by side would each leave a run in doubt.
            is_costly = bool(context.guard and context.guard.is_at_most_once)
            self._plan(self._probe_seconds + is_costly * self._timeout, self._probe)
        return Permit(context, is_probe)

    def sending(self, permit: Permit) -> None:
        permit.sent = next(self._events)

    def release(self) -> None:
        self._under_way -= 1
        self._plan_verdict()

    def answered(self, permit: Permit, is_served: bool = True) -> None:
        """A call that was sent before the trouble says nothing: a server ends those as it stops."""
        if self._records and is_served:
            self._records.pop(permit.context.message_id, None)
        if self.is_open:
            if permit.sent > self._opened:
                self.close()
        elif self.state == "suspecting":
            self._streak = {id: at for id, at in self._streak.items() if at > permit.sent}
            self._blame([one for one in self._pending if one.failed < permit.sent], is_served)
            if not (self._streak or self._pending):
                self._change("closed", None)

    def failed(self, permit: Permit, cause: str, evidence: Evidence) -> asyncio.Future[bool]:
        """The verdict, once there is one: True for an outage, which uses no attempt."""
        id, now = permit.context.message_id, next(self._events)
        verdict = asyncio.Future[bool]()
        if permit.sent < self._closed:  # It belongs to the outage that has ended since.
            verdict.set_result(True)
            return verdict
        if permit.is_probe and self.state == "open":
            self._plan_after_probe(permit.context.guard)
        if not self._pending:
            self._verdict_due = verdict.get_loop().time() + self._longest_verdict
        self._pending.append(_Pending(permit.context, id, now, verdict))
        record = self._records.get(id)
        if record is _Record.ON_TRIAL and verdict.get_loop().time() > self._trials_end:
            record = self._records[id] = _Record.DOUBTFUL
        if is_witness := record in (None, _Record.DOUBTFUL):
            self._remember_failure(id, now)
        is_proof = evidence is Evidence.CERTAIN or (evidence is Evidence.STRONG and is_witness)
        if self.is_open or is_proof or self._fresh_failures() >= self._after:
            self._open(cause)
        else:
            self._change("suspecting", cause)
            self._plan_verdict()
        return verdict

    def _plan_after_probe(self, guard: CallGuard | None) -> None:
        if guard and guard.is_at_most_once:
            self._doublings = min(self._doublings + 1, MOST_DOUBLINGS) if guard.is_in_doubt else 0
            self._plan(self._probe_seconds * 2**self._doublings, self._probe)

    def close(self, is_proven: bool = True) -> None:
        """Without an answer as proof, a further failure must not count against its message.

        The exception is an outage that a single message has begun, which could else last for good.
        """
        if self.is_open:
            self._closed, self.lacks_a_probe = next(self._events), False
            self._trials_end = asyncio.get_running_loop().time() + self._longest_verdict
            for id in self._streak if is_proven or len(self._streak) == 1 else ():
                self._remember(id, _Record.ON_TRIAL)
            self._streak.clear()
            self._doublings = 0
            self._change("closed", None)

    def _remember_failure(self, id: str, now: int) -> None:
        if len(self._streak) < MOST_REMEMBERED:
            self._streak.setdefault(id, now)

    def _remember(self, id: str, record: _Record) -> None:
        self._records[id] = record
        if len(self._records) > MOST_REMEMBERED:
            del self._records[next(iter(self._records))]

    def _fresh_failures(self) -> int:
        return sum(id not in self._records for id in self._streak)

    def _open(self, cause: str) -> None:
        pending, self._pending = self._pending, []
        for one in pending:
            self._remember_failure(one.message_id, one.failed)
            _settle(one, is_outage=True)
        if not self.is_open:
            self._opened, self.state = next(self._events), "open"
            self._plan(self._probe_seconds, self._probe)
        self._change(self.state, cause)

    def _blame(self, failures: list[_Pending], were_others_served: bool) -> None:
        """These were the messages' own, so each uses an attempt."""
        self._pending = self._pending[len(failures) :]
        for one in failures:
            if self._records.get(one.message_id) in (_Record.ON_TRIAL, _Record.BAD):
                self._remember(one.message_id, _Record.BAD)
            elif were_others_served:
                self._remember(one.message_id, _Record.DOUBTFUL)
            _settle(one, is_outage=False)

    def _plan_verdict(self) -> None:
        """A last attempt waits longer for evidence, since its failure makes a dead letter."""
        if self._pending:
            is_last = any(one.context.is_last_attempt for one in self._pending)
            quiet = self._probe_seconds if is_last else min(QUIET_SECONDS, self._probe_seconds)
            left = self._verdict_due - asyncio.get_running_loop().time()
            # Calls that are under way may be about to time out too, one after another.
            self._plan(left if self._under_way else min(quiet, left), self._judge)

    def _judge(self) -> None:
        if self._under_way and asyncio.get_running_loop().time() < self._verdict_due:
            self._plan_verdict()
        elif self._pending and self._is_outage_after_all():
            self._open(self.cause or "")
        else:
            self._blame(self._pending, were_others_served=False)

    def _is_outage_after_all(self) -> bool:
        """No more calls are coming, so the messages that wait behind the failed ones count too."""
        if len(self._streak) >= self._after:
            return True
        fresh = [one.context for one in self._pending if one.message_id not in self._records]
        # One failure alone is more likely a bad message, and its retry will tell.
        is_weighty = self._fresh_failures() > 1 or any(one.is_last_attempt for one in fresh)
        backlog = max((one.backlog for one in fresh), default=0)
        return is_weighty and len(self._streak) + backlog >= self._after

    def _probe(self) -> None:
        """A message may pass without calling, as under a `when`. Then a suspended one is next."""
        if not self.is_open:
            return
        was_in_vain, self.state = self.state == "half-open" and self._has_let_one, "half-open"
        self._plan(min(AGAIN_SECONDS, self._probe_seconds), self._probe)
        self._has_let_one = self._let_one_through(only_suspended=was_in_vain)
        if was_in_vain and not self._has_let_one:
            # Nothing here waits for the system, so only the flow can find out.
            self.close(is_proven=False)
        elif self.lacks_a_probe == self._has_let_one:
            self.lacks_a_probe = not self._has_let_one
            self._on_change()

    def _let_one_through(self, only_suspended: bool) -> bool:
        for _ in self.probers:
            self.probers.append(self.probers.pop(0))
            if self.probers[-1](only_suspended):
                return True
        return False

    def _plan(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, action)

    def _change(self, state: State, cause: str | None) -> None:
        self.state, self.cause = state, cause
        self._on_change()


def _settle(failure: _Pending, is_outage: bool) -> None:
    if not failure.is_outage.done():  # Or its message has been cut off.
        failure.is_outage.set_result(is_outage)
