"""What the demo's scenes play on: real Kafka, the real engine, and a worker process."""

import asyncio
import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import requests
from rich.console import Console

from metroline.config.brokers import Broker
from metroline.core.errors import CommandFailed
from metroline.kafka.admin.admin import Admin
from metroline.kafka.producer import Producer
from metroline.kafka.reader import read_topic
from metroline.kafka.records import Outgoing, Record, TopicPartition
from metroline.local.demo.ledger import Ledger
from metroline.local.engine import LocalEngine
from metroline.local.kafka import LocalKafka
from metroline.local.new_project import EXAMPLE
from metroline.local.process import Child, free_port, is_listening

PATIENCE_SECONDS = 60

T = TypeVar("T")


class DemoStage:
    def __init__(self, folder: Path, cleanup: ExitStack, web_port: int | None) -> None:
        self.console = Console(highlight=False, markup=False, soft_wrap=True)
        self.data_dir = folder / "worker"
        self._folder = folder
        self._port = web_port or (free_port() if is_listening(6066) else 6066)
        self.url = f"http://127.0.0.1:{self._port}"
        self._cleanup = cleanup
        self._http = cleanup.enter_context(requests.Session())
        self._http.trust_env = False
        self.kafka, self.engine = LocalKafka(folder / "kafka"), LocalEngine(folder / "engine")
        self.ledger = cleanup.enter_context(Ledger())
        self.environment = {
            "KAFKA": self.kafka.address,
            "ENGINE": self.engine.url,
            "LEDGER": self.ledger.url,
        }

    def open(self) -> None:
        self.console.print("Starting Apache Kafka and a process engine")
        self._cleanup.callback(self.engine.start().kill)
        self._cleanup.callback(self.kafka.start().kill)
        self.kafka.wait()
        self.engine.wait()
        self.engine.deploy(EXAMPLE / "processes" / "mortgage.bpmn")
        broker = Broker.model_validate({"servers": self.kafka.address})
        self._run = run = self._cleanup.enter_context(asyncio.Runner()).run
        self._admin, self._producer = run(Admin.connect(broker)), Producer("main", broker)
        self._cleanup.callback(lambda: run(self._admin.close()))
        self._cleanup.callback(lambda: run(self._producer.close()))
        self.console.print("Starting a worker on the example project")
        self.start_worker()

    def start_worker(self) -> None:
        command = [
            sys.executable,
            "-m",
            "metroline",
            "worker",
            "-c",
            str(EXAMPLE / "metroline.yaml"),
        ]
        command += ["--web-port", str(self._port), "--data-dir", str(self.data_dir)]
        self.worker = Child("The worker", command, self._folder / "worker.log", self.environment)
        self._cleanup.callback(self.worker.kill)
        self.worker.wait_until(lambda: is_listening(self._port) and self.ask("GET", "/readyz").ok)

    def ask(self, method: str, path: str, **options: Any) -> requests.Response:
        return self._http.request(method, self.url + path, timeout=PATIENCE_SECONDS, **options)

    # Narration.

    def scene(self, title: str) -> None:
        self.console.print(f"\n{title}", style="bold")

    def say(self, text: str) -> None:
        self.console.print(f"    {text}")

    def check(self, claim: str, look: Callable[[], T | None]) -> T:
        """Nothing is told as an outcome before it has been seen."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (seen := look()):
            if time.monotonic() > deadline:
                lines = self.worker.log.read_text(errors="replace").splitlines()[-20:]
                raise CommandFailed("\n".join([f"This did not happen: {claim}", *lines]))
            time.sleep(0.1)
        self.console.print(f"  ✓ {claim}", style="green")
        return seen

    # Kafka.

    def send(self, topic: str, value: object, key: str | None = None) -> None:
        text = value if isinstance(value, str) else json.dumps(value)
        self.say(f"{topic} <- {text}")

        async def send() -> None:
            await self._producer.send(topic, Outgoing(key.encode() if key else None, text.encode()))

        self._run(send())

    def records(self, topic: str) -> list[Record]:
        async def read() -> list[Record]:
            return [record async for _, record in read_topic(self._admin, topic)]

        return self._run(read())

    def committed(self, group: str, topic: str) -> int | None:
        tp = TopicPartition(topic, 0)
        return self._run(self._admin.committed(group, [tp])).get(tp)

    def rewind(self, group: str, topic: str, offset: int) -> None:
        self._run(self._admin.rewind(group, TopicPartition(topic, 0), offset))
