"""What each step of a flow has done."""

import msgspec

from metroline.agents.flow_agent import FlowAgent
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.operations.flows.lookup import FlowAgents, flow_named
from metroline.operations.paging import (
    Asked,
)
from metroline.tables.browse import Shown


class StepFigures(Shown):
    """`runs` include the `failures`, and took `seconds` in all.

    Each of its own `steps` has a `branch`: steps (of a split), then, else, try, catch or undo.
    """

    label: str
    kind: str
    when: str | None
    runs: int
    skipped: int
    failures: int
    seconds: float
    steps: list["StepFigures"]
    branch: str | None = None


Both = tuple[list[StepFigures], list[StepFigures]]


class Steps(Shown):
    """Added up over the running workers, each since its start."""

    complete: bool
    reason: str | None
    steps: list[StepFigures]
    on_failure: list[StepFigures]


FIGURES = Question[str, Both]("flows.steps")


class FlowSteps:
    def __init__(self, flows: FlowAgents, peers: Peers) -> None:
        self._flows = flows
        self._peers = peers
        peers.answer(FIGURES, self._local_figures)

    async def list_steps(self, asker: Asker, name: str, _: Asked) -> Steps:
        """A flow's steps, with how often each has run and failed, and for how long."""
        own = _figures_of(flow_named(self._flows, name))
        answers, silent = await self._peers.ask_all(asker, FIGURES, name)
        shape = list(map(_shape, own))
        alike = {worker: one for worker, one in answers.items() if list(map(_shape, one)) == shape}
        total, *others = alike.values() or [own]
        for other in others:
            _add([*total[0], *total[1]], [*other[0], *other[1]])
        left_out = sorted({*silent, *answers} - alike.keys())
        reason = f"Left out, for giving no answer or having other steps: {', '.join(left_out)}."
        return Steps(not left_out, reason if left_out else None, *total)

    async def _local_figures(self, _: Asker, name: str) -> Both:
        return _figures_of(self._flows[name]) if name in self._flows else ([], [])


def _figures_of(agent: FlowAgent) -> Both:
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
