"""How other commands find a `metroline dev` that is running on the same project."""

import fcntl
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from metroline.config.project import WITHOUT_LOGINS, Overrides, Project
from metroline.core.errors import UsageError


class Dev(NamedTuple):
    kafka: str
    engine: str | None
    url: str
    has_servers: bool = True

    @property
    def overrides(self) -> Overrides:
        return {
            **{
                path: new
                for path, new in WITHOUT_LOGINS.items()
                if path[0] in ("brokers", "web", "alerts")
                or (path[0] == "servers" and not self.has_servers)
            },
            ("brokers", "*", "servers"): self.kafka,
            ("brokers", "*", "create-topics"): True,
            ("brokers", "*", "session-timeout"): "6s",
            ("tables", "replicas"): None,
            ("log", "sensitive"): True,
            ("reload-scripts",): True,
            **({p: None for p in WITHOUT_LOGINS if p[0] == "bpms"} if self.engine else {}),
            **({("bpms", "url"): self.engine} if self.engine else {}),
        }


def dev_folder(config_file: Path | None) -> Path:
    return Project.read(config_file, WITHOUT_LOGINS)[0].config.data_dir / "dev"


@contextmanager
def announce(folder: Path, dev: Dev) -> Iterator[None]:
    """The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "running.json").open("a") as file:
        if not _lock(file, fcntl.LOCK_EX):
            raise UsageError("`metroline dev` is already running on this project.")
        file.truncate(0)
        print(json.dumps(dev), file=file, flush=True)
        yield


def running_dev(config_file: Path | None) -> Dev | None:
    path = dev_folder(config_file) / "running.json"
    if not path.exists():
        return None
    with path.open() as file:
        return None if _lock(file, fcntl.LOCK_SH) else Dev(*json.load(file))


def overrides_for(config_file: Path | None) -> Overrides:
    """While `dev` runs, a command is meant for it, and not for the configured cluster."""
    if dev := running_dev(config_file):
        if sys.stderr.isatty():
            print(f"Using the Kafka of `metroline dev`, at {dev.kafka}.", file=sys.stderr)
        return dev.overrides
    return {}


def _lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
