"""The sources of one worker."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from metroline.cluster.control import Control
from metroline.cluster.pauses import UNKNOWN, Pause
from metroline.config.model import Config
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.producer import Sender
from metroline.sources.listener import Listener
from metroline.sources.owned import OwnedSource
from metroline.sources.source import Source
from metroline.sources.webhook import Webhook
from metroline.topology.sources import partition_of, positions_topic, source_topics


class Sources:
    def __init__(
        self,
        config: Config,
        sources: Mapping[str, Source],
        connections: Mapping[str, Connection],
        senders: Mapping[str, Sender],
        control_of: Callable[[Connection], Control],
    ) -> None:
        self.by_name = sources
        self.pauses: dict[str, Pause] = {}
        self._config = config
        self._homes = {
            name: connections[config.broker_of(s.settings)] for name, s in sources.items()
        }
        self._owned: dict[Connection, list[OwnedSource]] = defaultdict(list)
        ports: dict[tuple[str, int], list[Webhook]] = defaultdict(list)
        for name, source in sources.items():
            home = self._homes[name]
            source.pause.set(UNKNOWN)
            self.pauses[name] = Pause(name, control_of(home.cluster), source.pause)
            if isinstance(source, Webhook):
                source.sender = senders[home.name]
                ports[source.http.address].append(source)
            elif isinstance(source, OwnedSource) and not source.server.is_played:
                self._owned[home].append(source)
        self._listeners = {Listener(hooks): self._homes[hooks[0].name] for hooks in ports.values()}

    def runs(self, worker_address: str) -> list[Coroutine[Any, Any, None]]:
        for source in self.by_name.values():
            if isinstance(source, Webhook):
                source.worker_address = worker_address
        return [
            *map(self._start, self.by_name),
            *(listener.open(home.health) for listener, home in self._listeners.items()),
            *(self._join(home, its) for home, its in self._owned.items()),
        ]

    async def _start(self, name: str) -> None:
        """Each stays shut until it is known whether an operator has paused it."""
        home = self._homes[name]
        specs = [use.spec for use in source_topics(self._config, name) if not use.is_optional]
        with home.health.condition(f"The source {name} is starting."):
            home.topics.need(f"The source {name}", specs, home.health.before(name))
            await self.pauses[name].hold_until_known(asyncio.Event())

    async def _join(self, home: Connection, sources: list[OwnedSource]) -> None:
        spec, health = positions_topic(self._config), home.health.optional()
        await home.topics.need("Each source", [spec], health).met.wait()
        group = await home.group(spec.name, health)
        await group.read(spec.name, partial(_serve, home, sources))

    async def stop(self) -> None:
        await asyncio.gather(*(listener.close() for listener in self._listeners))


async def _serve(home: Connection, sources: list[OwnedSource], lane: Lane) -> None:
    """The lane only says who runs them. Each reads its position itself, once it has fenced."""
    tasks = [
        asyncio.create_task(source.serve(lane, home.topics.reachable_admin))
        for source in sources
        if partition_of(source.name) == lane.partition
    ]
    try:
        async for records in lane.chunks():
            lane.finish_all(records)
    finally:
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
