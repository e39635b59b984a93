"""A wait whose timeout is no error, one that a timeout does not count, and when to yield."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress

#: Work that never waits must still let others use the event loop, after so many messages or parts.
MESSAGES_PER_YIELD = 16


async def wait_at_most(seconds: float | None, work: Awaitable[object]) -> None:
    """Cancel the work and return once the time is up. With None, there is no limit."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work


@contextmanager
def clock_stopped(limit: asyncio.Timeout | None) -> Iterator[None]:
    now = asyncio.get_running_loop().time
    if not limit or limit.expired() or (deadline := limit.when()) is None:
        yield
        return
    left = deadline - now()
    limit.reschedule(None)
    try:
        yield
    finally:
        limit.reschedule(now() + left)
