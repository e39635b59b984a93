"""A Faust app for one consumer group on one connection, whose agents are given whole lanes.

Faust's own consumer, producer, acknowledgements and table recovery never start here. They can
commit past a failed or unfinished record, and one waiting agent stalls them all.
"""

import asyncio
from collections.abc import Iterable

import faust
from faust.app import BootStrategy as FaustBootStrategy
from faust.types import TP, Message, ServiceT, StreamT, TopicT

from metroline.config.brokers import Broker, OffsetReset
from metroline.health import Health
from metroline.kafka.lane import Lane, Serve
from metroline.kafka.member import Member
from metroline.kafka.records import Place


class Group(faust.App):
    class BootStrategy(FaustBootStrategy):
        def server(self) -> Iterable[ServiceT]:
            return [self.app.agents]

    def __init__(self, id: str, connection: str, broker: Broker, url: str, health: Health) -> None:
        super().__init__(id, web_enabled=False, loop=asyncio.get_running_loop())
        self.member = Member(id, connection, broker, url, health, self._hand_over)
        self._channels: dict[Place, TopicT] = {}

    async def read(self, topic: str, serve: Serve, offset_reset: OffsetReset = "earliest") -> None:
        """Add the agent for a topic. `serve` runs once for each lane, until that closes."""
        if topic in self.agents:
            raise ValueError(f"{topic} already has an agent; a second one needs its own group")

        # The lane bounds the queue, and does the acknowledging.
        @self.agent(self.topic(topic, acks=False), name=topic, isolated_partitions=True)
        async def agent(lanes: StreamT[Lane]) -> None:
            async for lane in lanes:
                await lane.run(serve)

        await agent.maybe_start()
        self.agents.update_topic_index()  # type: ignore[attr-defined]
        self.member.add_topic(topic, offset_reset)

    async def _hand_over(self, lane: Lane) -> None:
        # Actors are never stopped, they only go idle: Faust restarts one that it cancels.
        if lane.place not in self._channels:
            partition = TP(*lane.place)
            await self.agents.on_rebalance(set(), {partition})
            self._channels[lane.place] = next(
                channel for channel in self.topics if channel.active_partitions == {partition}
            )
        carrier = Message(*lane.place, 0, 0, 0, None, None, None, None, generation_id=0)
        self._channels[lane.place].queue.put_nowait(self.create_event(None, lane, None, carrier))

    async def on_first_start(self) -> None:
        """Faust would create a data directory, which only tables need."""

    async def on_started(self) -> None:
        self.consumer_generation_id = 0
        self.flow_control.resume()  # Faust leaves this to table recovery.
        await self.add_runtime_dependency(self.member)

    async def on_stop(self) -> None:
        """Faust would wait for streams and for its producer here, with no deadline."""
        await self.member.stop()
