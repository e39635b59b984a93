"""How far each flow is behind, as the brokers know it."""

import asyncio
import logging
from collections import defaultdict
from typing import NamedTuple

from metroline.agents.consumer import Consumer
from metroline.agents.flow_agent import FlowAgent
from metroline.core import clock
from metroline.core.health import Health, HealthCondition
from metroline.kafka.admin.open_transactions import Hidden, hidden_ranges, lasting
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.records import TopicPartition
from metroline.runtime import Agents

log = logging.getLogger(__name__)

FRESH_SECONDS = 1.0
PATIENCE_SECONDS = 3.0
#: A transaction that is open at two looks, this far apart, is a warning.
WATCH_SECONDS = 5.0


class Reading(NamedTuple):
    connection: Connection
    group: str
    topic: str


class Lag(NamedTuple):
    total: int = 0
    #: The part of it that is behind an open transaction.
    hidden: int = 0


def readings_of(agent: FlowAgent) -> list[Reading]:
    """The source, and then each retry topic."""
    config, settings = agent.flow.config, agent.settings
    readings = [Reading(agent.connection, config.group_of(settings), settings.topic)]
    if isinstance(agent, Consumer):
        for topic in agent.retry_topics.names:
            group, _ = config.groups_on(agent.settings, topic)
            readings.append(Reading(agent.connection, group, topic))
    return readings


class Lags:
    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._known: dict[Reading, int] = {}
        #: The part of each lag that is behind an open transaction, as of the last `now`.
        self.hidden: dict[Reading, int] = {}
        #: The connections on which the last question got no answer at all.
        self.unanswered: list[str] = []
        self._known_at = 0.0
        self._asking = asyncio.Lock()

    async def now(self) -> dict[Reading, int]:
        """Leaves out what the brokers do not tell."""
        asked_at = clock.monotonic()
        async with self._asking:
            if asked_at - self._known_at > FRESH_SECONDS:
                topics = defaultdict(list)
                for agent in self._agents.flows.values():
                    for connection, group, topic in readings_of(agent):
                        topics[connection, group].append(topic)
                parts = await asyncio.gather(*(_ask(*key, names) for key, names in topics.items()))
                found = {reading: lag for part in parts if part for reading, lag in part.items()}
                self._known = {reading: lag.total for reading, lag in found.items()}
                self.hidden = {reading: lag.hidden for reading, lag in found.items()}
                silent = (key[0] for key, part in zip(topics, parts, strict=True) if part is None)
                self.unanswered = sorted({connection.name for connection in silent})
                self._known_at = clock.monotonic()
        return self._known

    async def watch_transactions(self) -> None:
        """A flow that waits for another producer's transaction looks idle, so that is a warning."""
        topics: dict[Connection, set[str]] = defaultdict(set)
        for agent in self._agents.flows.values():
            topics[agent.connection].update(one.topic for one in readings_of(agent))
        health = self._agents.health.optional()
        await asyncio.gather(*(_watch(*one, health) for one in topics.items()))


async def _watch(connection: Connection, topics: set[str], health: Health) -> None:
    before: Hidden = {}
    concerns: dict[TopicPartition, HealthCondition] = {}
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        try:
            admin = connection.topics.reachable_admin()
            now = await hidden_ranges(admin, (await admin.list(topics)).topic_partitions())
        except BROKER_ERRORS:  # Topics reports a cluster that is away.
            continue
        stuck, before = lasting(before, now), now
        for tp in concerns.keys() - stuck.keys():
            concerns.pop(tp).resolve()
        for tp, hidden in stuck.items():
            concerns.setdefault(tp, health.condition()).report(
                f"An open transaction hides {tp} on {connection.name} from offset "
                f"{hidden.start} on. Flows go on when its producer ends it, or it times out. "
                "`kafka-transactions.sh describe-producers` names the producer."
            )


async def _ask(connection: Connection, group: str, topics: list[str]) -> dict[Reading, Lag] | None:
    """None if the cluster is silent."""
    lags: dict[Reading, Lag] = defaultdict(Lag)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            admin = connection.topics.reachable_admin()
            found = await admin.progress(group, topics)
            ranges = await hidden_ranges(admin, found)
    except BROKER_ERRORS as error:
        log.debug("The lag of %s is not known: %s", group, describe(error))
        return None if isinstance(error, OSError) else {}
    for tp, progress in found.items():
        lag, hidden = progress.lag, 0
        if at := ranges.get(tp):
            lag = max(at.stop - progress.position, 0)
            hidden = min(lag, len(at))
        so_far = lags[reading := Reading(connection, group, tp.topic)]
        lags[reading] = Lag(so_far.total + lag, so_far.hidden + hidden)
    return lags
