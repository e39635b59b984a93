"""The servers of a project, and the check of each one's connection and login."""

import asyncio
from functools import partial

from metroline.config.project import Project
from metroline.config.rules import unknown_server
from metroline.config.servers import Protocol
from metroline.connectors.kind import CHECK_SECONDS, Kind
from metroline.connectors.servers.server import Disk, Server
from metroline.connectors.servers.stub import CaseServer, PlayedServer, ServerStub
from metroline.connectors.stubs import Stubbing, by_name
from metroline.core.errors import Failure
from metroline.core.findings import Finding


class Servers(Kind[Server]):
    stubs_field = by_name(ServerStub)

    def open(self, case: Stubbing | None) -> dict[str, Server]:
        disk = Disk()
        self.disk: Server = CaseServer("disk", disk.settings, case) if case else disk
        make = partial(CaseServer, case=case) if case else Server
        return {name: make(name, of) for name, of in self.config.servers.items()}

    def play(self) -> None:
        """Reach none of them. Call this before any flow is built."""
        self.update({name: PlayedServer(name, one.settings) for name, one in self.items()})

    def prepared(self, project: Project, name: str, protocol: Protocol) -> Server:
        """Raises a ValueError."""
        if text := unknown_server(self.config, name, protocol):
            raise ValueError(text)
        self[name].prepare(project.folder_of(("servers", name)))
        return self[name]

    async def check(self, project: Project) -> list[Finding]:
        return await asyncio.gather(*(_look_at(one, project) for one in self.values()))

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self.values()))


async def _look_at(server: Server, project: Project) -> Finding:
    about = f"The server {server.name} at {server.address}"
    server.seconds = min(server.seconds, CHECK_SECONDS)
    try:
        server.prepare(project.folder_of(("servers", server.name)))
        async with server.session():
            return Finding("ok", f"{about} answers.")
    except ValueError as error:
        return Finding("problem", f"T{str(error)[1:]}")
    except Failure as failure:
        return Finding("problem", f"{about}: {failure.message}.")
