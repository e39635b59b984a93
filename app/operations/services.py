"""How the services are doing."""

from datetime import datetime

from aiohttp import web

from metroline.connectors.connector import State
from metroline.operations.paging import Paged
from metroline.runtime import Agents
from metroline.tables.browse import Shown, as_time
from metroline.web.peers import Peers
from metroline.web.routes import Route

_WORST_FIRST = ("down", "limited", "failing", "unknown", "up")


class ServiceState(Shown):
    """The worst that any worker sees. With no `last-answer`, no call has been answered yet.

    `failing` means that its last calls have failed, too few for an outage. `unknown` means that it
    was down, and no flow has a message to try it with. `kind` is `service` or `database`.
    """

    name: str
    state: State
    since: datetime
    reason: str | None
    url: str
    flows: list[str]
    kind: str = "service"
    last_answer: datetime | None = None


class Services(Shown):
    complete: bool
    unreachable: list[str]
    items: list[ServiceState]
    next: str | None


class ServicesApi:
    def __init__(self, agents: Agents, peers: Peers) -> None:
        self._agents = agents
        self._peers = peers
        peers.offer(self.services_here)
        self.routes = [Route("GET", "/api/services", self.list_services)]

    async def list_services(self, request: web.Request, query: Paged) -> Services:
        """Each service's state, since when, and why."""
        answers, silent = await self._peers.ask_all(request, self.services_here, None)
        every = [one for states in answers.values() for one in states]
        worst: dict[str, ServiceState] = {}
        for one in sorted(every, key=lambda s: (s.name, _WORST_FIRST.index(s.state), s.since)):
            shown = worst.setdefault(one.name, one)
            answers_at = filter(None, (shown.last_answer, one.last_answer))
            shown.last_answer = max(answers_at, default=None)
        return Services(not silent, silent, *query.slice(list(worst.values())))

    async def services_here(self, _: web.Request, asked: None) -> list[ServiceState]:
        flows = [agent.flow for agent in self._agents.flows.values()]
        return [
            ServiceState(
                name,
                service.state,
                as_time(int(service.since * 1000)),
                service.cause,
                service.address,
                [flow.name for flow in flows if service in flow.services],
                service.kind,
                as_time(int(service.answered_at * 1000)) if service.answered_at else None,
            )
            for name, service in self._agents.services.items()
        ]
