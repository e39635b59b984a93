"""A wait whose timeout is no error."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress


async def wait_at_most(seconds: float | None, work: Awaitable[object]) -> None:
    """Cancel the work and return once the time is up. With None, there is no limit."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
