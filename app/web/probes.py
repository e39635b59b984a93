"""`/healthz` and `/readyz`."""

from aiohttp import web

from metroline.health import Health


def add_probes(application: web.Application, health: Health) -> None:
    async def alive(_: web.Request) -> web.Response:
        return web.json_response({"alive": True})

    async def ready(_: web.Request) -> web.Response:
        reasons = health.reasons
        body = {"ready": not reasons, "reasons": reasons}
        return web.json_response(body, status=503 if reasons else 200)

    application.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
