"""One QuickJS instance, which handles one request at a time."""

import asyncio
import concurrent.futures
import json
import random
import struct
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec
import wasmtime

from metroline.core.errors import Failure
from metroline.scripts.sandbox.errors import (
    CpuLimitExceeded,
    MemoryLimitExceeded,
    SandboxCrashed,
    SandboxError,
    ScriptError,
    ScriptSource,
    StackLimitExceeded,
    TooManyHostCalls,
    WithProperties,
)
from metroline.scripts.sandbox.fiber import PAGE_BYTES, FiberStore, Memory
from metroline.scripts.sandbox.runtime import shared_runtime
from metroline.scripts.sandbox.snapshot import Snapshot

#: None, bool, int, float, str, or a list or dict of those.
Json: TypeAlias = Any
#: Answers the prelude's `host(request)`. A Failure becomes an Error that scripts can catch.
Host: TypeAlias = Callable[[Json], Awaitable[Json]]

# Even a short script can meet one tick by chance; a second in a row means that it is computing.
_TICKS_ON_EVENT_LOOP = 2
# Each lasts a tick at most. For a short script, asking for the thread's time costs an eighth.
_UNTIMED_SLICES = 2
_MAX_ERROR_CHARACTERS = 4000

# The output is ASCII, which is what keeps lone surrogates intact.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
_decode = json.JSONDecoder().raw_decode
_DONE = b'{"ok":true,"value":null}'


@dataclass(frozen=True)
class SandboxLimits:
    """What one call may use. For a wall-clock limit, wrap the call in `asyncio.timeout`."""

    cpu_seconds: float = 1.0
    memory_bytes: int = 64 << 20
    host_calls: int = 10_000


