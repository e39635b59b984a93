"""How far each flow is behind, as the brokers know it."""

import asyncio
import logging
from collections import defaultdict
from typing import NamedTuple

from metroline.agents.flow_agent import FlowAgent
from metroline.core import clock
from metroline.core.health import Health, HealthCondition
from metroline.kafka.admin.open_transactions import Hidden, hidden_ranges, lasting
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.records import TopicPartition
from metroline.operations.flows.lookup import FlowAgents

log = logging.getLogger(__name__)

FRESH_SECONDS = 1.0
ASK_SECONDS = 3.0
#: A transaction that is open at two looks, this far apart, is a warning.
WATCH_SECONDS = 5.0


class GroupTopic(NamedTuple):
    connection: Connection
    group: str
    topic: str


class LagsNow(NamedTuple):
    """What the brokers do not tell is left out."""

    total: dict[GroupTopic, int]
    #: The part of each lag that is behind an open transaction.
    hidden: dict[GroupTopic, int]
    #: The connections that gave no answer at all.
    unanswered: list[str]


def readings_of(agent: FlowAgent) -> list[GroupTopic]:
    """The source, and then each retry topic."""
    groups = {
        agent.settings.topic: agent.flow.config.group_of(agent.settings),
        **agent.retry_groups,
    }
    return [GroupTopic(agent.connection, group, topic) for topic, group in groups.items()]


class Lags:
    def __init__(self, flows: FlowAgents, health: Health) -> None:
        self._flows = flows
        self._health = health
        self._known = LagsNow({}, {}, [])
        self._known_at = 0.0
        self._asking = asyncio.Lock()

    async def now(self) -> LagsNow:
        """Those who ask within a second of each other share one answer."""
        asked_at = clock.monotonic()
        async with self._asking:
            if asked_at - self._known_at > FRESH_SECONDS:
                topics = defaultdict(list)
                for agent in self._flows.values():
                    for connection, group, topic in readings_of(agent):
                        topics[connection, group].append(topic)
                known = LagsNow({}, {}, [])
                await asyncio.gather(*(_add(known, *key, names) for key, names in topics.items()))
                self._known = known._replace(unanswered=sorted(set(known.unanswered)))
                self._known_at = clock.monotonic()
        return self._known

    async def watch_transactions(self) -> None:
        """A flow that waits for another producer's transaction looks idle, so that is a warning."""
        topics: dict[Connection, set[str]] = defaultdict(set)
        for agent in self._flows.values():
            topics[agent.connection].update(one.topic for one in readings_of(agent))
        health = self._health.optional()
        await asyncio.gather(*(_watch(*one, health) for one in topics.items()))


async def _watch(connection: Connection, topics: set[str], health: Health) -> None:
    before: Hidden = {}
    conditions: dict[TopicPartition, HealthCondition] = {}
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        try:
            admin = connection.topics.reachable_admin()
            now = await hidden_ranges(admin, (await admin.list(topics)).topic_partitions())
        except BROKER_ERRORS:  # A cluster that does not answer is reported elsewhere.
            continue
        stuck, before = lasting(before, now), now
        for tp in conditions.keys() - stuck.keys():
            conditions.pop(tp).resolve()
        for tp, hidden in stuck.items():
            conditions.setdefault(tp, health.condition()).report(
                f"An open transaction hides {tp} on {connection.name} from offset "
                f"{hidden.start} on. Flows go on when its producer ends it, or it times out. "
                "`kafka-transactions.sh describe-producers` names the producer."
            )


async def _add(lags: LagsNow, connection: Connection, group: str, topics: list[str]) -> None:
    try:
        async with asyncio.timeout(ASK_SECONDS):
            admin = connection.topics.reachable_admin()
            found = await admin.progress(group, topics)
            ranges = await hidden_ranges(admin, found)
    except BROKER_ERRORS as error:
        log.debug("The lag of %s is not known: %s", group, describe(error))
        if isinstance(error, OSError):
            lags.unanswered.append(connection.name)
        return
    for tp, progress in found.items():
        lag, hidden = progress.lag, 0
        if at := ranges.get(tp):
            lag = max(at.stop - progress.position, 0)
            hidden = min(lag, len(at))
        reading = GroupTopic(connection, group, tp.topic)
        lags.total[reading] = lags.total.get(reading, 0) + lag
        lags.hidden[reading] = lags.hidden.get(reading, 0) + hidden
