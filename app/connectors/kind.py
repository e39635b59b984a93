"""What each kind of system provides to the worker, to `check` and to `metroline test`."""

from collections.abc import Coroutine, Iterable
from typing import Any, ClassVar, TypeVar

from metroline.config.model import Config
from metroline.config.project import Project
from metroline.connectors.connector import Connector
from metroline.connectors.stubs import Stubbing
from metroline.core.findings import Finding
from metroline.core.health import Health
from metroline.http import Caller

T = TypeVar("T")

#: The longest that `check` waits for one answer.
CHECK_SECONDS = 10.0


class Kind(dict[str, T]):
    """All the systems of one kind that a project declares, by name."""

    #: The type and the default of what a case says of them under `stubs`, if it says anything.
    stubs_field: ClassVar[tuple[Any, Any] | None] = None

    def __init__(self, config: Config, http: Caller, case: Stubbing | None = None) -> None:
        self.config, self.http = config, http
        super().__init__(self.open(case))

    def open(self, case: Stubbing | None) -> dict[str, T]:
        """Nothing connects until it is used. In a case, give stubs: `http` is one already."""
        raise NotImplementedError

    def connectors(self) -> Iterable[Connector]:
        """Those that have limits and outages."""
        return [one for one in self.values() if isinstance(one, Connector)]

    async def check(self, project: Project) -> list[Finding]:
        """Try each system, and change nothing there. The flows have been built by then."""
        return []

    def watches(self, health: Health) -> list[Coroutine[Any, Any, None]]:
        """What runs for as long as a worker does."""
        return []

    async def close(self) -> None:
        """Called once all flows have drained."""
