"""What the parent and one of its processes tell each other."""

from pathlib import Path

import msgspec


class Orders(msgspec.Struct, frozen=True):
    #: From 1.
    number: int
    count: int
    config_file: str
    web_port: int
    data_dir: str
    #: The descriptors of the web port, which all processes accept from.
    listeners: list[int]
    #: Where each process has a socket for the others.
    meeting_place: str
    #: The descriptor on which it sends its Report. The other end closes when the parent ends.
    line: int = -1
    is_restart: bool = False

    @property
    def own_data_dir(self) -> Path:
        """The first process has the folder of a worker without `--processes`."""
        return Path(self.data_dir, f"process-{self.number}" if self.number > 1 else "")


class Report(msgspec.Struct, frozen=True):
    """Sent once the flows are built, or have turned out to be wrong."""

    mistake: str | None = None
