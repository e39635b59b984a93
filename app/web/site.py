"""All that one worker serves."""

from collections.abc import Iterator
from functools import cached_property
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath
from typing import Any

from aiohttp import web

from metroline.cluster.peers import MEDIA_TYPE, PATH, WORKER_HEADER, Peers, QuestionRefused
from metroline.connectors.resources import Resources
from metroline.operations.catalog import Operations
from metroline.runtime import Agents
from metroline.sources.reply_relay import ReplyRelay
from metroline.web import api, openapi
from metroline.web.access import VISITOR
from metroline.web.actions import Actions
from metroline.web.metrics import Metrics
from metroline.web.problems import HttpProblem, as_problems
from metroline.web.routes import read_body
from metroline.web.sign_on.authenticator import Authenticator

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}


def _files_in(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, Traversable]]:
    for one in folder.iterdir():
        if one.is_dir():
            yield from _files_in(one, f"{prefix}{one.name}/")
        else:
            yield prefix + one.name, one


class Site:
    def __init__(self, agents: Agents, application: web.Application, resources: Resources) -> None:
        self._health = agents.health
        self._flows = agents.flows.keys()
        self._console = dict(_files_in(files(__package__).joinpath("console")))
        config = agents.config
        self._peers = peers = Peers(config.id, config.web, agents.rank.address, agents.addresses)
        operations = Operations(agents, peers, resources.registries)
        resources.replies.deliver = ReplyRelay(agents.sources.by_name, peers).deliver
        self.operations = operations
        self._routes = api.routes(operations)
        self._actions = Actions(peers)
        others = set(application.router.routes())
        application.middlewares.append(as_problems)
        self.authenticator = Authenticator(agents, peers, application)
        application.middlewares.append(self._actions.follow)
        application.add_routes(
            [
                web.get("/healthz", self._alive),
                web.get("/readyz", self._ready),
                web.get("/metrics", Metrics(operations).serve),
                web.get("/api/openapi.json", self._spec),
                *(route.definition() for route in self._routes),
                web.get("/api/actions/{id}", self._actions.serve),
                web.post(PATH, self._answer),
                web.get("/", self._file),
                web.get("/console/{name:.+}", self._file),
            ]
        )
        self.authenticator.access.own_routes = set(application.router.routes()) - others

    async def close(self) -> None:
        await self._actions.close()
        await self._peers.close()

    async def _answer(self, request: web.Request) -> web.Response:
        worker, question = request.headers.get(WORKER_HEADER), await read_body(request, MEDIA_TYPE)
        try:
            return web.Response(body=await self._peers.serve(worker, question))
        except QuestionRefused as refusal:
            raise HttpProblem(refusal.status, str(refusal)) from None

    async def _alive(self, _: web.Request) -> web.Response:
        return web.json_response({"alive": True})

    async def _ready(self, request: web.Request) -> web.Response:
        reasons, warnings = self._health.reasons, self._health.warnings
        others_run = self._flows - self._health.waiting_flows
        if request.query.get("allow") == "waiting-flows" and others_run:
            every, reasons = reasons, self._health.reasons_but_waiting_flows
            warnings += [reason for reason in every if reason not in reasons]
        body: dict[str, Any] = {"ready": not reasons}
        if VISITOR in request and not request[VISITOR].rights.scopes["monitor"].is_limited:
            body |= {"reasons": reasons, "warnings": warnings}
        return web.json_response(body, status=503 if reasons else 200)

    @cached_property
    def _description(self) -> dict[str, Any]:
        return openapi.describe(self._routes)

    async def _spec(self, _: web.Request) -> web.Response:
        return web.json_response(self._description)

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in self._console:
            raise web.HTTPNotFound
        kind = _MEDIA_TYPES[PurePath(name).suffix]
        return web.Response(
            body=self._console[name].read_bytes(), content_type=kind, charset="utf-8"
        )
