"""Feeds the agents that a user declares on the app from our lanes, and writes what they send."""

import asyncio
from typing import TYPE_CHECKING, Any, NoReturn, cast

import faust
from faust.exceptions import DecodeError
from faust.types import TP, ChannelT, EventT, FutureMessage, Message, RecordMetadata, StreamT

from metroline.core.errors import UsageError
from metroline.core.run_context import RunContext
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.gate import Gate
from metroline.gate.inlet import Chunk, Feed
from metroline.host.agents import message_of
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.records import HeldUp, Outgoing, Record, not_unpacked

if TYPE_CHECKING:
    from metroline.host.app import Host

#: Records that an agent has been given, and has not acknowledged.
MOST_UNACKED = 1000
WAITING_BYTES = 4 << 20


class Topic(faust.Topic):
    async def publish_message(self, fut: FutureMessage, wait: bool = False) -> FutureMessage:
        """It returns once the broker has confirmed the record, or raises NotWritten."""
        sent: Any = fut.message
        topic = sent.channel if isinstance(sent.channel, str) else sent.channel.get_topic_name()
        headers = list(sent.headers.items()) if isinstance(sent.headers, dict) else sent.headers
        record = Outgoing(sent.key, sent.value, headers or (), sent.partition)
        await cast("Host", self.app).sender.send(topic, record)
        fut.set_result(RecordMetadata(topic, -1, TP(topic, -1), -1))  # The place is not known.
        return fut

    def send_soon(self, **_: Any) -> NoReturn:
        raise UsageError("send_soon would not wait for the broker. Use `await topic.send(...)`.")

    def derive_topic(self, **_: Any) -> NoReturn:
        raise UsageError("group_by is not supported. Send to a topic, and give that its own agent.")

    async def declare(self) -> None:
        """Like a flow's source, it is created if `create-topics` says so."""


class Agent(faust.Agent):
    """A record is finished once its event is acknowledged, unless the agent has failed on it."""

    def __init__(self, fun: Any, *, on_error: Any = None, **options: Any) -> None:
        async def failed(agent: Any, error: BaseException) -> None:
            # Faust acknowledges the event of a failed agent too, but only after this.
            if self._inbox is not None:
                self._inbox.queue.clear()
            while self.unacked:
                if not (ack := self.unacked.popitem()[1]).done():
                    ack.set_exception(HeldUp(f"{self.name} raised {type(error).__name__}"))
            if on_error:
                await on_error(agent, error)

        self.unacked: dict[Message, asyncio.Future[None]] = {}
        self._inbox: Any = None
        super().__init__(fun, on_error=failed, **options)

    def stream(
        self, channel: ChannelT[Any] | None = None, *places: Any, **options: Any
    ) -> StreamT[Any]:
        if isinstance(self.channel, Topic):
            self._inbox = channel = self._inbox or aiter(self.channel)
        return super().stream(channel, *places, **options)

    async def read_from(self, connection: Connection) -> None:
        topic: Any = self.channel
        if topic.pattern or self.isolated_partitions:
            raise UsageError(f"{self.name}: patterns and isolated_partitions are not supported.")
        specs = [TopicSpec(name) for name in topic.topics]
        await connection.topics.need(self.name, specs).met.wait()
        gate, mode = Gate(MOST_UNACKED, WAITING_BYTES), DeliveryMode(self._deliver, "none")

        def admit(chunk: Chunk) -> None:
            gate.admit(chunk, mode)
            chunk.feed.arrived()

        async def serve(lane: Lane) -> None:
            await Feed(lane).run(admit, lane.chunks())

        group = await connection.group(f"{self.app.conf.id}-{self.name}")
        for name in topic.topics:
            await group.read(name, serve, connection.broker.offset_reset)

    async def _deliver(self, lane: Lane, record: Record, context: RunContext) -> None:
        if not_unpacked(record.headers):
            raise HeldUp(f"offset {record.offset} is in a batch that is larger than max-batch")
        message = message_of(lane, record)
        try:
            event = await self._inbox.decode(message, propagate=True)
        except DecodeError:
            raise HeldUp(f"{self.name} cannot decode offset {record.offset}") from None
        self.unacked[message] = ack = asyncio.get_running_loop().create_future()
        try:
            await self._inbox.put(event)
            await ack
        finally:
            self.unacked.pop(message, None)


class Acks(faust.Sensor):
    """Faust's compiled streams tell of an acknowledgement only through sensors."""

    def __init__(self, agents: list[Agent]) -> None:
        super().__init__()
        self._agents = agents

    def on_stream_event_out(
        self, tp: TP, offset: int, stream: StreamT[Any], event: EventT[Any], state: Any = None
    ) -> None:
        for agent in self._agents if event.message.acked else ():
            if (ack := agent.unacked.get(event.message)) and not ack.done():
                ack.set_result(None)
