"""`python`: run a function of the user's."""

import asyncio
import importlib
import inspect
import logging
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from metroline.config.values import Text
from metroline.core import logs
from metroline.core.call_guard import CallGuard, CallResult
from metroline.core.errors import (
    Failure,
    MessageNotReadyToProcessException,
    MessageRejectedException,
)
from metroline.core.run_context import RunContext
from metroline.core.suggestions import suggest
from metroline.core.threads import Threads
from metroline.flow.mutation import changed_in_place, for_next_step, private_copy
from metroline.flow.step import StepContext
from metroline.message import Message

log = logging.getLogger(__name__)
_NOT_IMPORTED = re.compile(r"__|\.|test_|(tests|conftest)$")
_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


class RunPython:
    """Runs MODULE:FUNCTION, found beside the flow's file."""

    acts_on = ("",)
    has_effect = True

    def __init__(self, options: Text, context: StepContext) -> None:
        self.name = options
        self._folder = context.project.folder
        _add_to_path(context.folder, context.project.folders)
        self._function = _import(options, context.folder)
        if file := getattr(sys.modules[options.partition(":")[0]], "__file__", None):
            context.uses_file(Path(file), options)
        self._is_async = any(
            map(inspect.iscoroutinefunction, (self._function, inspect.unwrap(self._function)))
        )
        self._seconds = context.settings.limits.timeout.total_seconds()
        messages = context.project.config.concurrency_of(context.settings)
        self._threads = Threads(messages * context.parts_at_once, options)
        #: By message id. A rebalance can cut a run off, but nothing can stop its thread.
        self._running: dict[str, asyncio.Future[Any]] = {}

    async def run(self, message: Message, context: RunContext) -> Message:
        given = private_copy(message)
        while earlier := self._running and self._running.get(message.id):
            await asyncio.wait([earlier])
        call = self._on_the_loop if self._is_async else self._in_a_thread
        result = await (_guarded(call, given, context.guard) if context.guard else call(given))
        if result is None or isinstance(result, Message):
            if changed := changed_in_place(message, given, result or given):
                raise Failure(
                    f"{self.name} changed {changed} in place, which does not change what is "
                    "sent. Return message.replace(...) with the new json, attributes or vars"
                )
            return for_next_step(result or given)
        raise Failure(
            f"{self.name} returned a {type(result).__name__}. Return nothing, or a message such "
            "as message.replace(json=...)"
        )

    async def _on_the_loop(self, message: Message) -> Any:
        task = asyncio.current_task()
        assert task
        async with asyncio.timeout(self._seconds) as limit:
            try:
                return await self._function(message)
            except BaseException as error:
                if limit.expired():
                    raise Failure(f"{self.name} ran for more than {self._seconds:g} s") from None
                if task.cancelling():
                    raise
                raise self._as_failure(error) from None

    async def _in_a_thread(self, message: Message) -> Any:
        key = message.id
        run = asyncio.wrap_future(self._threads.submit(partial(self._call, message)))
        self._running[key] = run
        run.add_done_callback(lambda _: self._running.pop(key))
        await asyncio.wait([run], timeout=self._seconds)
        if not run.done():
            text = "%s has run for %g s. A thread cannot be stopped, so the message waits for it"
            log.warning(text, self.name, self._seconds, extra=logs.about(message))
        return await asyncio.shield(run)

    def _call(self, message: Message) -> Any:
        try:
            return self._function(message)
        except BaseException as error:  # noqa: BLE001 - Not even sys.exit() may end the worker.
            raise self._as_failure(error) from None

    def _as_failure(self, error: BaseException) -> Failure:
        failure = Failure.of(error)
        if isinstance(error, AttributeError) and "immutable type: 'Message'" in str(error):
            failure.add_advice(". Return message.replace(...) with the new value")
        if failure is not error and (place := _place_of(error, self._folder)):
            failure.discreet = failure.type
            failure.add_context(place)
        return failure


async def _guarded(
    call: Callable[[Message], Awaitable[Any]], message: Message, guard: CallGuard
) -> Any:
    """Only the function knows what it has done. These two exceptions say that it did nothing."""
    await guard.before_effect()
    try:
        result = await call(message)
    except (MessageNotReadyToProcessException, MessageRejectedException):
        guard.note(CallResult.NO_EFFECT)
        raise
    guard.note(CallResult.TOOK_EFFECT)
    return result


def _place_of(error: BaseException, folder: Path) -> str | None:
    """The innermost line that is the user's own."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.is_relative_to(folder) and not any(map(file.is_relative_to, _LIBRARIES)):
            return f"{file.relative_to(folder)}:{frame.lineno}"
    return None


def _why_not_imported(name: str, folder: Path, error: BaseException) -> str:
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
        return f"{name} cannot be imported from {folder}: {cause}."
    frames = traceback.extract_tb(error.__traceback__)
    tops = (f"{frame.filename}:{frame.lineno}" for frame in frames if frame.name == "<module>")
    place = _place_of(error, folder) or next(tops, None)
    return f"{name} was found, but fails as it is imported: {f'{place}: ' if place else ''}{cause}."


def _add_to_path(folder: Path, folders: list[Path]) -> None:
    """With the main folder, which has what teams share. Python has one module for each name."""
    folder = Path(os.path.normpath(folder))
    for one in (folders[0], folder):
        if str(one) not in sys.path:
            sys.path.insert(0, str(one))
    own = _modules_in(folder)
    for other in (one for one in folders if one != folder and str(one) in sys.path):
        for name, file in _modules_in(other).items():
            if name in own and not file.samefile(own[name]):
                raise ValueError(
                    f"{own[name]} and {file} would be one module to Python. Rename one of them."
                )


def _modules_in(folder: Path) -> dict[str, Path]:
    """Without tests, which no step imports."""
    files = {file.stem: file for file in folder.glob("*.py")}
    files |= {file.parent.name: file.parent for file in folder.glob("*/__init__.py")}
    return {name: file for name, file in files.items() if not _NOT_IMPORTED.match(name)}


def _import(reference: str, folder: Path) -> Callable[[Message], Any]:
    name, _, attribute = reference.partition(":")
    if not all(word.isidentifier() for word in [*name.split("."), attribute]) or name[-3:] == ".py":
        raise ValueError("must be module:function, such as orders:save for save in orders.py.")
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - It is reported.
        raise ValueError(_why_not_imported(name, folder, error)) from None
    beside = folder / f"{name.replace('.', '/')}.py"
    if beside.exists() and not beside.samefile(getattr(module, "__file__", None) or folder):
        raise ValueError(f"Python already has a module called {name}. Rename {beside.name}.")
    functions = dict(inspect.getmembers(module, inspect.isfunction))
    function: Callable[[Message], Any] | None = getattr(module, attribute, None)
    if not callable(function):
        raise ValueError(f"{name} has no function {attribute}. {suggest(attribute, functions)}")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ValueError(f"{reference} must take one argument: the message.") from None
    return function
