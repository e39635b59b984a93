"""Runs each of our agents as a Faust agent, fed through a Faust channel."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

import faust
from faust.types import TP, AgentT, ChannelT, Message, SensorT, StreamT

from metroline.gate.inlet import Chunk, Inlet
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record


class LaneChannel(faust.Channel[Chunk]):
    """Lanes fill it, and not Faust's consumer. An event's value is a chunk of records."""

    topic = ""

    def get_topic_name(self) -> str:
        return self.topic

    def clone(self, **options: Any) -> ChannelT[Chunk]:
        """It has one reader, which must get what was put before it began to read."""
        options["queue"] = self.queue
        return super().clone(**options)


def message_of(lane: Lane, record: Record) -> Message:
    key, value, headers, offset, timestamp, kind, _ = record
    when, content = (timestamp / 1000, kind), (list(headers), key, value, None)
    tp = TP(*lane.topic_partition)
    return Message(*tp, offset, *when, *content, tp=tp, generation_id=0)  # type: ignore[arg-type]


def declare(app: faust.App, inlet: Inlet, sensors: Sequence[SensorT]) -> AgentT[Chunk]:
    """Every sensor sees each chunk as a stream event, and `sensors` each record as a message."""
    channel = LaneChannel(app, maxsize=0, loop=app.loop)  # Each lane puts one chunk at a time.
    channel.topic = inlet.topic

    def put(chunk: Chunk) -> None:
        carrier = message_of(chunk.feed.lane, chunk.records[0])
        carrier.acked = True  # The lane does that, for each record by itself.
        channel.queue.put_nowait(app.create_event(None, chunk, None, carrier))

    async def chunks_of(stream: StreamT[Chunk]) -> AsyncIterator[Chunk]:
        async for chunk in stream:
            for record in chunk.records if sensors else ():
                _show(sensors, chunk.feed.lane, record)
            yield chunk

    async def agent(stream: StreamT[Chunk]) -> None:
        await inlet.run(chunks_of(stream))

    inlet.put, agent.__doc__, name = put, inlet.help, inlet.name
    while name in app.agents:  # A flow can have any name.
        name += "+"
    return app.agent(channel, name=name)(agent)


def _show(sensors: Sequence[SensorT], lane: Lane, record: Record) -> None:
    message = message_of(lane, record)
    lane.on_finish[record.offset] = partial(_show_finished, sensors, message)
    for sensor in sensors:
        sensor.on_message_in(message.tp, message.offset, message)


def _show_finished(sensors: Sequence[SensorT], message: Message) -> None:
    for sensor in sensors:
        sensor.on_message_out(message.tp, message.offset, message)
