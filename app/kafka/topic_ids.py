"""Tells a topic from an earlier one of the same name. aiokafka's requests are too old for that."""

from collections.abc import Collection
from io import BytesIO
from typing import Any

from aiokafka import AIOKafkaClient
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    TaggedFields,
)

_NO_ID = bytes(16)
_TEXT = CompactString("utf-8")
_NODES = CompactArray(Int32)


class _Uuid:
    encode = staticmethod(bytes)

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


def _list_of(**fields: Any) -> Any:
    return CompactArray(*fields.items(), ("tags", TaggedFields))


_PARTITIONS = _list_of(
    error=Int16, number=Int32, leader=Int32, epoch=Int32, all=_NODES, synced=_NODES, down=_NODES
)


class _MetadataResponse(Response):
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle", Int32),
        ("brokers", _list_of(node=Int32, host=_TEXT, port=Int32, rack=_TEXT)),
        ("cluster", _TEXT),
        ("controller", Int32),
        (
            "topics",
            _list_of(
                error=Int16, name=_TEXT, id=_Uuid, internal=Boolean, parts=_PARTITIONS, rights=Int32
            ),
        ),
    )


class _Metadata(RequestStruct):
    API_KEY, API_VERSION, FLEXIBLE_VERSION = 3, 10, True
    RESPONSE_TYPE = _MetadataResponse
    SCHEMA = Schema(
        ("topics", _list_of(id=_Uuid, name=_TEXT)),
        ("create", Boolean),
        ("cluster_rights", Boolean),
        ("topic_rights", Boolean),
        ("tags", TaggedFields),
    )


class _IdsRequest(Request[_Metadata]):
    API_KEY = 3

    def __init__(self, topics: Collection[str]) -> None:
        self._topics = topics

    def build(self, kind: Any) -> Any:
        return kind([(_NO_ID, topic, {}) for topic in self._topics], False, False, False, {})


async def topic_ids(client: AIOKafkaClient, node: int, topics: Collection[str]) -> dict[str, bytes]:
    """Of those that exist. Brokers before Kafka 2.8 have none."""
    try:
        response = await client.send(node, _IdsRequest(topics))
    except NotImplementedError:
        return {}
    return {name: id for error, name, id, *_ in response.topics if not error and id != _NO_ID}
