"""A child process that cannot outlive this one."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from metroline.core.errors import CommandFailed

START_SECONDS = 120
STOP_SECONDS = 20
# Standard input is a pipe from this process, which closes however this process ends. A watcher
# then kills the child's process group. `exec` keeps the child's pid the one that we know.
_GUARD = 'exec 3<&0; { read -r _ <&3; kill -s KILL 0; } & exec "$@" </dev/null 3<&-'


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Child:
    def __init__(
        self, name: str, command: Sequence[str], log: Path, environment: Mapping[str, str] = {}
    ) -> None:
        self.name = name
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, name, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **environment},
                start_new_session=True,  # Ctrl-C reaches only us, and we stop them in order.
            )

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            ended = self.process.poll() is not None
            if ready():
                return
            if ended or time.monotonic() > deadline:
                self.kill()
                lines = self.log.read_text(errors="replace").splitlines()[-15:]
                raise CommandFailed(
                    "\n".join([f"{self.name} did not start. Its log ends:", *lines])
                )
            time.sleep(0.05)

    def stop(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.stdin.close()
        self.process.wait()
