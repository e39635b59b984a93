"""How the flows are doing."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from metroline.agents.consumer import Consumer
from metroline.agents.flow_agent import FlowAgent
from metroline.agents.schedule import Schedule
from metroline.config.retry import dead_letter_topic
from metroline.core import clock
from metroline.operations.letters import LetterBrowser
from metroline.operations.paging import Paged
from metroline.runtime import Agents
from metroline.tables.browse import Shown, as_time
from metroline.web.access import VISITOR
from metroline.operations.flows.lookup import unserved
from metroline.operations.flows.reports import (
    SAMPLE_SECONDS,
    SAMPLES,
    Blocked,
    Held,
    LastError,
    Report,
    Reporter,
    Stuck,
)
from metroline.operations.flows.lags import Lags, Reading, readings_of
from metroline.web.peers import Peers
from metroline.web.routes import Route

RATE_SAMPLES = 5
#: For so long after a record was given up, its flow has a warning.
DROPPED_WARNING = timedelta(hours=24)


class Stage(Shown):
    """`count` is the lag, the held messages or, for the DLT, the open dead letters."""

    role: Literal["source", "held", "retry", "dlt"]
    topic: str
    count: int | None


class Rates(Shown):
    """Runs a second, over the last 10 s."""

    handled: float
    failed: float


class PausedBy(Shown):
    by: str
    at: datetime
    note: str | None


class FlowState(Shown):
    """`history` has the rates of the last five minutes, 2 s apart. Null means not known.

    The `state` is `unknown` while Kafka or a worker does not answer. One that is `running` can
    have a `warning`. `dropped` records have failed, and are not delivered again. That, and the
    `last-error` of what does not wait, are known since each worker's start.
    """

    name: str
    kind: Literal["consumer", "trigger", "schedule"]
    state: Literal["running", "waiting", "blocked", "paused", "unknown"]
    reason: str | None
    topic: str
    group: str
    lag: int | None
    waiting_retries: int | None
    dead_letters: int
    stages: list[Stage]
    rates: Rates
    history: list[tuple[float, float]]
    blocked: list[Blocked]
    paused: PausedBy | None
    held: Held | None
    services: list[str]
    last_error: LastError | None
    next_attempt: datetime | None
    dropped: int
    stuck: list[Stuck]
    #: Since when attempts have been running, and none has ended.
    stalled_since: datetime | None
    #: Only of a schedule.
    next_due: datetime | None
    #: The part of `lag` that cannot be read until a producer ends its open transaction.
    lag_behind_transaction: int | None
    warning: Literal["stuck", "failing", "retrying"] | None = None


class Flows(Shown):
    """`problems` are what keeps any worker from being ready, and their warnings.

    They also name the dead letters that no flow has. `unanswered` are the brokers that are silent.
    """

    id: str
    user: str
    role: Literal["viewer", "operator"]
    complete: bool
    missing_partitions: list[int]
    workers: list[str]
    unreachable: list[str]
    problems: list[str]
    items: list[FlowState]
    next: str | None
    dead_letters_with_no_flow: int
    unanswered: list[str]
    now: datetime


class FlowsQuery(Paged):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1000


class FlowsApi:
    def __init__(self, agents: Agents, peers: Peers, lags: Lags, letters: LetterBrowser) -> None:
        self._agents = agents
        self._peers = peers
        self._lags = lags
        self._letters = letters
        self.reporter = Reporter(agents)
        peers.offer(self.reporter.report_here)
        self.routes = [Route("GET", "/api/flows", self.list_flows)]

    async def list_flows(self, request: web.Request, query: FlowsQuery) -> Flows:
        """Each flow's state, lag, rates and waiting retries, and what blocks a trigger."""
        (reports, unreachable), lags, (letters, strays, missing) = await asyncio.gather(
            self._peers.ask_all(request, self.reporter.report_here, None),
            self._lags.now(),
            self._letters.counts(),
        )
        flows = [
            self._state_of(agent, list(reports.values()), lags, letters[name])
            for name, agent in self._agents.flows.items()
        ]
        for flow in flows:
            flow.warning = _warning(flow)
            if flow.state == "running" and (flow.lag is None or unreachable):
                flow.state = "unknown"
            for stage in flow.stages if missing else ():
                stage.count = None if stage.role == "dlt" else stage.count
        visitor = request[VISITOR]
        return Flows(
            self._agents.config.id,
            visitor.name,
            "operator" if visitor.is_operator else "viewer",
            not (unreachable or missing),
            missing,
            sorted(reports),
            unreachable,
            sorted({problem for report in reports.values() for problem in report.problems})
            + strays,
            *query.slice(flows),
            letters[""],
            self._lags.unanswered,
            datetime.now(UTC),
        )

    def _state_of(
        self,
        agent: FlowAgent,
        reports: Sequence[Report],
        lags: Mapping[Reading, int],
        letters: int,
    ) -> FlowState:
        name, (source, *retries) = agent.flow.name, readings_of(agent)
        stages = [Stage("source", source.topic, lags.get(source))]
        held: Held | None = Held(0, 0)
        if isinstance(agent, Consumer):
            held = _held_in(agent, reports)
            if agent.keep_order.is_on or (held and held.messages):
                stages.append(
                    Stage("held", agent.keep_order.topic, held.messages if held else None)
                )
            stages += [Stage("retry", one.topic, lags.get(one)) for one in retries]
            stages.append(Stage("dlt", dead_letter_topic(source.topic), letters))
        blocked = [one for report in reports for one in report.blocked.get(name, ())]
        history = _history(name, reports)
        columns = zip(*history[-RATE_SAMPLES:], strict=True)
        shut, paused = (one.shut.get(name) for one in reports), self._agents.pauses[name].paused
        reason = next(filter(None, (agent.gate.pause.reason, agent.needs.reason, *shut)), None)
        due = as_time(agent.next_due) if isinstance(agent, Schedule) else None
        signs = [one.signs[name] for one in reports if name in one.signs]
        existing = [one for one in retries if one.topic in agent.connection.topics.partitions]
        is_known = all(one in lags for one in (source, *existing))
        return FlowState(
            name,
            "schedule" if due else "consumer" if isinstance(agent, Consumer) else "trigger",
            "paused" if paused else "blocked" if blocked else "waiting" if reason else "running",
            reason,
            source.topic,
            source.group,
            lags.get(source),
            sum(lags.get(retry, 0) for retry in retries) if is_known else None,
            letters,
            stages,
            Rates(*(sum(column) / RATE_SAMPLES for column in columns)),
            history,
            blocked,
            PausedBy(paused.by, as_time(paused.at), paused.note or None) if paused else None,
            held,
            [service.name for service in agent.flow.services],
            max(filter(None, (s.last_error for s in signs)), key=lambda e: e.at, default=None),
            min(filter(None, (s.next_attempt for s in signs)), default=None),
            sum(s.dropped for s in signs),
            [one for s in signs for one in s.stuck],
            min(filter(None, (s.stalled_since for s in signs)), default=None),
            due,
            self._lags.hidden.get(source),
        )


