"""Runs the `metroline` command in a process of its own, forked from one that has done the imports.

They take longer than most scenarios do. The tests of starting and stopping, the demo, the tutorial
`make timed` and `make faults` run the installed command instead.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

from metroline.local.process import Child

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["metroline.cli", "metroline.worker", "metroline.testing.runner"])
#: Values for the processes that are forked next, by dotted name. See the fixture `shorten`.
CONSTANTS = {}


class Process:
    """As much of a Popen as Child uses."""

    def __init__(self, arguments, files, environment, folder=None):
        self._process = process = _FORKS.Process(
            target=_run, args=(arguments, files, dict(environment), folder or Path.cwd(), CONSTANTS)
        )
        process.start()
        self.pid, self.terminate, self.kill = process.pid, process.terminate, process.kill

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("metroline", timeout)
        return self.poll()


class ForkedChild(Child):
    def __init__(self, name, arguments, log, environment):
        self.name, self.log = name, log
        log.touch()
        self.process = Process(arguments, (os.devnull, log, log), os.environ | environment)

    def kill(self):
        self.process.kill()
        self.process.wait()


def run(arguments, cwd=None, env=None, input="", check=False):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("in", "out", "err")]
        files[0].write_text(input)
        process = Process(arguments, files, env or os.environ, cwd)
        try:
            status = process.wait(300)
        finally:
            process.kill()
        ended = subprocess.CompletedProcess(arguments, status, *(f.read_text() for f in files[1:]))
    if check:
        ended.check_returncode()
    return ended


def _run(arguments, files, environment, folder, constants):
    from metroline.cli import main

    for name, value in constants.items():
        patch(name, value).start()
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, file in enumerate(files):
        os.dup2(os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    main(arguments, "metroline")


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os.kill(os.getpid(), signal.SIGKILL)
