"""How the flows are doing, and unblocking a trigger."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from metroline import logs
from metroline.agents.blockage import Blockage
from metroline.agents.consumer import Consumer
from metroline.agents.crew import Crew
from metroline.config.retry import dead_letter_topic
from metroline.kafka.producer import NotWritten
from metroline.kafka.retry_headers import texts_of
from metroline.tables.browse import Bytes, Shown, as_time
from metroline.tables.dead_letters.view import Error
from metroline.web.access import VISITOR, operator
from metroline.web.api.letters import LettersApi
from metroline.web.api.lists import Asked, Note, Paged
from metroline.web.lags import Lags, readings_of
from metroline.web.peers import Peers
from metroline.web.problems import Problem
from metroline.web.routes import Route

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 2
SAMPLES = 150
RATE_SAMPLES = 5
#: An attempt that is running has to end first.
SKIP_SECONDS = 45.0
Position = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Blocked(Shown):
    partition: int
    offset: int
    message_id: str
    key: Bytes | None
    value: Bytes | None
    error: Error
    since: datetime
    attempts: int


class Stage(Shown):
    """`count` is the lag or, for the DLT, the open dead letters."""

    role: Literal["source", "retry", "dlt"]
    topic: str
    count: int | None


class Rates(Shown):
    """Runs a second, over the last 10 s."""

    handled: float
    failed: float


class FlowState(Shown):
    """`history` has the rates of the last five minutes, 2 s apart."""

    name: str
    kind: Literal["consumer", "trigger"]
    state: Literal["running", "waiting", "blocked"]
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


class Flows(Shown):
    """`problems` are what keeps any worker from being ready, and their warnings."""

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


class FlowsQuery(Paged):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1000


class Unblock(Asked):
    partition: Position
    offset: Position
    note: Note = ""


class Unblocked(Shown):
    message_id: str


class Report(msgspec.Struct):
    """One worker's part."""

    problems: list[str]
    blocked: dict[str, list[Blocked]]
    #: The number of each sample, and by flow how many runs succeeded and failed in it.
    samples: list[tuple[int, dict[str, tuple[int, int]]]]


