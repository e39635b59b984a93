"""One launch of a contender, watched from outside. Linux only."""

import contextlib
import math
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from cluster import Offsets
from workloads import Workload

PATIENCE = 90.0  # seconds without any output after which a peer has failed
USABLE_SHARE = 0.85  # of the backlog; past it some partitions may run empty


class PeerFailed(Exception):
    pass


class BacklogTooSmall(Exception):
    pass


@dataclass(frozen=True)
class Sample:
    time: float
    mark: Offsets
    cpu: float  # seconds used by the peer
    jit: float  # the part of that used by a JVM's compiler threads
    busy: float  # seconds used by the whole machine


class Run:
    """One launch of a peer, in a process group of its own."""

    def __init__(self, workload: Workload, command: list[str], values: dict[str, str], log: Path):
        self.workload = workload
        env = os.environ | {f"BENCH_{name}": value for name, value in values.items()}
        self.launched = time.monotonic()
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def processes(self) -> Iterator[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return (p for p in [root, *root.children(recursive=True)] if p.name() != "uv")

    def peak_rss_mb(self) -> int:
        lines = (
            line.split()
            for process in self.processes()
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        )
        return sum(int(words[1]) for words in lines if words[:1] == ["VmHWM:"]) // 1024

    def jit_seconds(self) -> float:
        total = 0.0
        for process in self.processes():
            for thread in process.threads():
                with contextlib.suppress(OSError):  # the thread has ended
                    name = Path(f"/proc/{process.pid}/task/{thread.id}/comm").read_text()
                    if "CompilerThre" in name:
                        total += thread.user_time + thread.system_time
        return total

    def mark(self, share: float = USABLE_SHARE) -> Offsets:
        if self.process.poll() is not None:
            raise PeerFailed(f"exited with status {self.process.returncode}")
        mark = self.workload.mark()
        if sum(mark) > self.workload.size * share:
            raise BacklogTooSmall
        return mark

    def wait_until(self, moment: float) -> None:
        while (left := moment - time.monotonic()) > 0:
            time.sleep(min(left, 0.5))
            self.mark()

    def await_progress(self, since: int, share: float = USABLE_SHARE) -> float:
        deadline = time.monotonic() + PATIENCE
        while sum(self.mark(share)) <= since:
            if time.monotonic() > deadline:
                raise PeerFailed(f"no output for {PATIENCE:.0f} s")
            time.sleep(0.025)
        return time.monotonic()

    def await_the_end(self) -> float:
        while (done := sum(self.mark(math.inf))) < self.workload.size:
            time.sleep(0.1)
            self.await_progress(done, math.inf)
        return time.monotonic()

    def sample(self) -> Sample:
        """Taken just after output appeared, so that a window holds whole transactions."""
        self.await_progress(sum(self.mark()))
        time.sleep(0.05)  # a commit reaches the partitions one by one
        mark = self.mark()
        now = time.monotonic()
        cpu = sum(sum(process.cpu_times()[:4]) for process in self.processes())
        machine = psutil.cpu_times()
        busy = machine.user + machine.nice + machine.system + machine.irq + machine.softirq
        return Sample(now, mark, cpu, self.jit_seconds(), busy)

    def kill(self) -> None:
        """A crash, on purpose: a peer that commits ahead of its work gets no time to catch up."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        time.sleep(0.5)  # for the requests already sent
