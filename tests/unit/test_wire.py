"""Where we reach below aiokafka's public face."""

import asyncio
import gc
import random
import socket
import struct

import pytest
import uvloop
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.metadata import MetadataRequest

from metroline.kafka.client import CLIENT_ID, Link
from metroline.kafka.commit_request import CommitRequest
from metroline.kafka.partitions import by_topic
from metroline.kafka.records import Place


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


def test_a_dropped_link_closes_without_an_error_in_the_log(caplog):
    async def drop_one(server):
        await Unintroduced(*server.getsockname()).connect()
        gc.collect()
        with server.accept()[0] as peer:
            peer.setblocking(False)
            return await asyncio.wait_for(asyncio.get_running_loop().sock_recv(peer, 1), 10)

    with socket.create_server(("127.0.0.1", 0)) as server:
        assert uvloop.run(drop_one(server)) == b""
    assert "Unclosed" not in caplog.text


@pytest.mark.parametrize("seed", range(20))
def test_a_commit_is_packed_as_aiokafka_would(seed):
    chance = random.Random(seed)
    places = [Place(topic, number) for topic in ("a", "b.c", "d" * 249) for number in range(9)]
    offsets = {place: chance.randrange(1 << 63) for place in chance.sample(places, seed + 1)}
    member = ("kraków", chance.randrange(-1, 1 << 31), "m" * seed)
    topics = by_topic((place, (place.partition, at, "")) for place, at in offsets.items())
    request = OffsetCommitRequest(*member, -1, topics).prepare({8: (3, 3)})
    theirs = request.build_request_header(seed, CLIENT_ID).encode() + request.encode()
    assert CommitRequest(*member).pack(seed, offsets) == len(theirs).to_bytes(4) + theirs