class FlowsApi:
    def __init__(self, crew: Crew, peers: Peers, lags: Lags, letters: LettersApi) -> None:
        self._crew = crew
        self._peers = peers
        self._lags = lags
        self._letters = letters
        self._samples: deque[tuple[int, dict[str, tuple[int, int]]]] = deque(maxlen=SAMPLES)
        peers.offer(self.report_here)
        peers.offer(self.unblock_here)
        self.routes = [
            Route("GET", "/api/flows", self.list_flows),
            Route("POST", "/api/flows/{name}/skip", self.skip),
            Route("POST", "/api/flows/{name}/retry", self.retry),
        ]

    async def keep_history(self) -> None:
        """On the same beat in every worker, so that their samples can be added up."""
        before = dict.fromkeys(self._crew.agents, (0, 0))
        while True:
            await asyncio.sleep(SAMPLE_SECONDS - time.time() % SAMPLE_SECONDS + 0.01)
            changes = {}
            for name, agent in self._crew.agents.items():
                outcomes, (handled, failed) = agent.flow.stats.outcomes, before[name]
                before[name] = (outcomes["handled"], sum(outcomes.values()) - outcomes["handled"])
                if before[name] != (handled, failed):
                    changes[name] = (before[name][0] - handled, before[name][1] - failed)
            self._samples.append((int(time.time() // SAMPLE_SECONDS), changes))

    async def report_here(self, _: web.Request, asked: None) -> Report:
        health, triggers = self._crew.health, self._crew.triggers.items()
        blocked = {name: list(map(_show, one.blockages.values())) for name, one in triggers}
        return Report(health.reasons + health.warnings, blocked, list(self._samples))

    async def list_flows(self, request: web.Request, query: FlowsQuery) -> Flows:
        """Each flow's state, lag, rates and waiting retries, and what blocks a trigger."""
        (reports, unreachable), lags, (causes, missing) = await asyncio.gather(
            self._peers.ask_all(request, self.report_here, None),
            self._lags.now(),
            self._letters.causes(request),
        )
        letters: Counter[str] = Counter()
        for cause in causes:
            letters[cause.consumer] += cause.count
        flows = []
        for name, agent in self._crew.agents.items():
            source, *retries = readings = readings_of(agent)
            stages = [
                Stage("retry" if r != source else "source", r.topic, lags.get(r)) for r in readings
            ]
            is_consumer = isinstance(agent, Consumer)
            if is_consumer:
                stages.append(Stage("dlt", dead_letter_topic(source.topic), letters[name]))
            blocked = [one for report in reports.values() for one in report.blocked.get(name, ())]
            history = _history(name, list(reports.values()))
            rates = (
                sum(column) / RATE_SAMPLES for column in zip(*history[-RATE_SAMPLES:], strict=True)
            )
            flows.append(
                FlowState(
                    name,
                    "consumer" if is_consumer else "trigger",
                    "blocked" if blocked else "waiting" if agent.needs.reason else "running",
                    agent.needs.reason,
                    source.topic,
                    source.group,
                    lags.get(source),
                    sum(lags.get(retry, 0) for retry in retries) if source in lags else None,
                    letters[name],
                    stages,
                    Rates(*rates),
                    history,
                    blocked,
                )
            )
        visitor = request[VISITOR]
        return Flows(
            self._crew.config.id,
            visitor.name,
            "operator" if visitor.is_operator else "viewer",
            not (unreachable or missing),
            missing,
            sorted(reports),
            unreachable,
            sorted({problem for report in reports.values() for problem in report.problems}),
            *query.slice(flows),
        )

    async def skip(self, request: web.Request, body: Unblock) -> Unblocked:
        """Keep the record that blocks a trigger as a dead letter, and commit past it."""
        return await self._unblock(request, True, body)

    async def retry(self, request: web.Request, body: Unblock) -> Unblocked:
        """Try the record that blocks a trigger now."""
        return await self._unblock(request, False, body)

    async def _unblock(self, request: web.Request, skip: bool, body: Unblock) -> Unblocked:
        operator(request)
        name = request.match_info["name"]
        if name not in self._crew.agents:
            raise Problem(404, f"There is no flow {name}.")
        asked = (name, skip, body)
        answers, silent = await self._peers.ask_all(request, self.unblock_here, asked, SKIP_SECONDS)
        for status, text in answers.values():
            if status == 200:
                return Unblocked(text)
            if status != 409:
                raise Problem(status, text)
        if silent:
            raise Problem(
                503, f"The outcome is not known: {', '.join(silent)} gave no answer in time."
            )
        raise Problem(
            409, f"The offset {body.offset} of partition {body.partition} is not blocking {name}."
        )

    async def unblock_here(
        self, request: web.Request, asked: tuple[str, bool, Unblock]
    ) -> tuple[int, str]:
        (name, skip, body), by = asked, operator(request)
        trigger = self._crew.triggers.get(name)
        blockage = trigger.blockages.get(body.partition) if trigger else None
        if not blockage or blockage.message.offset != body.offset:
            return 409, ""
        try:
            if skip:
                return 200 if await blockage.skip(by, body.note) else 409, blockage.message.id
        except NotWritten as refusal:
            return 503, f"The record cannot be kept as a dead letter, so it stays: {refusal}."
        log.info(
            "%s asks for another attempt. %s", by, body.note, extra=logs.about(blockage.message)
        )
        blockage.try_now()
        return 200, blockage.message.id


def _show(blockage: Blockage) -> Blocked:
    message, (kind, text, _) = blockage.message, texts_of(blockage.failure)
    content = (Bytes.of(message.raw_key), Bytes.of(message.raw_value))
    since = as_time(int(blockage.since * 1000))
    place = (message.partition, message.offset, message.id)
    return Blocked(*place, *content, Error(kind, text), since, message.attempt)


def _history(name: str, reports: Sequence[Report]) -> list[tuple[float, float]]:
    last = int((time.time() - 0.25) // SAMPLE_SECONDS)  # The workers have all taken that one.
    history = dict.fromkeys(range(last - SAMPLES + 1, last + 1), (0.0, 0.0))
    for report in reports:
        for number, changes in report.samples:
            if name in changes and number in history:
                (handled, failed), (more, worse) = history[number], changes[name]
                history[number] = (handled + more / SAMPLE_SECONDS, failed + worse / SAMPLE_SECONDS)
    return list(history.values())
