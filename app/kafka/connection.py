"""One of the configuration's named connections: its topics, its groups and its producer."""

import asyncio

import mode

from metroline.config.brokers import Broker
from metroline.health import Health
from metroline.kafka.group import Group
from metroline.kafka.producer import Producer
from metroline.kafka.topics import Topics


class Connection(mode.Service):
    """Starts at once, whether or not the cluster can be reached."""

    def __init__(self, name: str, broker: Broker, url: str, health: Health) -> None:
        super().__init__()
        self.name = name
        self.broker = broker
        self.health = health
        self.topics = Topics(name, broker, health)
        self.producer = Producer(name, broker)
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

    async def stop_reading(self) -> None:
        """Drain and commit. Flows may still write, here and on other connections."""
        await asyncio.gather(*(group.stop() for group in self.groups.values()))

    async def on_stop(self) -> None:
        await self.producer.close()
