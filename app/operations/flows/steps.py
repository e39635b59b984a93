"""What each step of a flow has done."""

import msgspec
from aiohttp import web

from metroline.operations.paging import Asked
from metroline.runtime import Agents
from metroline.tables.browse import Shown
from metroline.operations.flows.lookup import flow_in
from metroline.web.peers import Peers
from metroline.web.routes import Route


class StepFigures(Shown):
    """`runs` include the `failures`, and took `seconds` in all. A split has `steps` of its own."""

    label: str
    kind: str
    when: str | None
    runs: int
    skipped: int
    failures: int
    seconds: float
    steps: list["StepFigures"]


Both = tuple[list[StepFigures], list[StepFigures]]


class Steps(Shown):
    """Added up over the running workers, each since its start."""

    complete: bool
    reason: str | None
    steps: list[StepFigures]
    on_failure: list[StepFigures]


class StepsApi:
    def __init__(self, agents: Agents, peers: Peers) -> None:
        self._agents = agents
        self._peers = peers
        peers.offer(self.steps_here)
        self.routes = [Route("GET", "/api/flows/{name}/steps", self.list_steps)]

    async def list_steps(self, request: web.Request, _: Asked) -> Steps:
        """A flow's steps, with how often each has run and failed, and for how long."""
        name = flow_in(request, self._agents).flow.name
        answers, left_out = await self._peers.ask_all(request, self.steps_here, name)
        own = await self.steps_here(request, name)
        for url, other in answers.items():
            if list(map(_shape, other)) != list(map(_shape, own)):
                left_out.append(url)
            elif url != self._agents.url:
                _add([*own[0], *own[1]], [*other[0], *other[1]])
        reason = f"Left out, for giving no answer or having other steps: {', '.join(left_out)}."
        return Steps(not left_out, reason if left_out else None, *own)

    async def steps_here(self, _: web.Request, name: str) -> Both:
        if not (agent := self._agents.flows.get(name)):
            return [], []
        both: Both = msgspec.convert((agent.flow.figures(), agent.flow.figures(True)), Both)
        return both


def _shape(steps: list[StepFigures]) -> list[object]:
    return [(step.label, step.kind, _shape(step.steps)) for step in steps]


def _add(own: list[StepFigures], others: list[StepFigures]) -> None:
    for step, other in zip(own, others, strict=True):
        step.runs += other.runs
        step.skipped += other.skipped
        step.failures += other.failures
        step.seconds += other.seconds
        _add(step.steps, other.steps)
