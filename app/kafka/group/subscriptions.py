"""What one agent reads, in whichever groups, so that it can stop while the others go on."""

import asyncio
from collections import defaultdict

from metroline.config.brokers import OffsetReset
from metroline.kafka.group.member import Member
from metroline.kafka.lane import Serve


class Subscriptions:
    def __init__(self) -> None:
        self._topics: dict[Member, list[str]] = defaultdict(list)

    async def read(
        self, group: Member, topic: str, serve: Serve, reset: OffsetReset | None = None
    ) -> None:
        await group.read(topic, serve, reset)
        self._topics[group].append(topic)

    async def drain(self) -> None:
        """Return once all their lanes have ended."""
        await asyncio.gather(*(group.stop_reading(its) for group, its in self._topics.items()))
