"""How the services and databases are doing."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.connectors.connector import Connector, State
from metroline.operations.flows.lookup import FlowAgents
from metroline.operations.paging import Paged
from metroline.tables.browse import Shown, as_time

_WORST_FIRST = ("down", "limited", "failing", "unknown", "up")


class ServiceState(Shown):
    """The worst that any worker sees. `up` means that no call has shown otherwise.

    `failing` means that its last calls have failed, but too few for an outage. `unknown` means
    that it was down when it was last called, and that no flow has a message to try it with.
    `last-answer` is null if it has answered no running worker.
    `kind` is `service`, `database` or `cluster`.
    """

    name: str
    state: State
    since: datetime
    reason: str | None
    url: str
    flows: list[str]
    last_answer: datetime | None
    kind: str = "service"


class Services(Shown):
    complete: bool
    unreachable: list[str]
    items: list[ServiceState]
    next: str | None


SERVICES = Question[None, list[ServiceState]]("services.states")


class ServiceStatus:
    def __init__(
        self, connectors: Mapping[str, Connector], flows: FlowAgents, peers: Peers
    ) -> None:
        self.connectors = connectors
        self._flows = flows
        self._peers = peers
        peers.answer(SERVICES, self._local_states)

    async def list_services(self, asker: Asker, query: Paged) -> Services:
        """Each service's state, since when and why, and when it has last answered."""
        answers, silent = await self._peers.ask_all(asker, SERVICES, None)
        every = [one for states in answers.values() for one in states]
        return Services(not silent, sorted(silent), *query.slice(worst_of_each(every)))

    async def _local_states(self, _: Asker, asked: None) -> list[ServiceState]:
        return [
            ServiceState(
                name=name,
                state=one.state,
                since=as_time(int(one.since * 1000)),
                reason=one.cause,
                url=one.address,
                flows=[
                    flow for flow, agent in self._flows.items() if one in agent.flow.services.used
                ],
                kind=one.kind,
                last_answer=as_time(int(one.answered_at * 1000)) if one.answered_at else None,
            )
            for name, one in self.connectors.items()
            if one.is_listed
        ]


def worst_of_each(states: Sequence[ServiceState]) -> list[ServiceState]:
    """By name. Each has the latest answer that any worker has had."""
    worst: dict[str, ServiceState] = {}
    for one in sorted(states, key=lambda s: (s.name, _WORST_FIRST.index(s.state), s.since)):
        shown = worst.setdefault(one.name, one)
        shown.last_answer = max(filter(None, (shown.last_answer, one.last_answer)), default=None)
    return list(worst.values())
