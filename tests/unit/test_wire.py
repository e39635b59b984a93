"""Where we reach below aiokafka's public face."""

import asyncio
import socket
import struct

import pytest
import uvloop
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from metroline.kafka.client import Link


class Unintroduced(Link):
    async def _do_version_lookup(self):
        self._versions = {MetadataRequest.API_KEY: (0, 9)}


@pytest.mark.parametrize("turns", range(6))
def test_a_reset_is_a_connection_error_at_every_turn_of_the_event_loop(turns):
    async def send_after_a_reset(server):
        link = Unintroduced(*server.getsockname())
        await link.connect()
        with server.accept()[0] as peer:
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        for _ in range(turns):
            await asyncio.sleep(0)
        await link.send(MetadataRequest([]))

    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(KafkaConnectionError):
        uvloop.run(send_after_a_reset(server))
