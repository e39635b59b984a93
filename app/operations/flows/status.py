"""How the flows are doing, put together from all workers and from the brokers."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from metroline.agents.flow_agent import FlowAgent
from metroline.cluster.pauses import Pause
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker
from metroline.operations.flows.lags import Lags, LagsNow, readings_of
from metroline.operations.flows.lookup import FlowAgents, unserved
from metroline.operations.flows.notices import assess, deployment_notices
from metroline.operations.flows.reports import REPORT, FlowReport, history_of
from metroline.operations.flows.state import Flows, FlowState, Held, PausedBy, Rates, Stage, State
from metroline.operations.flows.versions import disagreement, flows_elsewhere, versions_of
from metroline.operations.letters import LetterBrowser
from metroline.operations.paging import Paged
from metroline.operations.runs.browser import RunBrowser
from metroline.operations.sources import SourceStatus, source_notices
from metroline.tables.browse import as_time
from metroline.tables.runs.records import ENDED_STATES
from metroline.tables.runs.search import by_flow_and_state

RATE_SAMPLES = 5


class FlowsQuery(Paged):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1000


class FlowStatus:
    def __init__(
        self,
        deployment: str,
        flows: FlowAgents,
        pauses: Mapping[str, Pause],
        peers: Peers,
        lags: Lags,
        letters: LetterBrowser,
        runs: RunBrowser,
        sources: SourceStatus,
    ) -> None:
        self._deployment = deployment
        self._flows = flows
        self._pauses = pauses
        self._peers = peers
        self._lags = lags
        self._letters = letters
        self._runs = runs
        self._sources = sources

    async def list_flows(self, asker: Asker, query: FlowsQuery) -> Flows:
        """Each flow's state, lag, rates and waiting retries, and what needs attention."""
        (
            (reports, silent),
            lags,
            (letters, strays, missing),
            (places, lacking),
            sources,
        ) = await asyncio.gather(
            self._peers.ask_all(asker, REPORT, None),
            self._lags.now(),
            self._letters.counts(),
            self._runs.counts(),
            self._sources.states(asker),
        )
        runs = by_flow_and_state(places)
        strays += _stray_runs(runs, self._flows)
        flows, now, unreachable = [], datetime.now(UTC), sorted(silent)
        for name, agent in self._flows.items():
            parts = [one.flows[name] for one in reports.values() if name in one.flows]
            flows.append(flow := self._state_of(agent, parts, lags, letters[name]))
            flow.versions = versions_of(name, reports)
            if agent.dlt:
                flow.stages.append(Stage("dlt", agent.dlt, None if missing else letters[name]))
            if agent.settings.is_durable or name in runs:
                flow.runs = None if lacking else dict(runs.get(name, {}))
            if flow.state == "running" and (flow.lag is None or silent):
                flow.state = "unknown"
            assess(flow, now)
            flow.notices += disagreement(name, reports)
        problems = sorted({text for one in reports.values() for text in one.problems}) + strays
        others = [*flows_elsewhere(self._flows, reports), *source_notices(sources, now)]
        notices = deployment_notices(flows, problems, lags.unanswered, silent, others)
        problems += [f"The worker at {url} gives no answer: {why}." for url, why in silent.items()]
        items, cursor = query.slice(flows)
        return Flows(
            id=self._deployment,
            user=asker.name,
            role=asker.role,
            complete=not (silent or missing or lacking),
            missing_partitions=missing,
            workers=sorted(reports),
            unreachable=unreachable,
            problems=problems,
            items=items,
            next=cursor,
            dead_letters_with_no_flow=letters[""],
            unanswered=lags.unanswered,
            now=now,
            notices=notices,
            sources=sources,
        )

    def _state_of(
        self, agent: FlowAgent, parts: Sequence[FlowReport], lags: LagsNow, letters: int
    ) -> FlowState:
        source, *retries = readings_of(agent)
        lag, held = lags.total.get(source), _held_in(agent, parts)
        stages = [Stage("source", source.topic, lag)]
        if agent.keep_order and (agent.keep_order.is_on or (held and held.messages)):
            stages.append(Stage("held", agent.keep_order.topic, held.messages if held else None))
        stages += [Stage("retry", one.topic, lags.total.get(one)) for one in retries]
        existing = [one for one in retries if one.topic in agent.connection.topics.partitions]
        is_known = all(one in lags.total for one in (source, *existing))
        paused, history = self._pauses[agent.flow.name].paused, history_of(parts)
        reasons = (agent.gate.pause.reason, agent.needs.reason, *(one.shut for one in parts))
        reason = next(filter(None, reasons), None)
        blocked = [record for one in parts for record in one.blocked]
        state: State = "blocked" if blocked else "waiting" if reason else "running"
        errors = [one.last_error for one in parts if one.last_error]
        latest = zip(*history[-RATE_SAMPLES:], strict=True)
        return FlowState(
            name=agent.flow.name,
            kind=agent.settings.kind,
            version=agent.flow.version,
            versions=[],
            description=agent.flow.settings.description,
            owner=agent.flow.settings.owner,
            state="paused" if paused else state,
            reason=reason,
            topic=source.topic,
            group=source.group,
            lag=lag,
            waiting_retries=sum(lags.total.get(one, 0) for one in retries) if is_known else None,
            dead_letters=letters,
            stages=stages,
            rates=Rates(*(sum(column) / RATE_SAMPLES for column in latest)),
            history=history,
            blocked=blocked,
            paused=PausedBy.of(paused),
            held=held,
            services=[service.name for service in agent.flow.services if service.is_listed],
            last_error=max(errors, key=lambda error: error.at, default=None),
            next_attempt=min(filter(None, (one.next_attempt for one in parts)), default=None),
            dropped=sum(one.dropped for one in parts),
            stuck=[record for one in parts for record in one.stuck],
            stalled_since=min(filter(None, (one.stalled_since for one in parts)), default=None),
            next_due=as_time(due) if (due := agent.next_due) else None,
            lag_behind_transaction=lags.hidden.get(source),
        )


def _stray_runs(runs: Mapping[str, Counter[str]], flows: FlowAgents) -> Iterator[str]:
    for name, states in runs.items():
        count = sum(its for state, its in states.items() if state not in ENDED_STATES)
        if count and not (name in flows and flows[name].dlt):
            text = f"{count:,} run{'s' * (count != 1)} of {name} cannot go on"
            yield f"{text}, as no consumer or schedule has that name. Put it back."


def _held_in(agent: FlowAgent, parts: Sequence[FlowReport]) -> Held | None:
    by_partition = {number: held for one in parts for number, held in one.held.items()}
    if unserved(agent, by_partition):
        return None
    every = by_partition.values()
    return Held(sum(one.keys for one in every), sum(one.messages for one in every))
