"""An MQTT subscription with a kept session. A message is acknowledged once Kafka has it."""

import asyncio
from typing import TYPE_CHECKING

import msgspec

from metroline.config.sources import filters_overlap
from metroline.connectors.servers.session import ServerUnavailable
from metroline.core.errors import Failure
from metroline.kafka.records import Outgoing
from metroline.sources.owned import OwnedSource
from metroline.sources.source import Arrival, Records
from metroline.sources.writer import SourceWriter

if TYPE_CHECKING:
    from paho.mqtt.client import MQTTMessage

#: Beyond either, nothing is read from the broker until Kafka has caught up.
MOST_MESSAGES = 20_000
MOST_BYTES = 16 << 20
_FILTERS = "mqtt-filters"


class MqttSubscription(OwnedSource):
    @property
    def place(self) -> str:
        assert self.settings.mqtt
        return f"{self.settings.server}:{', '.join(self.settings.mqtt.topic)}"

    def play(self, arrival: Arrival) -> Records:
        assert self.settings.mqtt
        filters = self.settings.mqtt.topic
        if not (arrival.name and any(filters_overlap(one, arrival.name) for one in filters)):
            raise Failure(f"its name must be an MQTT topic that matches {' or '.join(filters)}")
        return [self._record(arrival.name, arrival.content)]

    def _record(self, topic: str, payload: bytes) -> tuple[str, Outgoing]:
        return self.reading(name := topic.encode(), payload, [("mqtt.topic", name)])

    async def run(self, writer: SourceWriter) -> None:
        from metroline.connectors.servers.mqtt import Mqtt

        mqtt, waiting, size = self.settings.mqtt, list["MQTTMessage"](), 0
        assert mqtt
        has_news = asyncio.Event()

        def take(message: "MQTTMessage") -> None:
            nonlocal size
            waiting.append(message)
            has_news.set()
            if (size := size + len(message.payload)) > MOST_BYTES or len(waiting) > MOST_MESSAGES:
                session.set_reading(False)

        client_id = mqtt.client_id or f"{self.config.id}-{self.name}"
        session = Mqtt(self.server.settings, None, client_id, take)
        session.ended.add_done_callback(lambda _: has_news.set())
        async with self.server.own_session(session):
            former = msgspec.json.decode(writer.position.get(_FILTERS, b"[]"), type=tuple[str, ...])
            if former and not session.has_resumed:
                self.note_error(
                    f"{self.server.name} no longer had the session {client_id}, so what was "
                    "published meanwhile is lost. Have the broker keep its sessions on disk"
                )
            # Its answer may come behind all that the broker has kept, so that is taken meanwhile.
            subscribing = asyncio.create_task(session.subscribe(mqtt.topic, former))
            subscribing.add_done_callback(lambda _: has_news.set())
            try:
                while session.is_open:
                    await has_news.wait()
                    has_news.clear()
                    taken, waiting, size, moves = waiting, [], 0, {}
                    session.set_reading(True)
                    if subscribing.done() and session.is_open:
                        subscribing.result()
                        if former != mqtt.topic:
                            moves[_FILTERS] = msgspec.json.encode(former := mqtt.topic)
                    await writer.commit(
                        [self._record(m.topic, bytes(m.payload)) for m in taken], moves
                    )
                    session.acknowledge(taken)
                    if subscribing.done() and session.is_open and not subscribing.exception():
                        self.is_working()
            finally:
                subscribing.cancel()
                await asyncio.gather(subscribing, return_exceptions=True)  # The session has ended.
            raise ServerUnavailable(session.ended.result())
