"""The services of a project, and the check of each one's connection and login."""

import asyncio
from functools import partial

from yarl import URL

from metroline.config.project import Project
from metroline.connectors.kind import CHECK_SECONDS, Kind
from metroline.connectors.service.service import Service
from metroline.connectors.service.stub import CaseService, HttpStub
from metroline.connectors.stubs import Stubbing, by_name
from metroline.core.errors import Failure
from metroline.core.findings import Finding
from metroline.http import Request


class ServiceKind(Kind[Service]):
    stubs_field = by_name(HttpStub)

    def open(self, case: Stubbing | None) -> dict[str, Service]:
        make = partial(CaseService, case=case) if case else Service
        return {name: make(name, of, self.http) for name, of in self.config.services.items()}

    async def check(self, project: Project) -> list[Finding]:
        return await asyncio.gather(*map(_look_at, self.values()))


async def _look_at(service: Service) -> Finding:
    settings, about = service.settings, f"The service {service.name}"
    seconds = min(settings.timeout.total_seconds(), CHECK_SECONDS)
    try:
        reply = await service.call(Request("HEAD", URL(settings.url), {}, None, seconds))
    except Failure as failure:
        return Finding("problem", f"The service {failure.message}.")
    if reply.status in (401, 502, 503, 504):
        return Finding("problem", f"{about} at {settings.url}: {service.failure_of(reply)}.")
    token = ", and its login gives a token" if settings.oauth2 else ""
    return Finding("ok", f"{about} answers {reply.status} to HEAD {settings.url}{token}.")
