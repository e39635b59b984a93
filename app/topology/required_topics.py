"""A flow's wait for its topics."""

from collections import defaultdict
from collections.abc import Mapping

from metroline.core.waiting import wait_at_most
from metroline.flow.flow import Flow
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.kafka.connection import Connection
from metroline.topology.flows import flow_topics

#: For topics that are only written to, in case they are being created.
COURTESY_SECONDS = 3.0


class RequiredTopics:
    def __init__(self, flow: Flow, connections: Mapping[str, Connection]) -> None:
        needed: dict[str, list[TopicSpec]] = defaultdict(list)
        for use in flow_topics(flow):
            if not use.is_optional:
                needed[use.connection].append(use.spec)
        self._watchers = [connections[name].topics for name in needed]
        self._needs = [
            connections[name].topics.need(
                flow.name, specs, connections[name].health.before(flow.name)
            )
            for name, specs in needed.items()
        ]

    @property
    def reason(self) -> str | None:
        """Why they are not met."""
        return next(filter(None, (need.condition.reason for need in self._needs)), None)

    def withdraw(self) -> None:
        for topics, need in zip(self._watchers, self._needs, strict=True):
            topics.forget(need)

    async def met(self) -> None:
        for need in self._needs:
            timeout = None if any(spec.essential for spec in need.specs) else COURTESY_SECONDS
            await wait_at_most(timeout, need.met.wait())
