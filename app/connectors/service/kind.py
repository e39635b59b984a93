"""The check of each service's connection and login. It makes no call that changes anything."""

import asyncio

from yarl import URL

from metroline.core.findings import Finding
from metroline.config.model import Config
from metroline.config.services import Remote
from metroline.connectors.service.service import Service
from metroline.core.errors import Failure
from metroline.http import Caller, Http, Request

PATIENCE_SECONDS = 10.0


def alone(name: str, settings: Remote, http: Caller) -> Service:
    """No worker shares its rate with a command."""
    return Service(name, settings.model_copy(update={"rate": None}), http)


async def look_at_services(config: Config) -> list[Finding]:
    http = Http()
    try:
        services = (alone(name, settings, http) for name, settings in config.services.items())
        return list(await asyncio.gather(*map(_look_at, services)))
    finally:
        await http.close()


async def _look_at(service: Service) -> Finding:
    settings, about = service.settings, f"The service {service.name}"
    seconds = min(settings.timeout.total_seconds(), PATIENCE_SECONDS)
    try:
        reply = await service.call(Request("HEAD", URL(settings.url), {}, None, seconds))
    except Failure as failure:
        return Finding("problem", f"The service {failure.message}.")
    if reply.status in (401, 502, 503, 504):
        return Finding("problem", f"{about} at {settings.url}: {service.failure_of(reply)}.")
    token = ", and its login gives a token" if settings.oauth2 else ""
    return Finding("ok", f"{about} answers {reply.status} to HEAD {settings.url}{token}.")
