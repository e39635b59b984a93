"""The topics that a flow needs, and the wait for them."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from metroline.agents.dead_letters import letter_topics
from metroline.config.flows import ConsumerSettings, TriggerSettings
from metroline.config.retry import RetryPolicy
from metroline.config.values import MILLISECOND
from metroline.flow.flow import Flow
from metroline.kafka.admin.retention import outlasting
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.kafka.connection import Connection
from metroline.tables.topics import METRO, TableTopics, control_topic, held_spec

#: For topics that are only written to, in case they are being created.
COURTESY_SECONDS = 3.0


def topics_needed(flow: Flow) -> dict[str, list[TopicSpec]]:
    """By connection."""
    config = flow.config
    specs: dict[str, list[TopicSpec]] = defaultdict(list)
    source, *others = config.topics_of(flow.settings)
    commands = TableTopics.of(config, METRO).commands
    home = config.broker_of(flow.settings)
    specs[home].append(TopicSpec(source))
    if isinstance(flow.settings, ConsumerSettings):
        specs[home] += [
            TopicSpec(topic, source, settings=outlasting(wait), cleanup="delete", wait_ms=wait)
            for topic, wait in zip(others, _waits(config.retry_of(flow.settings)), strict=True)
        ]
    if isinstance(flow.settings, ConsumerSettings) and config.retry_of(flow.settings).keep_order:
        specs[home].append(held_spec(flow.settings))
    if isinstance(flow.settings, TriggerSettings) and flow.settings.rejected == "dead-letter":
        specs[config.tables_broker] += letter_topics(config)
    for connection, topic in sorted((to.connection, to.topic) for to in flow.targets if to.topic):
        like = source if connection == home else None
        is_metros = topic == commands.name
        specs[connection].append(commands if is_metros else TopicSpec(topic, like, essential=False))
    if any(service.rate_limiter for service in flow.services):
        specs[config.tables_broker].append(control_topic(config))
    return specs


def _waits(policy: RetryPolicy) -> list[int]:
    """The longest planned wait on each retry topic, and then on the DLT, in milliseconds."""
    return [*(math.ceil(delay / MILLISECOND * (1 + policy.jitter)) for delay in policy.delays), 0]


class RequiredTopics:
    def __init__(self, flow: Flow, connections: Mapping[str, Connection]) -> None:
        self._needs = [
            connections[name].topics.need(
                flow.name, specs, connections[name].health.before(flow.name)
            )
            for name, specs in topics_needed(flow).items()
        ]

    @property
    def reason(self) -> str | None:
        """Why they are not met."""
        return next(filter(None, (need.condition.reason for need in self._needs)), None)

    async def met(self) -> None:
        for need in self._needs:
            timeout = None if any(spec.essential for spec in need.specs) else COURTESY_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await need.met.wait()
