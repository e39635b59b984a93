"""One worker with a configuration of its own, and the means to feed and to watch it."""

import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import requests
from confluent_kafka import Consumer, Producer, TopicPartition

from cluster import Cluster
from metroline.local.process import Child, free_port, is_listening

PARTITIONS = 8
PATIENCE_SECONDS = 600
#: Makes the value the time at which the flow began.
STAMP = {"python": "stamp:now"}
_STAMP_MODULE = """import time
async def now(message): return message.replace(value=repr(time.time()))"""


def wait_for(condition: Callable[[], object], pause: float = 0.1) -> float:
    """Returns how many seconds that took."""
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > PATIENCE_SECONDS:
            raise TimeoutError("the worker makes no progress")
        time.sleep(pause)
    return time.monotonic() - began


def spread(seconds: list[float]) -> dict[str, float]:
    """In milliseconds."""
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    figures = {"least": min(seconds), "median": cuts[49], "p99": cuts[98], "most": max(seconds)}
    return {name: round(1000 * value, 1) for name, value in figures.items()}


class Rig:
    def __init__(
        self, cluster: Cluster, name: str, folder: Path, chosen: Sequence[str] = ()
    ) -> None:
        #: The parts of its probe that were asked for. With none, all run.
        self.chosen = chosen
        self.cluster = cluster
        self.name = name
        self.folder = folder
        self._port = free_port()
        self._child: Child | None = None
        self._producer = Producer(cluster.config | {"linger.ms": 0, "socket.nagle.disable": True})
        self._http = requests.Session()
        self._http.trust_env = False
        (folder / "stamp.py").write_text(_STAMP_MODULE)

    @contextmanager
    def another(self, folder: str) -> Iterator["Rig"]:
        """For a further worker of the same deployment."""
        (self.folder / folder).mkdir()
        rig = Rig(self.cluster, self.name, self.folder / folder)
        try:
            yield rig
        finally:
            rig.stop()

    def topic(self, name: str, *suffixes: str, partitions: int = PARTITIONS) -> str:
        for suffix in ("", *suffixes):
            self.cluster.create(f"{self.name}-{name}{suffix}", partitions)
        return f"{self.name}-{name}"

    def launch(self, broker: dict[str, Any] | None = None, **blocks: Any) -> None:
        broker = {"servers": self.cluster.bootstrap, "create-topics": True, **(broker or {})}
        config = self.folder / "metroline.yaml"
        config.write_text(json.dumps({"id": self.name, "brokers": {"main": broker}, **blocks}))
        command = [sys.executable, "-m", "metroline", "worker", "-c", str(config)]
        command += ["--web-port", str(self._port)]
        self._child = Child("The worker", command, self.folder / "worker.log")
        self.process = psutil.Process(self._child.process.pid)

    @property
    def is_listening(self) -> bool:
        if self._child and self._child.process.poll() is not None:
            raise RuntimeError(f"the worker has ended: see {self.folder}")
        return is_listening(self._port)

    def await_ready(self) -> float:
        return wait_for(lambda: self.is_listening and self.call("/readyz").ok)

    def stop(self, forget: bool = False) -> None:
        if self._child:
            self._child.stop()
        if forget:
            shutil.rmtree(self.folder / "data")

    def call(self, path: str, body: Any = None) -> requests.Response:
        url = f"http://127.0.0.1:{self._port}{path}"
        return self._http.request("POST" if body else "GET", url, json=body, timeout=60)

    def peak_mb(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024

    def send(self, topic: str, records: Iterable[dict[str, Any]]) -> None:
        for count, record in enumerate(records, 1):
            self._producer.produce(topic, **record)
            if count % 20_000 == 0:
                self._producer.flush()
        self._producer.flush()

    def count(self, topic: str) -> int:
        return sum(self.cluster.ends(topic, self.cluster.partitions(topic)))

    def read(self, topic: str) -> list[Any]:
        return list(
            self.cluster.read(topic, [0] * self.cluster.partitions(topic), "read_committed")
        )

    def delays(self, source: str, output: str, keys: Iterable[str], stamped: bool) -> list[float]:
        """One record at a time: seconds until its STAMP, or else until its result is read."""
        settings = {"group.id": "bench-harness", "enable.auto.commit": False}
        reader = Consumer(self.cluster.config | settings | {"socket.nagle.disable": True})
        ends = self.cluster.ends(output, self.cluster.partitions(output))
        reader.assign([TopicPartition(output, *place) for place in enumerate(ends)])
        delays = []
        try:
            reader.poll(1)  # It connects.
            for key in keys:
                time.sleep(0.05)
                sent = time.time()
                self.send(source, [{"key": key, "value": "{}"}])
                if not (result := reader.poll(PATIENCE_SECONDS)):
                    raise TimeoutError(f"{key} had no result")
                delays.append((float(result.value() or 0) if stamped else time.time()) - sent)
        finally:
            reader.close()
        return delays
