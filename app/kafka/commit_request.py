"""The commit request, packed here because a strict trigger waits for one after every record.

aiokafka's schemas, and its layers above the connection, cost more than the rest of such a trigger.
"""

import asyncio
import struct
from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO

from aiokafka.protocol.api import ResponseHeader_v0
from aiokafka.protocol.commit import OffsetCommitRequest_v3, OffsetCommitResponse_v3
from aiokafka.protocol.types import Int32, Int64, String

from metroline.kafka.client import CLIENT_ID, Link
from metroline.kafka.records import Place

ErrorCodes = tuple[tuple[Place, int], ...]

_KIND = (OffsetCommitRequest_v3.API_KEY, OffsetCommitRequest_v3.API_VERSION)
_HEADER = struct.Struct(">ihhi")
#: Its number, its offset, and the length of an empty note.
_PARTITION = struct.Struct(">iqh")
_BROKERS_RETENTION = Int64.encode(-1)
_text = String().encode


class CommitRequest:
    """For one member in one generation."""

    def __init__(self, group: str, generation: int, member: str) -> None:
        self._sender = b"".join(
            (_text(CLIENT_ID), _text(group), Int32.encode(generation), _text(member))
        )

    def send(self, link: Link, offsets: Mapping[Place, int]) -> asyncio.Future[ErrorCodes]:
        """The caller bounds the wait. If the broker stays silent, a heartbeat closes the link."""
        link.raise_if_closed()
        number = link._next_correlation_id()
        link._writer.write(self.pack(number, offsets))
        answer: asyncio.Future[ErrorCodes] = link._loop.create_future()
        link._requests.append((number, _Answer, answer))
        return answer

    def pack(self, number: int, offsets: Mapping[Place, int]) -> bytes:
        topics: dict[str, list[bytes]] = {}
        for (topic, partition), offset in offsets.items():
            topics.setdefault(topic, []).append(_PARTITION.pack(partition, offset, 0))
        parts = [self._sender, _BROKERS_RETENTION, len(topics).to_bytes(4)]
        for topic, partitions in topics.items():
            parts += (_text(topic), len(partitions).to_bytes(4), *partitions)
        body = b"".join(parts)
        return _HEADER.pack(_HEADER.size - 4 + len(body), *_KIND, number) + body


@lru_cache(64)  # Nearly every answer is the same as the last.
def _error_codes(answer: bytes) -> ErrorCodes:
    topics = OffsetCommitResponse_v3.decode(answer).topics
    return tuple((Place(topic, at), code) for topic, codes in topics for at, code in codes)


class _Answer:
    """What a connection asks of a request when its answer comes."""

    parse_response_header = ResponseHeader_v0.decode

    class RESPONSE_TYPE:
        @staticmethod
        def decode(answer: BytesIO) -> ErrorCodes:
            return _error_codes(answer.read())
