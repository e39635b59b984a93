"""Threads for a `python` step. The standard pool would keep a worker from ending if one hangs."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import Any


class Threads:
    """The flow's concurrency bounds what waits here."""

    def __init__(self, most: int, name: str) -> None:
        self._room = most
        self._name = name
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._idle = Semaphore(0)

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        outcome: Future[Any] = Future()
        self._jobs.put((job, outcome))
        if not self._idle.acquire(blocking=False) and self._room:
            self._room -= 1
            Thread(target=self._work, name=self._name, daemon=True).start()
        return outcome

    def _work(self) -> None:
        while True:
            job, outcome = self._jobs.get()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(job())
                except Exception as error:  # noqa: BLE001 - The future has it.
                    outcome.set_exception(error)
            self._idle.release()
