"""A flow's `limits` on CPU time and memory, for one run of a template or an XPath.

Both run on the event loop, where nothing can stop them from outside. So they check the time in
every loop, and ask before they make anything whose size a message can choose.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable
from time import perf_counter, thread_time
from typing import Any, NamedTuple, TypeVar

from metroline.core.errors import Failure

T = TypeVar("T")
A = TypeVar("A")

#: Reading a thread's CPU time is a system call, so a run does that only this often, in seconds.
_CHECK_EVERY = 0.002
#: The bytes from which a text is tracked for as long as the run holds it.
_LARGE = 16_384


class Limits(NamedTuple):
    seconds: float = 1.0
    memory: int = 64 << 20


DEFAULT_LIMITS = Limits()


class LimitExceeded(Failure):
    """Another attempt would only hold up the worker again."""

    retryable = False


class _Run(threading.local):
    limits = DEFAULT_LIMITS
    is_active = False
    next_check = float("inf")
    #: In the thread's CPU time. It is 0 until the first check.
    deadline = 0.0
    #: The bytes of the output so far, and of `texts`.
    used = 0
    texts: tuple[Any, ...] = ()


_run = _Run()


def run_within(limits: Limits, function: Callable[[A], T], argument: A) -> T:
    """An XPath that a template calls shares the template's limits."""
    if _run.is_active:
        return function(argument)
    state = _run.__dict__
    state.update(limits=limits, is_active=True, next_check=perf_counter() + _CHECK_EVERY)
    try:
        return function(argument)
    except RecursionError:
        raise LimitExceeded("the template or XPath is nested too deeply, or never ends") from None
    finally:
        state.clear()


def check_time() -> None:
    if perf_counter() > _run.next_check and _seconds_left() <= 0:
        raise _out_of_time()


def _seconds_left() -> float:
    now = thread_time()
    if not _run.is_active:
        return _run.limits.seconds
    _run.deadline = _run.deadline or now + _run.limits.seconds
    _run.next_check = perf_counter() + _CHECK_EVERY
    return _run.deadline - now


def _out_of_time() -> LimitExceeded:
    return LimitExceeded(
        f"the template or XPath needs more than the {_run.limits.seconds:g} s of limits.cpu. "
        "Check the message, or raise that limit"
    )


def check_room(size: int) -> None:
    """Raise unless so many more bytes fit."""
    if _run.used + size <= _run.limits.memory:
        return
    texts = _run.texts
    # What only this tuple and getrefcount's own argument refer to, the template has dropped.
    _run.texts = tuple(texts[at] for at in range(len(texts)) if sys.getrefcount(texts[at]) > 2)
    _run.used -= sum(map(len, texts)) - sum(map(len, _run.texts))
    if _run.used + size > _run.limits.memory:
        raise LimitExceeded(
            f"the template or XPath needs more than the {_run.limits.memory >> 20}MB of "
            "limits.memory. Check the numbers and sizes in the message, or raise that limit"
        )


def count_output(size: int) -> None:
    run = _run
    if run.used + size > run.limits.memory:
        check_room(size)
    run.used += size
    if perf_counter() > run.next_check:
        check_time()


def track(value: T) -> T:
    """Count a new text for as long as the run holds it, and check the time."""
    if not _run.is_active:
        return value
    if isinstance(value, (str, bytes)) and len(value) > _LARGE:
        _hold(value)
    if perf_counter() > _run.next_check:
        check_time()
    return value


def _hold(large: str | bytes) -> None:
    if not any(large is text for text in _run.texts):
        count_output(len(large))
        _run.texts += (large,)


def try_in_a_child(work: Callable[[], object]) -> None:
    """Raise unless `work` ends in time. It must have no effect, as the caller then does it again.

    This is for a library call that cannot check the time. Only a process can be stopped inside
    one. A fork costs milliseconds, so use it only where the input is large.
    """
    if (seconds := _seconds_left()) <= 0:
        raise _out_of_time()
    if not (child := os.fork()):
        try:
            _run.next_check = float("inf")
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGPROF, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            # Waiting for a lock that another thread held during the fork would take no CPU time.
            signal.setitimer(signal.ITIMER_REAL, 5 + 10 * seconds)
            work()
        finally:
            os._exit(0)  # If it has raised, the caller's own call does so too.
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGPROF:
        raise _out_of_time()
    if status:
        raise Failure(f"a trial run of the template or XPath was ended by signal {-status}")
