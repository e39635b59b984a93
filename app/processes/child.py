"""One of the processes: an ordinary worker, on its parent's port."""

import ctypes
import gc
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from metroline.core.errors import UsageError
from metroline.processes.orders import Orders, Report

_PR_SET_PDEATHSIG = 1


def _end_with_the_parent(line: socket.socket) -> None:
    """At once, because the command's next start needs the port and the folders."""

    def watch() -> None:
        with suppress(ConnectionError):
            line.recv(1)
        os.kill(os.getpid(), signal.SIGKILL)

    if sys.platform == "linux":  # This also ends a process that is frozen, or never yields.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=watch, name="parent", daemon=True).start()


def main(orders: Orders) -> None:
    line, *listeners = (socket.socket(fileno=one) for one in (orders.line, *orders.listeners))
    for one in (line, *listeners):
        one.set_inheritable(False)
    _end_with_the_parent(line)
    gc.set_threshold(50_000)  # Nearly all that a start makes stays.
    from metroline.core import logs
    from metroline.processes.same_files import app_of
    from metroline.web.siblings import Siblings

    def report(what: Report) -> None:
        line.sendall(msgspec.json.encode(what))
        line.shutdown(socket.SHUT_WR)

    logs.process = orders.number
    try:
        app = app_of(orders)
    except UsageError as mistake:
        report(Report(str(mistake)))
        sys.exit(mistake.exit_status)
    report(Report())
    app.shared_port = Siblings(orders.number, orders.count, listeners, Path(orders.meeting_place))
    app.run()


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Orders))
