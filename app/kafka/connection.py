"""One of the configuration's named connections: its topics and its groups."""

import asyncio
from typing import Self

import mode

from metroline.config.model import Config
from metroline.core.health import Health
from metroline.kafka.admin.topics import Topics
from metroline.kafka.auth.login import login_of
from metroline.kafka.group.group_offsets import Backup
from metroline.kafka.group.member import Member
from metroline.kafka.group.rank import Rank


class Connection(mode.Service):
    """Starts at once, whether or not the cluster can be reached."""

    def __init__(self, name: str, config: Config, rank: Rank, health: Health) -> None:
        super().__init__()
        self.name = name
        self.broker = config.brokers[name]
        self.health = health
        self.topics = Topics(name, self.broker, health)
        self.groups: dict[str, Member] = {}
        #: For the offsets of the groups that are joined from now on.
        self.backup: Backup | None = None
        self._rank = rank
        self._drain_seconds = config.drain_timeout.total_seconds()
        #: The first of the connections that reach the same cluster as the same user.
        self.cluster: Connection = self

    @classmethod
    def for_each(cls, config: Config, rank: Rank, health: Health) -> dict[str, Self]:
        """Connections that differ only in their flows' defaults join a group as one member."""
        connections = {name: cls(name, config, rank, health) for name in config.brokers}
        firsts: dict[object, Self] = {}
        for connection in connections.values():
            broker = connection.broker
            login = (frozenset(broker.servers), broker.session_timeout, broker.security)
            connection.cluster = firsts.setdefault(login, connection)
        return connections

    async def group(self, id: str, health: Health | None = None) -> Member:
        if self.cluster is not self:
            return await self.cluster.group(id, health)
        if id not in self.groups:
            health = health or self.health
            member = Member(id, self.topics, self._rank, self._drain_seconds, health, self.backup)
            member.beacon.reattach(self.beacon)  # A crash ends the worker.
            self.groups[id] = member
            await member.start()
        return self.groups[id]

    async def leave_unread(self) -> None:
        """Give up the topics, and the groups, that no agent reads any more."""
        deserted = [self.groups.pop(id) for id, one in list(self.groups.items()) if one.is_deserted]
        for member in self.groups.values():
            member.unsubscribe_unread()
        await asyncio.shield(asyncio.gather(*(member.stop() for member in deserted)))

    async def on_start(self) -> None:
        self.add_future(login_of(self.broker).watch(self.name, self.health))
        self.add_future(self.topics.run())

    async def on_stop(self) -> None:
        """All groups drain and commit against the same deadline."""
        await asyncio.gather(*(group.stop() for group in self.groups.values()))
