"""One of the configuration's named connections: its topics and its groups."""

import asyncio
from collections.abc import Mapping
from typing import Self

import mode

from metroline.config.brokers import Broker
from metroline.health import Health
from metroline.kafka.group import Group
from metroline.kafka.topics import Topics


class Connection(mode.Service):
    """Starts at once, whether or not the cluster can be reached."""

    def __init__(self, name: str, broker: Broker, url: str, health: Health) -> None:
        super().__init__()
        self.name = name
        self.broker = broker
        self.health = health
        self.topics = Topics(name, broker, health)
        self.groups: dict[str, Group] = {}
        self._url = url
        #: The first of the connections that reach the same cluster as the same user.
        self.cluster: Connection = self
        self._adding = asyncio.Lock()

    @classmethod
    def for_each(cls, brokers: Mapping[str, Broker], url: str, health: Health) -> dict[str, Self]:
        """Connections that differ only in their flows' defaults join a group as one member."""
        connections = {name: cls(name, broker, url, health) for name, broker in brokers.items()}
        firsts: dict[object, Self] = {}
        for connection in connections.values():
            broker = connection.broker
            login = (frozenset(broker.servers), broker.session_timeout, broker.security)
            connection.cluster = firsts.setdefault(login, connection)
        return connections

    async def group(self, id: str, health: Health | None = None) -> Group:
        if self.cluster is not self:
            return await self.cluster.group(id, health)
        async with self._adding:
            if id not in self.groups:
                group = Group(id, self.name, self.broker, self._url, health or self.health)
                group.beacon.reattach(self.beacon)  # A crash ends the worker.
                self.groups[id] = group
                await group.start()
        return self.groups[id]

    async def on_start(self) -> None:
        self.add_future(self.topics.run())

    async def on_stop(self) -> None:
        """All groups drain and commit against the same deadline."""
        await asyncio.gather(*(group.stop() for group in self.groups.values()))
