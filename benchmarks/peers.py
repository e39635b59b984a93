"""The contenders. Each runs until it is killed, and finds its topics in $BENCH_*."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jvm_build import CACHE, java_command
from metroline.local.process import free_port

HERE = Path(__file__).resolve().parent
RESTATE_VERSION = "1.8.1"


@dataclass(frozen=True)
class Peer:
    name: str
    program: str  # a configuration in flows/, a script in python/ or a class in jvm/
    pace: int = 0  # records to preload per second of the run; 0: the workload's default
    warmup: float = 20  # seconds ignored after the first record; the JIT needs long on 2 cores
    exactly_once: bool = False
    processes: int = 0  # for `worker --processes`; 0: without it
    relays: bool = False  # it commits once a record is on a topic of its own, not once it is out
    server: Callable[[], str] | None = None  # installs a program, which its script is then given
    calls_home: bool = False  # so its race gets no network

    def command(self, values: dict[str, str]) -> list[str]:
        """Builds or installs what is needed first, so that this is not timed as start-up."""
        state = values["STATE_DIR"]
        if self.program.endswith(".yaml"):
            processes = ["--processes", str(self.processes)] if self.processes else []
            return [*worker(self.program, state), *processes]
        if self.program.endswith(".py"):
            uv, script = (
                str(Path(sys.executable).with_name("uv")),
                str(HERE / "python" / self.program),
            )
            subprocess.run([uv, "sync", "-q", "--compile-bytecode", "--script", script], check=True)
            return [uv, "run", "-q", "--script", script, *([self.server()] if self.server else [])]
        return java_command(self.program, f"-Djava.io.tmpdir={state}")


def worker(config: str, data_dir: str) -> list[str]:
    command = [sys.executable, "-m", "metroline", "worker", "-c", str(HERE / "flows" / config)]
    return [*command, "--data-dir", data_dir, "--web-port", str(free_port())]


def restate_server() -> str:
    folder, pattern = CACHE / f"restate-{RESTATE_VERSION}", "node_modules/*/*/bin/restate-server"
    if not any(folder.glob(pattern)):
        install = ["npm", "install", "--ignore-scripts", "--no-audit", "--prefix", str(folder)]
        package = f"@restatedev/restate-server@{RESTATE_VERSION}"
        subprocess.run([*install, package], stdout=sys.stderr, check=True)
    return str(next(folder.glob(pattern)))


PEERS = {
    "correlate": [
        Peer("metroline", "correlate.yaml", 6_000, warmup=10),
        Peer("metroline-2", "correlate.yaml", 9_000, warmup=10, processes=2),
        Peer("metroline-http", "correlate-http.yaml", 18_000, warmup=10),
        Peer("metroline-2-http", "correlate-http.yaml", 28_000, warmup=10, processes=2),
        Peer("spring", "SpringCorrelate", 1_500, warmup=60),
        Peer("parallel-consumer", "ParallelCorrelate", 28_000, warmup=60),
        Peer("faust", "faust_peer.py", 1_500),
        Peer("faststream", "faststream_peer.py", 1_500),
    ],
    "forward": [
        Peer("metroline", "forward.yaml", 160_000, warmup=10),
        Peer("spring", "SpringForward", 500_000),
        Peer("faust", "faust_peer.py", 20_000),
        Peer("quix", "quix_peer.py", 80_000),
    ],
    "reshape": [
        Peer("metroline", "reshape.yaml", 70_000, warmup=10),
        Peer("quix", "quix_peer.py", warmup=10),
    ],
    "avro": [
        Peer("metroline", "avro.yaml", warmup=10),
        Peer("quix", "quix_peer.py", warmup=10),
    ],
    "strict": [
        Peer("metroline", "strict.yaml", warmup=40),
        Peer("spring", "SpringStrict", warmup=40),
        Peer("confluent-kafka", "confluent_peer.py", warmup=10),
    ],
    "park": [
        Peer("metroline", "park.yaml", 20_000, warmup=10, exactly_once=True, relays=True),
        Peer("streams", "StreamsPark", 110_000, warmup=40, exactly_once=True),
        Peer("quix", "quix_peer.py", 25_000, exactly_once=True),
        Peer("faust", "faust_peer.py", 10_000),
    ],
    # The slowest goes first, since each works off all that has been preloaded by then.
    "runs": [
        Peer("dbos", "dbos_peer.py", 200, warmup=10),
        Peer("restate", "restate_peer.py", 900, warmup=10, server=restate_server, calls_home=True),
        Peer("metroline", "runs.yaml", 2_500, warmup=20),
    ],
}