def _warning(flow: FlowState) -> Literal["stuck", "failing", "retrying"] | None:
    if flow.stuck or (flow.stalled_since and not flow.blocked):
        return "stuck"
    if flow.waiting_retries or flow.next_attempt or (flow.held and flow.held.keys):
        return "retrying"
    is_recent = flow.last_error and datetime.now(UTC) - flow.last_error.at < DROPPED_WARNING
    return "failing" if flow.rates.failed or (flow.dropped and is_recent) else None


def _held_in(agent: Consumer, reports: Sequence[Report]) -> Held | None:
    parts = {n: part for one in reports for n, part in one.held.get(agent.flow.name, {}).items()}
    if unserved(agent, parts):
        return None
    return Held(sum(p.keys for p in parts.values()), sum(p.messages for p in parts.values()))


def _history(name: str, reports: Sequence[Report]) -> list[tuple[float, float]]:
    last = int((clock.time() - 0.25) // SAMPLE_SECONDS)  # The workers have all taken that one.
    history = dict.fromkeys(range(last - SAMPLES + 1, last + 1), (0.0, 0.0))
    for report in reports:
        for number, changes in report.samples:
            if name in changes and number in history:
                (handled, failed), (more, worse) = history[number], changes[name]
                history[number] = (handled + more / SAMPLE_SECONDS, failed + worse / SAMPLE_SECONDS)
    return list(history.values())
