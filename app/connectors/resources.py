"""The list of kinds. To add one, write a package like its neighbours and name it in Resources."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, get_type_hints

from metroline.config.model import Config
from metroline.connectors.connector import Connector
from metroline.connectors.engine.kind import Engines
from metroline.connectors.kafka.kind import Clusters
from metroline.connectors.kind import Kind
from metroline.connectors.registry.kind import Registries
from metroline.connectors.servers.kind import Servers
from metroline.connectors.service.kind import ServiceKind
from metroline.connectors.service.stub import CaseHttp
from metroline.connectors.sql.kind import Databases
from metroline.connectors.stubs import Stubbing
from metroline.connectors.webhook_replies import WebhookReplies
from metroline.http import Caller


@dataclass(frozen=True)
class Resources:
    """All that flows can reach. The name of a kind here is also its key under a case's `stubs`."""

    clusters: Clusters
    bpms: Engines
    services: ServiceKind
    registries: Registries
    databases: Databases
    servers: Servers
    replies: WebhookReplies
    #: For calls to a `url` that is no declared service.
    http: Caller
    #: In milliseconds since 1970, if it is not the real time.
    clock: Callable[[], int] | None = None

    @classmethod
    def open(cls, config: Config, http: Caller) -> Self:
        return cls(**{name: kind(config, http) for name, kind in KINDS.items()}, http=http)

    @classmethod
    def stub(cls, config: Config, case: Stubbing) -> Self:
        http = CaseHttp(case, case.answers("http"))
        kinds = {name: kind(config, http, case) for name, kind in KINDS.items()}
        resources = cls(**kinds, http=http, clock=case.now)
        resources.ignore_rates()
        return resources

    @property
    def kinds(self) -> list[Kind[Any]]:
        return [getattr(self, name) for name in KINDS]

    @property
    def connectors(self) -> dict[str, Connector]:
        return {one.name: one for kind in self.kinds for one in kind.connectors()}

    def ignore_rates(self) -> None:
        """Only workers are granted shares of a rate, so a command would wait for ever."""
        for connector in self.connectors.values():
            connector.rate_limiter = None

    async def close(self) -> None:
        await asyncio.gather(*(kind.close() for kind in self.kinds))


KINDS: dict[str, Any] = {
    name: kind for name, kind in get_type_hints(Resources).items() if hasattr(kind, "stubs_field")
}
