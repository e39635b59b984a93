"""SIGHUP, which asks for a reload. By default it would end a process that is starting."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def hold() -> None:
    """Call it first. A signal then waits for its listener, also in the processes started later."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])


@contextmanager
def listening(callback: Callable[[], None]) -> Iterator[None]:
    """Only after `hold`, so that `dev` and `demo` still end when their terminal closes."""
    if signal.SIGHUP not in signal.pthread_sigmask(signal.SIG_BLOCK, []):
        yield
        return
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, callback)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
