"""Daemon threads for blocking calls. In the standard pool, a call that hangs blocks the exit."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    """Up to `most` threads, started as they are needed. Callers bound how many jobs wait."""

    def __init__(self, most: int, name: str | None = None) -> None:
        self._most = most
        self._name = name
        self._started = 0
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._idle = Semaphore(0)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        outcome: Future[T] = Future()
        self._jobs.put((job, outcome))
        if self._started < self._most and not self._idle.acquire(blocking=False):
            self._started += 1
            Thread(target=self._work, name=self._name, daemon=True).start()
        return outcome

    def close(self) -> None:
        """The threads end after the jobs that were submitted. This does not wait for them."""
        for _ in range(self._started):
            self._jobs.put(None)

    def _work(self) -> None:
        while item := self._jobs.get():
            _settle(*item)
            self._idle.release()


def in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """Make one call on a thread of its own."""
    outcome: Future[T] = Future()
    Thread(target=_settle, args=(call, outcome), daemon=True).start()
    return asyncio.wrap_future(outcome)


def in_background(call: Callable[[], object]) -> None:
    """For a call that nobody waits for, such as closing a client whose broker is away."""
    Thread(target=call, daemon=True).start()


def _settle(call: Callable[[], T], outcome: Future[T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(call())
        except Exception as error:  # noqa: BLE001 - The future has it.
            outcome.set_exception(error)
