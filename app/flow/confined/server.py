"""The subprocess. It runs one job at a time in a child, which a job that passes a limit ends.

It forks the next child at once, with the imports done. It ends when its worker's socket closes.
"""

import mmap
import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Literal, NamedTuple, NoReturn

from metroline.core.errors import Failure
from metroline.core.limits import Limits
from metroline.flow.confined.bundle import Bundle
from metroline.flow.confined.json_schema import JsonSchemaFile
from metroline.flow.confined.program import Program
from metroline.flow.confined.xsd import Xsd
from metroline.flow.confined.xslt import Xslt

PROGRAMS: dict[str, type[Program]] = {"json-schema": JsonSchemaFile, "xsd": Xsd, "xslt": Xslt}

#: A child's exit statuses.
_RETIRED, _OUT_OF_MEMORY = 70, 71
#: Only a process's peak can be read, so a child whose peak has grown by this much is replaced.
_MOST_GROWTH = 32 << 20
#: The kernel's bound, for a library that keeps the watching thread from running.
_MOST_DATA = 2 << 30
_WATCH_SECONDS = 0.005


class Job(NamedTuple):
    kind: str
    digest: bytes
    #: Left out unless the answer was `unknown`.
    bundle: Bundle | None
    contents: list[Any]
    limits: Limits
    #: No further content is begun after so long. The answers are those of the first ones.
    seconds: float = 0.0


class Answer(NamedTuple):
    outcome: Literal["done", "failed", "fallback", "unknown", "cpu", "memory"]
    #: The result, or a failure's type, message and discreet message. If a limit has ended the
    #: child, the position of the content that it was at: the earlier answers are lost.
    content: Any = None


def _peak() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10


class _Child:
    def __init__(self, worker: Connection, position: memoryview) -> None:
        self._worker, self._position = worker, position
        self._programs: dict[bytes, Program] = {}
        self._ceiling = self._retire_at = 0
        #: Those of the job that have not been sent yet.
        self._answers: list[Answer] = []
        #: After a fallback, the worker expects just one more answer.
        self._has_fallen_back = False
        self._running = threading.Event()
        #: Held to end a job, so that each has exactly one answer.
        self._ending = threading.Lock()

    def serve(self) -> NoReturn:
        threading.Thread(target=self._watch, daemon=True).start()
        self._retire_at = _peak() + _MOST_GROWTH
        with suppress(EOFError, ConnectionError):  # The worker has gone.
            while True:
                self._work(self._worker.recv())
        os._exit(0)

    def _work(self, job: Job) -> None:
        if job.bundle:
            self._programs[job.digest] = PROGRAMS[job.kind](job.bundle)
        if not (program := self._programs.get(job.digest)):
            self._send(Answer("unknown"))
            return
        self._has_fallen_back, ends_at = False, time.monotonic() + job.seconds
        for self._position[0], content in enumerate(job.contents):
            answer = self._answer(program, content, job.limits)
            self._answers.append(answer)
            if self._has_fallen_back or time.monotonic() > ends_at or _peak() > self._retire_at:
                break
        self._send()
        if _peak() > self._retire_at:
            os._exit(_RETIRED)

    def _send(self, *last: Answer) -> None:
        self._worker.send([*self._answers, *last])
        self._answers = []

    def _answer(self, program: Program, content: Any, limits: Limits) -> Answer:
        try:
            document = program.parse(content)
            self._ceiling = _peak() + limits.memory
            self._running.set()
            signal.setitimer(signal.ITIMER_PROF, limits.seconds)
            return Answer("done", program.run(document, self))
        except Exception as error:  # noqa: BLE001 - The worker raises it.
            return _failed(Failure.of(error))
        finally:
            self._disarm()

    def abort(self, failure: Failure) -> NoReturn:
        self._disarm()
        self._send(_failed(failure))
        os._exit(_RETIRED)

    def fall_back_on(self, failure: Failure) -> None:
        left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        with self._ending:  # No limit may cut it off half sent.
            self._send(_failed(failure)._replace(outcome="fallback"))
        self._has_fallen_back = True
        signal.setitimer(signal.ITIMER_PROF, max(left, 0.001))

    def _disarm(self) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        with self._ending:
            self._check_memory()
            self._running.clear()

    def _watch(self) -> None:
        """To refuse it memory would be simpler, but libxslt can then give half a result."""
        while self._running.wait():
            time.sleep(_WATCH_SECONDS)
            with self._ending:
                self._check_memory()

    def _check_memory(self) -> None:
        if self._running.is_set() and _peak() > self._ceiling:
            os._exit(_OUT_OF_MEMORY)


def _failed(failure: Failure) -> Answer:
    return Answer("failed", (failure.type, failure.message, failure.discreet))


def main() -> None:
    worker = Connection(int(sys.argv[1]))
    for number in (signal.SIGTERM, signal.SIGHUP):  # systemd signals all, and the worker drains.
        signal.signal(number, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core would hold the payload.
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        with suppress(ValueError):  # macOS takes no limit below the address space in use.
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_DATA, _MOST_DATA))
    position = memoryview(mmap.mmap(-1, 8)).cast("Q")  # The children share it.
    with suppress(ConnectionError):  # The worker has gone.
        while True:
            if not (child := os.fork()):
                _Child(worker, position).serve()
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status in (_OUT_OF_MEMORY, -signal.SIGPROF):
                worker.send([Answer("memory" if status == _OUT_OF_MEMORY else "cpu", position[0])])
            elif status != _RETIRED:
                return  # It may have left half a job or half an answer in the socket.
