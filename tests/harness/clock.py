"""Virtual time: an event loop that jumps to its next timer whenever it has nothing to do.

`asyncio.sleep`, every timeout and `metroline.core.clock` follow it, so a test of a rule that
takes an hour runs in milliseconds, and gives the same result on a busy machine.

Time stands still while `asyncio.to_thread` or an executor works. The loop cannot know of any other
thread or process, so a test that waits for one of those, or for a real server, needs real time.
"""

import asyncio
import selectors
from unittest.mock import patch

from metroline.core import clock

NANOS = 10**9
BOOTED = 100_000  # Code may take a monotonic time of 0 for "long ago".
START = 1_800_000_000  # 2027-01-15 08:00:00 UTC
THREAD_SECONDS = 60


def run(coroutine, *, start=START, within=3600):
    """Like `asyncio.run`. The wall clock begins at `start`, in seconds since 1970.

    A coroutine that has not ended `within` so many virtual seconds fails with a TimeoutError.
    """
    selector = _JumpingSelector()
    readings = {
        "monotonic": selector.monotonic,
        "time": lambda: start + selector.nanos / NANOS,
        "time_ns": lambda: round(start * NANOS) + selector.nanos,
    }
    with (
        patch.multiple(clock, **readings),
        asyncio.Runner(loop_factory=lambda: _VirtualLoop(selector)) as runner,
    ):
        return runner.run(asyncio.wait_for(coroutine, within))


async def settle():
    """Return once every other task waits for a timer or an event. It takes a microsecond."""
    await asyncio.sleep(1e-6)


class _JumpingSelector(selectors.DefaultSelector):
    nanos = 0
    busy_threads = 0

    def monotonic(self):
        return BOOTED + self.nanos / NANOS

    def select(self, timeout=None):
        if (events := super().select(0)) or timeout == 0:
            return events
        if self.busy_threads or timeout is None:
            events = super().select(THREAD_SECONDS)
            assert events, f"a thread has worked for {THREAD_SECONDS} real seconds"
            return events
        self.nanos += max(round(timeout * NANOS), 1)
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, selector):
        self._jumping = selector
        super().__init__(selector)

    def time(self):
        return self._jumping.monotonic()

    def run_in_executor(self, executor, func, *args):
        future = super().run_in_executor(executor, func, *args)
        self._jumping.busy_threads += 1
        future.add_done_callback(self._thread_done)
        return future

    def _thread_done(self, _future):
        self._jumping.busy_threads -= 1
