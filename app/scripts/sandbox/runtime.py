"""What all instances in a process share. Nothing is compiled or started until first use."""

import contextlib
import functools
import importlib.metadata
import importlib.resources
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import wasmtime

from metroline.config.flows import MAX_SCRIPT_MEMORY

TICK_SECONDS = 0.005


class Ticker:
    """While any `with ticker:` block is open, makes running scripts yield once per tick."""

    # The thread lingers for a second, so that steady traffic does not keep restarting it.
    _LINGER_TICKS = round(1 / TICK_SECONDS)

    def __init__(self, engine: wasmtime.Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._users = 0
        self._idle_ticks = 0

    def __enter__(self) -> None:
        with self._lock:
            # A thread is set but not alive in the child of a fork.
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="js-ticker", daemon=True)
                self._thread.start()
            self._users += 1
            self._idle_ticks = 0

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1

    def _run(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            self._engine.increment_epoch()
            with self._lock:
                self._idle_ticks = 0 if self._users else self._idle_ticks + 1
                if self._idle_ticks > self._LINGER_TICKS:
                    self._thread = None
                    return


class Runtime:
    def __init__(self) -> None:
        self.engine = wasmtime.Engine(_engine_config())
        # Only this one file of quickjs-rs is used; its Python code is never imported.
        package = importlib.metadata.distribution("quickjs-rs")
        quickjs = package.locate_file("quickjs_rs/_guest.wasm")
        self.quickjs = wasmtime.Module.from_file(self.engine, str(quickjs))
        self.quickjs_imports = wasmtime.Module(self.engine, _read("quickjs_imports.wat"))
        self.bridge = wasmtime.Module(self.engine, _read("bridge.wat"))
        self.bootstrap = _read("bootstrap.js")
        self.ticker = Ticker(self.engine)
        #: Where scripts that keep computing run, so that they do not hold up the event loop.
        self.background = ThreadPoolExecutor(2, thread_name_prefix="js-background")


@functools.cache
def shared_runtime() -> Runtime:
    return Runtime()


def _engine_config() -> wasmtime.Config:
    config = wasmtime.Config()
    config.epoch_interruption = True
    # Python holds views of the memories, which must stay valid when a memory grows.
    config.memory_may_move = False
    # At 4 GiB wasmtime could omit bounds checks, which cost heavy scripts about 15%, but every
    # instance would then reserve 8 GiB of address space.
    config.memory_reservation = MAX_SCRIPT_MEMORY
    config.memory_guard_size = 64 << 10
    # Half of a fiber's 2 MB stack; the rest is for wasmtime and the callbacks into Python.
    config.max_wasm_stack = 1 << 20
    # The cache of compiled code only shortens start-up, so a read-only home is no error.
    with contextlib.suppress(wasmtime.WasmtimeError):
        config.cache = True
    return config


def _read(name: str) -> str:
    return importlib.resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
