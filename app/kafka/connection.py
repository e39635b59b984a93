"""One of the configuration's named connections: its topics and its groups."""

import asyncio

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
        self._adding = asyncio.Lock()

    async def group(self, id: str) -> Group:
        async with self._adding:
            if id not in self.groups:
                group = Group(id, self.name, self.broker, self._url, self.health)
                group.beacon.reattach(self.beacon)  # A crash ends the worker.
                self.groups[id] = group
                await group.start()
        return self.groups[id]

    async def on_start(self) -> None:
        self.add_future(self.topics.run())

    async def on_stop(self) -> None:
        """All groups drain and commit against the same deadline."""
        await asyncio.gather(*(group.stop() for group in self.groups.values()))
