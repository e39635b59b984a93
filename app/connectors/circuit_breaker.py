"""When a service counts as down, and the probes that find out when it is back."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from metroline.config.services import OutageSettings as Settings
from metroline.core.run_context import Turn

#: How long a failed call waits to see whether others fail too.
VERDICT_SECONDS = 1.0
#: How soon another message is let through if the last one has not called.
AGAIN_SECONDS = 1.0
#: Of the event loop, from the end of one call to the start of the next that waited for it.
HANDOVER_TURNS = 8
MOST_REMEMBERED = 10_000


class Outage:
    def __init__(self, settings: Settings, timeout: float, on_change: Callable[[], None]) -> None:
        #: None while the service is up.
        self.cause: str | None = None
        #: Counts beginnings and ends.
        self.era = 0
        self._under_way = 0
        #: Each lets a message through its gate if it has one: any, or only one that has begun.
        self.probers: list[Callable[[bool], bool]] = []
        self._timeout = timeout
        self._after = settings.after
        self._probe_seconds = settings.probe_every.total_seconds()
        self._on_change = on_change
        #: The messages that have failed since the last answer, with when; and those before it.
        self._failing: dict[str, float] = {}
        self._suspects: dict[str, None] = {}
        self._verdict = asyncio.Event()
        self._may_probe = self._has_let_one = False
        self._changed_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def wait_for_leave(self, turn: Turn) -> bool:
        """Return once the message may call, and whether it is a probe."""
        while self.cause and not self._may_probe:
            await turn.stand_aside()
        if self.cause:
            self._may_probe = False
            self._probe_in(self._probe_seconds)
        return bool(self.cause)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """From a call's wait for the rate, to its end."""
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1

    def answered(self, message_id: str, began: float, is_served: bool) -> None:
        """A call that began before the trouble says nothing: a server ends those as it stops."""
        since = self._changed_at if self.cause else next(iter(self._failing.values()), None)
        if since is not None and began >= since:
            if is_served:
                self._suspects |= {id: None for id, at in self._failing.items() if at <= began}
            self.end()
        if self._suspects:
            self._suspects.pop(message_id, None)
            while len(self._suspects) > MOST_REMEMBERED:
                del self._suspects[next(iter(self._suspects))]

    def acquit(self, message_id: str) -> None:
        """Its call has failed before the other side saw any of it."""
        self._suspects.pop(message_id, None)

    async def excuses(self, turn: Turn, cause: str, era: int, is_certain: bool) -> bool:
        """Whether a failed call, begun in that era, is the service's fault. If so, it has waited.

        A message that failed while others got answers begins no outage, or a few bad ones could
        stop their flow for good.
        """
        if turn.message_id not in self._suspects and len(self._failing) < MOST_REMEMBERED:
            self._failing.setdefault(turn.message_id, time.monotonic())
            if era == self.era and not self.cause and (is_certain or self._is_enough()):
                self._change(cause)
                self._probe_in(self._probe_seconds)
        if self.cause:
            self.cause = cause
            self._on_change()
            await turn.stand_aside()
        elif era == self.era:
            seconds = min(VERDICT_SECONDS, self._probe_seconds)
            seconds = self._probe_seconds if turn.is_last_attempt else seconds
            await turn.stand_aside(self._await_verdict(self._verdict, seconds))
        return era != self.era or bool(self.cause)

    def _is_enough(self) -> bool:
        return len(self._failing) >= self._after

    async def _await_verdict(self, verdict: asyncio.Event, seconds: float) -> None:
        """Calls that are under way may be about to time out too, one after another."""
        deadline = time.monotonic() + self._after * self._timeout
        while not verdict.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await verdict.wait()
            for _ in range(0 if self._under_way else HANDOVER_TURNS):
                await asyncio.sleep(0)
            if not self._under_way or time.monotonic() > deadline:
                return

    def end(self) -> None:
        self._failing.clear()
        if self.cause:
            self._change(None)
        self._give_verdict()

    def _change(self, cause: str | None) -> None:
        self.cause, self._may_probe = cause, False
        self.era, self._changed_at = self.era + 1, time.monotonic()
        self._give_verdict()
        self._on_change()

    def _give_verdict(self) -> None:
        self._verdict.set()
        self._verdict = asyncio.Event()

    def _probe_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._probe)

    def _probe(self) -> None:
        """A message may pass without calling, as under a `when`. Then one that called is next."""
        if not self.cause:
            return
        was_in_vain, self._may_probe = self._may_probe and self._has_let_one, True
        self._probe_in(min(AGAIN_SECONDS, self._probe_seconds))
        self._has_let_one = self._let_one_through(was_in_vain)
        if was_in_vain and not self._has_let_one:
            self.end()  # Nothing here waits for the service, so only the flow can find out.

    def _let_one_through(self, must_have_begun: bool) -> bool:
        for _ in self.probers:
            self.probers.append(self.probers.pop(0))
            if self.probers[-1](must_have_begun):
                return True
        return False
