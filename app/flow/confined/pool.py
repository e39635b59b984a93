"""The worker's side: hands a value to a subprocess, and waits for the answer on a thread."""

import asyncio
import hashlib
import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from os.path import normpath
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any

from metroline.core.errors import Failure, MessageRejectedException
from metroline.core.limits import LimitExceeded, Limits
from metroline.core.run_context import RunContext
from metroline.core.threads import Threads
from metroline.flow.batch import each
from metroline.flow.confined import server
from metroline.flow.confined.bundle import Bundle
from metroline.flow.confined.server import PROGRAMS, Answer, Job
from metroline.flow.step import SLOW_CHANGE_SECONDS, StepContext
from metroline.message import Message

log = logging.getLogger(__name__)

MOST_SUBPROCESSES = 8
#: So that a step whose every message runs into its limit leaves subprocesses for the others.
MOST_FOR_A_STEP = 2


class _Subprocess:
    def __init__(self) -> None:
        self._socket, theirs = Pipe()
        code = f"from {server.__name__} import main; main()"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the worker, which then drains.
            )

    @property
    def has_ended(self) -> bool:
        """Of one that has no job, and so nothing else to say."""
        return self._socket.poll()

    def ask(self, job: Job) -> list[Answer]:
        """Raises an OSError or an EOFError."""
        self._socket.send(job)
        if (answers := self._receive(job))[-1].outcome == "fallback":
            [last] = self._receive(job)
            has_passed_a_limit = last.outcome in ("cpu", "memory")
            answers[-1] = answers[-1]._replace(outcome="failed") if has_passed_a_limit else last
        return answers

    def _receive(self, job: Job) -> list[Answer]:
        # Its own timer counts only CPU time, which a frozen process does not use.
        if not self._socket.poll(30 + 10 * job.limits.seconds):
            raise TimeoutError("it does not answer")
        answers: list[Answer] = self._socket.recv()
        return answers

    def kill(self) -> None:
        self._socket.close()
        with suppress(ProcessLookupError, PermissionError):  # It has ended already.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


_threads = Threads(MOST_SUBPROCESSES, "confined")
_idle = LifoQueue[_Subprocess]()


def _take() -> _Subprocess:
    with suppress(Empty):
        while (process := _idle.get_nowait()).has_ended:
            process.kill()
        return process
    return _Subprocess()


def _ask(job: Job, bundle: Bundle) -> list[Answer]:
    process = _take()
    try:
        if (answers := process.ask(job))[0].outcome == "unknown":
            answers = process.ask(job._replace(bundle=bundle))
    except BaseException:
        process.kill()
        raise
    _idle.put(process)
    if answers[0].outcome in ("cpu", "memory") and (position := answers[0].content):
        # Or later batches would meet that content again, and spend its limit each time.
        earlier = _ask(job._replace(contents=job.contents[:position]), bundle)
        return earlier + answers if len(earlier) == position else earlier
    return answers


class Confined:
    """One step's schema or stylesheet."""

    def __init__(self, kind: str, path: Path, context: StepContext) -> None:
        """Raises a ValueError."""
        main, project = (Path(normpath(one.absolute())) for one in (path, context.project.folder))
        if not (own := Path(normpath(context.folder))).is_relative_to(project):
            project = own  # An included file can be mounted apart from the main one.
        self._kind, self._bundle = kind, Bundle(main, project)
        self._name = self._bundle.name_of(main)
        try:
            PROGRAMS[kind](self._bundle)
        finally:  # `dev` must also see a broken file being mended.
            for file in self._bundle.files:
                context.uses_file(file)
        self._digest = hashlib.sha256(pickle.dumps((kind, self._bundle))).digest()
        self._turns = asyncio.Semaphore(MOST_FOR_A_STEP)

    async def run(self, content: Any, message: Message, context: RunContext) -> Any:
        """Raises a Failure. Only that of the subprocess itself is worth another attempt."""
        work = self._in_turn(Job(self._kind, self._digest, None, [content], message.limits))
        [answer] = await (context.wait(work) if self._turns.locked() else work)
        if isinstance(result := self._result_of(answer, message.limits), Failure):
            raise result
        return result

    async def run_all(
        self, content_of: Callable[[Message], Any], messages: Mapping[int, Message]
    ) -> dict[int, Any]:
        """Each result, or its Failure. A message that is left out will say why when it is alone."""
        if not (contents := each(content_of, messages)):
            return {}
        limits = next(iter(messages.values())).limits
        job = Job(self._kind, self._digest, None, [*contents.values()], limits, SLOW_CHANGE_SECONDS)
        try:
            answers = await self._in_turn(job, SLOW_CHANGE_SECONDS)
        except TimeoutError:  # Alone, each can wait for its turn without holding up the others.
            return {}
        except Failure as failure:
            log.warning("A batch's messages run again one by one, since %s", failure.message)
            return {}
        results = (self._result_of(answer, limits) for answer in answers)
        return dict(zip(contents, results, strict=False))

    def _result_of(self, answer: Answer, limits: Limits) -> Any:
        if answer.outcome == "done":
            return answer.content
        if answer.outcome == "failed":
            kind, text, discreet = answer.content
            failure = MessageRejectedException(text, type=kind)
            failure.discreet = discreet
            return failure
        most = f"{limits.seconds:g} s" if answer.outcome == "cpu" else f"{limits.memory >> 20}MB"
        return LimitExceeded(
            f"{self._name} needs more than the {most} of limits.{answer.outcome}. Check that file "
            "and the message, or raise that limit"
        )

    async def _in_turn(self, job: Job, patience: float | None = None) -> list[Answer]:
        """Raises a TimeoutError if its turn does not come within `patience`."""
        async with asyncio.timeout(patience) as limit, self._turns:
            limit.reschedule(None)
            try:
                return await asyncio.wrap_future(_threads.submit(partial(_ask, job, self._bundle)))
            except (OSError, EOFError) as error:
                cause = str(error) or "it was killed, or has crashed"
                raise Failure(f"the subprocess for {self._name} failed: {cause}") from None
