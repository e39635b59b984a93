"""Holds Metro's timers after an outage, until its flows have read what was sent meanwhile.

Otherwise a message would expire while the get for it is still in the backlog of a source topic.
"""

import asyncio
import logging
import math
from collections.abc import Mapping, Sequence

from metroline.core import clock
from metroline.flow.flow import Flow
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.records import TopicPartition

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
#: Beyond the session timeout, for a flow that makes no progress.
PATIENCE_SECONDS = 15.0


class CatchUp:
    def __init__(self, flows: Sequence[Flow], connections: Mapping[str, Connection]) -> None:
        #: Milliseconds since 1970, by which the backlog had become commands.
        self.ended_at = math.inf
        self._flows = flows
        self._connections = connections
        self._asked = asyncio.Event()

    def begin(self) -> None:
        self.ended_at = math.inf
        self._asked.set()

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            self._asked.clear()
            await asyncio.gather(*map(self._wait_for, self._flows))
            if not self._asked.is_set():
                self.ended_at = clock.time() * 1000

    async def _wait_for(self, flow: Flow) -> None:
        config, settings = flow.config, flow.settings
        connection = self._connections[config.broker_of(settings)]
        grace = connection.broker.session_timeout.total_seconds() + PATIENCE_SECONDS
        ends: dict[TopicPartition, int] | None = None
        least, deadline, cause = math.inf, clock.monotonic() + grace, "it makes no progress"
        while clock.monotonic() < deadline:
            try:
                if admin := connection.topics.admin:
                    now = await admin.progress(config.group_of(settings), [settings.topic])
                    ends = ends or {tp: progress.end for tp, progress in now.items()}
                    left = sum(max(ends.get(p, 0) - now[p].position, 0) for p in now)
                    if not left:
                        return
                    if left < least:
                        least, deadline = left, clock.monotonic() + grace
            except BROKER_ERRORS as error:
                cause = describe(error)
            await asyncio.sleep(POLL_SECONDS)
        log.warning("Metro's timers no longer wait for the backlog of %s: %s", flow.name, cause)
