"""A connection to an MQTT broker, on the event loop. It never acknowledges unasked."""

import asyncio
import secrets
import ssl
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.subscribeoptions import SubscribeOptions

from metroline.config.servers import ServerSettings
from metroline.connectors.servers.session import (
    PublishMqtt,
    Refused,
    RefusedForGood,
    ServerDown,
    Session,
)
from metroline.core.threads import in_thread

KEEP_ALIVE_SECONDS = 15
#: How many messages the broker may send that are not acknowledged yet.
WINDOW = 10_000
PACKETS_A_TURN = 200
_LARGEST_PACKET = 268_435_455
#: Of a PUBLISH, beside its topic and payload, at most.
_PACKET_OVERHEAD = 10
_NEVER_EXPIRES = 0xFFFFFFFF


_unpack_strictly: Any = Properties.unpack


def _unpack(properties: Any, buffer: bytes) -> Any:
    """The library hangs up on a message whose property it dislikes, such as a text with a byte
    order mark. The broker would send it again for ever, so such properties are passed over.
    """
    try:
        return _unpack_strictly(properties, buffer)
    except Exception:  # It has several kinds for that, with no common base.
        if properties.packetType != PacketTypes.PUBLISH:
            raise
        return properties, sum(VariableByteIntegers.decode(buffer))  # type: ignore[no-untyped-call]


Properties.unpack = _unpack  # type: ignore[method-assign]