class Instance:
    """Created from a prelude in order to `load` a script, or from a snapshot to `call` it."""

    def __init__(self, source: ScriptSource, limits: SandboxLimits, origin: Snapshot | str) -> None:
        self._source = source
        #: What a limit is blamed on. While a library is being loaded, that is the library.
        self._filename = source.filename
        self._limits = limits
        self._runtime = runtime = shared_runtime()
        #: False from the start of a call until the heap has been reset after it.
        self.reusable = True

        self._store = store = FiberStore(runtime.engine)
        store.set_limits(memory_size=limits.memory_bytes)
        store.set_wasi(wasmtime.WasiConfig())  # A clock, but no files, environment or output.
        with wasmtime.Linker(runtime.engine) as linker:
            linker.define_wasi()
            linker.define_instance(store, "env", linker.instantiate(store, runtime.quickjs_imports))
            quickjs = linker.instantiate(store, runtime.quickjs)
            linker.define_instance(store, "quickjs", quickjs)
            exports: Any = quickjs.exports(store)
            self._heap = Memory(store, exports["memory"])
            if isinstance(origin, Snapshot):
                self._snapshot = origin
                self._heap.ensure(origin.size)
                origin.restore(self._heap.view)
            else:
                dispatch = _bootstrap(store, exports, runtime.bootstrap, prelude=origin)
                self._snapshot = Snapshot(dispatch)
            constant = wasmtime.GlobalType(wasmtime.ValType.i32(), mutable=False)
            handle = wasmtime.Global(store, constant, self._snapshot.dispatch)
            linker.define(store, "python", "dispatch", handle)
            exports = store.instantiate(linker, runtime.bridge).exports(store)
            self._mailbox = Memory(store, exports["mailbox"])

    def load(self, entry_point: str, host: Callable[[Json], Json]) -> Snapshot:
        """Run the top level, blocking the thread. Return the heap that it leaves."""
        source = self._source
        texts = ["\n" * source.lines_before(n) + of.text for n, of in enumerate(source.libraries)]
        texts.append(source.text)

        def answer(request: Json) -> Json:
            # A text that came with the request, or left with the outcome, would stay in the heap.
            if request == ["source"] and texts:
                self._filename = (*source.libraries, source)[-len(texts)].filename
                return texts.pop(0)
            return host(request)

        with self._runtime.ticker:
            self._start({"libraries": len(source.libraries), "entryPoint": entry_point})
            while not self._resume():
                if self._store.host_argument is not None:
                    self._count_host_call()
                    try:
                        self._answer(answer(self._read(self._store.host_argument)))
                    except Failure as failure:
                        self._answer_with_error(failure)
        self._finish()
        self._heap.ensure(self._heap.size())
        return Snapshot.of(self._heap.view, self._snapshot.dispatch)

    async def call(self, message: Json, host: Host) -> Json:
        """Run the entry point. Afterwards, close the instance unless it is `reusable`."""
        self.reusable = False
        with self._runtime.ticker:
            self._start(message)
            ticks = 0
            while not (
                self._resume() if ticks < _TICKS_ON_EVENT_LOOP else await self._resume_in_thread()
            ):
                if self._store.host_argument is None:
                    ticks += 1
                    await asyncio.sleep(0)
                else:
                    ticks = 0
                    await self._call_host(host, self._store.host_argument)
        return self._finish(reset=True)

    def close(self) -> None:
        self.reusable = False
        # Released views raise an exception when used; others would point at unmapped memory.
        self._heap.view.release()
        self._mailbox.view.release()
        self._store.close()

    def _start(self, body: Json) -> None:
        self._cpu_seconds = 0.0
        self._host_calls = self._slices = 0
        self._host_errors: dict[str, Failure] = {}
        request = {"seed": random.randbytes(16).hex(), "body": body}
        try:
            data = msgspec.json.encode(request)
        except (UnicodeEncodeError, TypeError):  # Half a surrogate pair, or a binary key's text.
            data = _encode(request).encode()
        self._store.start(self._put(data))

    def _resume(self) -> bool:
        self._slices += 1
        if self._slices <= _UNTIMED_SLICES:
            return self._store.resume()
        # Thread time, so that neither waiting for the host nor a busy machine counts.
        began = time.thread_time()
        ended = self._store.resume()
        self._cpu_seconds += time.thread_time() - began
        if not ended and self._cpu_seconds > self._limits.cpu_seconds:
            limit = self._limits.cpu_seconds
            raise CpuLimitExceeded(f"{self._filename}: used more than {limit:g} s of CPU")
        return ended

    async def _resume_in_thread(self) -> bool:
        job = self._runtime.background.submit(self._resume)
        try:
            return await asyncio.wrap_future(job)
        finally:
            # After a cancellation the store is about to be closed, so the thread must have left
            # it. This blocks for one tick at most.
            if not job.cancel():
                concurrent.futures.wait([job])

    async def _call_host(self, host: Host, request_length: int) -> None:
        self._count_host_call()
        if self._host_calls > 1:  # A host that never suspends must not leave the loop to a script.
            await asyncio.sleep(0)
        request = self._read(request_length)
        try:
            self._answer(await host(request))
        except Failure as failure:
            self._answer_with_error(failure)

    def _count_host_call(self) -> None:
        self._host_calls += 1
        if self._host_calls > self._limits.host_calls:
            limit = self._limits.host_calls
            raise TooManyHostCalls(f"{self._filename}: made more than {limit:,} API calls")

    def _answer(self, value: Json) -> None:
        length = self._put(_DONE) if value is None else self._write({"ok": True, "value": value})
        self._store.answer_host_call(length)

    def _answer_with_error(self, error: Failure) -> None:
        error_id = str(self._host_calls)
        self._host_errors[error_id] = error
        name, message = error.type, error.message[:_MAX_ERROR_CHARACTERS]
        reply = {"ok": False, "id": error_id, "name": name, "message": message}
        if isinstance(error, WithProperties):
            reply["properties"] = error.properties
        self._store.answer_host_call(self._write(reply))

    def _finish(self, reset: bool = False) -> Json:
        try:
            outcome = self._read(self._store.finish())
        except (wasmtime.Trap, wasmtime.WasmtimeError) as trap:
            raise self._explain_trap(trap) from None
        host_errors, self._host_errors = self._host_errors, {}
        # A WebAssembly memory cannot shrink, so an instance whose heap grew is given up.
        if reset and self._heap.size() == len(self._heap.view):
            self._snapshot.restore(self._heap.view)
            self.reusable = True
        if "value" in outcome:
            return outcome["value"]
        error = outcome["error"]
        name, message = error["name"], error["message"][:_MAX_ERROR_CHARACTERS]
        # QuickJS throws null when there is no room left even for the error object.
        if (name, message) == ("InternalError", "out of memory") or (
            message == "null" and self._is_short_of_memory()
        ):
            raise self._out_of_memory()
        cause = host_errors.get(error["hostErrorId"])
        stack = error["stack"][:_MAX_ERROR_CHARACTERS]
        raise ScriptError(name, message, self._source, stack) from cause

    def _explain_trap(self, trap: Exception) -> SandboxError:
        code = trap.trap_code if isinstance(trap, wasmtime.Trap) else None
        if code != wasmtime.TrapCode.STACK_OVERFLOW and self._is_short_of_memory():
            return self._out_of_memory()
        # QuickJS's C stack grows down towards address 0, so its overflow is out of bounds.
        if code in (wasmtime.TrapCode.STACK_OVERFLOW, wasmtime.TrapCode.MEMORY_OUT_OF_BOUNDS):
            return self._too_deep()
        return SandboxCrashed(f"{self._filename}: {trap}")

    def _is_short_of_memory(self) -> bool:
        # wasmtime does not report a refused allocation, and the refused one may have been large.
        return self._heap.size() + self._mailbox.size() > self._limits.memory_bytes // 2

    def _out_of_memory(self) -> MemoryLimitExceeded:
        limit = self._limits.memory_bytes >> 20
        return MemoryLimitExceeded(f"{self._filename}: needed more than {limit} MB")

    def _too_deep(self) -> StackLimitExceeded:
        return StackLimitExceeded(f"{self._filename}: calls or data are nested too deeply")

    def _write(self, value: Json) -> int:
        return self._put(_encode(value).encode())

    def _put(self, data: bytes) -> int:
        if len(data) > self._limits.memory_bytes - PAGE_BYTES:
            raise self._out_of_memory()
        self._mailbox.ensure(len(data))
        self._mailbox.view[: len(data)] = data
        return len(data)

    def _read(self, length: int) -> Json:
        self._mailbox.ensure(length)
        try:
            return _decode(str(self._mailbox.view[:length], "utf-8"))[0]
        except RecursionError:
            raise self._too_deep() from None


def _bootstrap(store: wasmtime.Store, quickjs: Any, bootstrap: str, prelude: str) -> int:
    """Evaluate `bootstrap(callPython, prelude)` and return the handle of the result."""

    def put(data: bytes) -> tuple[int, int]:
        address = quickjs["qjs_alloc"](store, len(data))
        quickjs["memory"].write(store, data, address)
        return address, len(data)

    def call_for_handle(function: str, *arguments: int) -> int:
        result, _ = put(bytes(4))
        if quickjs[function](store, *arguments, result):
            raise ValueError("the prelude is not valid JavaScript")
        return int.from_bytes(quickjs["memory"].read(store, result, result + 4), "little")

    call_python = quickjs["new_function"](store, *put(b"callPython"))
    # eval_code gives these two a file name that tells their stack frames from the script's.
    bootstrap_function = call_for_handle("eval_code", *put(bootstrap.encode()))
    prelude_function = call_for_handle("eval_code", *put(prelude.encode()))
    arguments, _ = put(struct.pack("<2i", call_python, prelude_function))
    this = quickjs["new_undefined"](store)
    return call_for_handle("call_function", bootstrap_function, this, arguments, 2)
