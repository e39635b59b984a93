"""One Apache Kafka broker, on loopback."""

import base64
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from metroline.core.errors import UsageError
from metroline.local.java import QUICK_START, java_command
from metroline.local.process import Child, free_port, is_listening


class LocalKafka:
    """Its data stays in `folder`, for the next start."""

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        settings: Mapping[str, object] = {},
        java_options: Sequence[str] = QUICK_START,
        java: Sequence[str] = (),
    ) -> None:
        """`java` is a command with the jars of another Kafka."""
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._folder = folder.absolute()
        self._java = [*(java or java_command("kafka")), *java_options]
        self._java.append("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        controller = f"127.0.0.1:{free_port()}"
        self.settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "log.dirs": self._folder / "logs",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "group.coordinator.append.linger.ms": 0,  # Or every commit takes 5 ms.
            **settings,
        }

    def start(self) -> Child:
        """Return at once. `wait` returns when the broker listens."""
        if is_listening(self.port):
            raise UsageError(f"The port {self.port} is taken. Choose another with --kafka-port.")
        self._folder.mkdir(parents=True, exist_ok=True)
        file, log = self._folder / "server.properties", self._folder / "kafka.log"
        lines = "".join(f"{key}={value}\n" for key, value in self.settings.items())
        file.write_text("".join(map(_escape, lines)))
        self._prepare(file, log)
        self.child = Child("Kafka", [*self._java, "kafka.Kafka", str(file)], log)
        return self.child

    def _prepare(self, file: Path, log: Path) -> None:
        if not (self._folder / "logs" / "meta.properties").exists():
            tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={self.cluster_id}"]
            formatting = Child("Kafka", [*self._java, *tool, "--config", str(file)], log)
            formatting.wait_until(lambda: formatting.process.poll() == 0)
            formatting.kill()

    def wait(self) -> None:
        self.child.wait_until(lambda: is_listening(self.port))


def _escape(character: str) -> str:
    """Java reads a properties file as Latin-1, with escapes for UTF-16 units."""
    if character.isascii() and character != "\\":
        return character
    return "".join(f"\\u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split())