class Mqtt(Session):
    """With a `client_id`, the broker keeps its session, and `on_message` gets what arrives."""

    def __init__(
        self,
        settings: ServerSettings,
        _: Path | None = None,
        client_id: str | None = None,
        on_message: Callable[[paho.MQTTMessage], None] = lambda _: None,
    ) -> None:
        self._settings, self._is_kept = settings, bool(client_id)
        self._is_v5 = settings.mqtt_version == "5"
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id or f"metroline{secrets.token_hex(7)}",
            clean_session=None if self._is_v5 else not client_id,
            protocol=paho.MQTTv5 if self._is_v5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        self._loop = asyncio.get_running_loop()
        #: Done once the connection has ended, with the cause.
        self.ended: asyncio.Future[str] = self._loop.create_future()
        #: Whether the broker still had the session.
        self.has_resumed = False
        #: The broker's answers that are awaited, by packet id. That of the connection is 0.
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._socket: int | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._packets = 0
        #: What the broker says that it takes. It hangs up on all of us for one that is beyond that.
        self._largest_packet, self._window = _LARGEST_PACKET, asyncio.Semaphore(WINDOW)

        def deliver(_client: object, _data: object, message: paho.MQTTMessage) -> None:
            self._packets += 1
            on_message(message)

        client.on_message = deliver
        client.on_connect = self._on_connect
        client.on_publish = client.on_subscribe = client.on_unsubscribe = self._on_answer
        client.on_socket_close = lambda *_: self._detach()
        client.on_disconnect = lambda _c, _d, _f, why, _p: self._end(f"it has hung up ({why})")

    async def open(self) -> None:
        client, settings = self._client, self._settings
        client.connect_timeout = settings.timeout.total_seconds()
        if settings.user:
            client.username_pw_set(settings.user, settings.secret)
        if settings.place.scheme == "mqtts":
            client.tls_set_context(settings.tls or ssl.create_default_context())
        properties = None
        if self._is_v5 and self._is_kept:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval, properties.ReceiveMaximum = _NEVER_EXPIRES, WINDOW
        clean: bool | Literal[3] = (
            not self._is_kept if self._is_v5 else paho.MQTT_CLEAN_START_FIRST_ONLY
        )
        address = (settings.host, settings.port, KEEP_ALIVE_SECONDS)

        def connect() -> None:
            client.connect(*address, clean_start=clean, properties=properties)
            if self.ended.done() and (late := client.socket()):
                late.close()

        # With this callback the library leaves writing to us. So a thread that connects after its
        # caller has given up sends nothing, and cannot take the session from its next owner.
        client.on_socket_register_write = lambda *_: None
        await in_thread(connect)
        if not (connected := client.socket()):
            raise ConnectionError(0, "it has hung up")
        self._socket = connected.fileno()
        self.set_reading(True)
        self._keep_alive()
        if (answer := await self._answer_to(0)).is_failure:
            raise ServerDown(f"it refuses the connection: {answer}")

    @property
    def is_open(self) -> bool:
        return not self.ended.done()

    def set_reading(self, is_on: bool) -> None:
        if self._socket is not None and is_on:
            self._loop.add_reader(self._socket, self._read)
        elif self._socket is not None:
            self._loop.remove_reader(self._socket)

    def _read(self) -> None:
        """The library reads one packet a call, and TLS may hold more than the socket shows."""
        for _ in range(PACKETS_A_TURN):
            before = self._packets
            self._client.loop_read()
            if self._packets == before or self._socket is None:
                break
        if isinstance(secured := self._client.socket(), ssl.SSLSocket) and secured.pending():
            self._loop.call_soon(self._read)
        self._write()

    def _write(self) -> None:
        if self._socket is not None and self._client.want_write():
            self._client.loop_write()
        if self._socket is not None and self._client.want_write():
            self._loop.add_writer(self._socket, self._write)
        elif self._socket is not None:
            self._loop.remove_writer(self._socket)

    def _keep_alive(self) -> None:
        self._timer = self._loop.call_later(1, self._keep_alive)
        self._client.loop_misc()
        self._write()

    def _on_connect(self, _c: object, _d: object, flags: Any, answer: Any, told: object) -> None:
        self.has_resumed = flags.session_present
        self._largest_packet = getattr(told, "MaximumPacketSize", _LARGEST_PACKET)
        self._window = asyncio.Semaphore(getattr(told, "ReceiveMaximum", WINDOW))
        self._on_answer(_c, _d, 0, answer, told)

    def _on_answer(self, _c: object, _d: object, id: int, answer: Any, _p: object) -> None:
        if (awaited := self._awaited.get(id)) and not awaited.done():
            awaited.set_result(answer)

    async def _answer_to(self, id: int | None) -> Any:
        if id is None or self.ended.done():
            raise ConnectionError(0, "it has hung up")
        self._awaited[id] = awaited = self._loop.create_future()
        try:
            self._write()
            async with asyncio.timeout(self._settings.timeout.total_seconds()):
                await asyncio.wait([awaited, self.ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._awaited[id]
        if not awaited.done():
            raise ConnectionError(0, self.ended.result())
        return awaited.result()

    async def perform(self, request: PublishMqtt) -> None:
        size = len(request.topic.encode()) + len(request.payload) + _PACKET_OVERHEAD
        if size > self._largest_packet:
            raise RefusedForGood(f"it takes no message of over {self._largest_packet:,} bytes")
        async with self._window:
            sent = self._client.publish(request.topic, request.payload, 1, request.retain)
            answer = await self._answer_to(sent.mid)
        if answer.is_failure:
            raise Refused(f"it refuses the message: {answer}")

    async def subscribe(self, filters: Collection[str], former: Collection[str]) -> None:
        for one in filters:
            # A retained message comes only when the subscription is new.
            options = SubscribeOptions(1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
            asked = (
                self._client.subscribe(one, options=options)
                if self._is_v5
                else self._client.subscribe(one, 1)
            )
            [granted] = await self._answer_to(asked[1])
            if granted.value != 1:
                raise Refused(f"it does not grant QoS 1 on {one}: {granted}")
        if gone := [one for one in former if one not in filters]:
            await self._answer_to(self._client.unsubscribe(gone)[1])

    def acknowledge(self, messages: Collection[paho.MQTTMessage]) -> None:
        for message in messages if self.is_open else ():
            self._client.ack(message.mid, message.qos)
        self._write()

    def _detach(self) -> None:
        if self._socket is not None:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
        self._socket = None

    def _end(self, cause: str) -> None:
        if not self.ended.done():
            self.ended.set_result(cause)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._socket is not None:
            connected = self._client.socket()
            self._client.disconnect()
            self._client.loop_write()
            self._detach()
            if connected:
                connected.close()
        self._end("it was closed")


SESSION = Mqtt
