"""Reads topics for a key in another process, so that the flows keep the interpreter's lock.

Every partition is read: a producer can choose any, and a topic can have grown.
"""

import asyncio
import io
import os
import pickle
import ssl
import sys
from collections import defaultdict
from typing import Any, Literal, NamedTuple

import msgspec
from pydantic import BaseModel

from metroline.config.brokers import Broker
from metroline.config.logins import Kerberos
from metroline.connectors.registry.registry import Registry
from metroline.delivery.due_times import DueTimeFilter
from metroline.http import Http
from metroline.kafka import retry_headers
from metroline.kafka.auth.login import login_of
from metroline.kafka.errors import describe
from metroline.kafka.key_scanner import KeyScanner
from metroline.kafka.records import Record, TopicPartition
from metroline.kafka.retry_headers import Origin, Retry
from metroline.operations.find.wanted import Wanted

READ_SECONDS = 20.0
#: To start the process, and to get its answer.
SLACK_SECONDS = 8.0
#: Of one topic, the newest so many are kept.
MOST_HITS = 5000
#: On a core that it shares with a busy worker, Linux then gives it a seventh.
NICENESS = 8
ERROR_CHARACTERS = retry_headers.MAX_MESSAGE_BYTES

TopicKind = Literal["source", "schedule", "failures"]


class ScanOrder(NamedTuple):
    typed: str
    connection: str
    broker: Broker
    ranges: dict[TopicPartition, tuple[int, int]]
    #: By topic. One flow's DLT can be another's source, and then it counts as `failures`.
    kinds: dict[str, TopicKind]
    #: The topics whose keys have schemas.
    framed: set[str]
    #: Those of the flows that read these topics.
    key_formats: set[str]


class Hit(NamedTuple):
    """A record of the key. Or, with no key, a dead letter that was too large to be copied."""

    topic_partition: TopicPartition
    offset: int
    timestamp: int
    key: bytes | None
    retry: Retry
    renewal: str
    error: str | None
    #: The leader epoch of its record.
    epoch: int | None = None


class ScanResult(msgspec.Struct):
    hits: dict[str, list[Hit]] = {}
    #: By topic, why it may have more of them.
    unread: dict[str, str] = {}
    #: The topics that have more than are kept.
    overfull: set[str] = set()


async def read(order: ScanOrder) -> ScanResult:
    try:
        return await _ask_a_process(order) if order.ranges else ScanResult()
    except TimeoutError:
        cause = "the search took too long"
    except OSError as error:
        cause = f"the process that reads it failed ({error})"
    return ScanResult(unread={tp.topic: cause for tp in order.ranges})


async def _ask_a_process(order: ScanOrder) -> ScanResult:
    """The order holds logins, so it goes through a pipe."""
    _Pickler(asked := io.BytesIO()).dump(order)
    command = f"import os; os.nice({NICENESS}); import {__name__} as it; it.main()"
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-c", command, stdin=pipe, stdout=pipe
    )
    try:
        async with asyncio.timeout(READ_SECONDS + SLACK_SECONDS):
            answer, _ = await child.communicate(asked.getvalue())
    finally:
        if child.returncode is None:
            child.kill()
    if child.returncode:
        raise OSError(f"status {child.returncode}. The worker's log has the details")
    return msgspec.msgpack.decode(answer, type=ScanResult)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Settings go without their TLS contexts, which are made again when they are needed."""
        if not isinstance(value, BaseModel):
            return NotImplemented
        fields = {k: v for k, v in vars(value).copy().items() if not isinstance(v, ssl.SSLContext)}
        if isinstance(value, Kerberos):  # It shares the worker's ticket, through KRB5CCNAME.
            fields["keytab"] = None
        return _rebuild, (type(value), value.model_fields_set, fields)


def _rebuild(kind: type[BaseModel], given: set[str], fields: dict[str, Any]) -> BaseModel:
    vars(model := kind.model_construct(given, **fields)).update(fields)
    return model


def main() -> None:
    order = pickle.load(sys.stdin.buffer)
    sys.stdout.buffer.write(msgspec.msgpack.encode(asyncio.run(_read_local(order))))
    sys.stdout.flush()
    os._exit(0)  # Closing a client can last as long as a broker is away.


async def _read_local(order: ScanOrder) -> ScanResult:
    try:
        await login_of(order.broker).require()
    except ConnectionError as error:
        return ScanResult(unread={tp.topic: describe(error) for tp in order.ranges})
    wanted, http, settings = (
        Wanted(order.typed, order.key_formats),
        Http(),
        order.broker.schema_registry,
    )
    registry = Registry(order.connection, settings, http) if settings and order.framed else None
    sources = [topic for topic in order.framed if order.kinds[topic] != "failures"]

    async def choose(topic: str, keys: set[bytes | None]) -> set[bytes | None]:
        chosen = wanted.among(keys) | (keys & {None} if order.kinds[topic] == "failures" else set())
        if registry and topic in order.framed:
            # A retry or a dead letter has the schema id that it had on its source.
            origins = [topic] if topic in sources else sources
            registries = [registry.about(f"{origin}-key") for origin in origins]
            chosen.update([key for key in keys if await wanted.is_key(key, registries)])
        return chosen

    scanner, reading = KeyScanner(order.broker, order.ranges), ScanResult(defaultdict(list))
    due_filters: dict[str, DueTimeFilter] = defaultdict(DueTimeFilter)
    async for tp, record, epoch in scanner.records(choose, READ_SECONDS):
        is_due = order.kinds[tp.topic] == "schedule"
        kept = due_filters[tp.topic].passed(record) if is_due else record
        if kept and (kept.key is not None or retry_headers.left_out(kept)):
            hit = _hit(tp, kept, order.kinds[tp.topic])
            reading.hits[tp.topic].append(hit._replace(epoch=epoch))
            _trim(reading, tp.topic, 2 * MOST_HITS)
    for topic in reading.hits:
        _trim(reading, topic, MOST_HITS)
    for cause in wanted.trouble.values():
        reading.unread |= dict.fromkeys(order.framed, f"its keys cannot be decoded: {cause}")
    reading.unread |= {tp.topic: cause for tp, cause in scanner.unread.items()}
    await http.close()
    return reading


def _hit(topic_partition: TopicPartition, record: Record, kind: TopicKind) -> Hit:
    retry, failure = Retry(Origin(*topic_partition, *record[3:6]), None, None, None), None
    if kind == "failures":
        retry, failure = retry_headers.read_dead(topic_partition, record)
    error = (failure.message or failure.type)[:ERROR_CHARACTERS] if failure else None
    renewal = retry_headers.renewal_of(record.headers) if kind == "failures" else ""
    return Hit(topic_partition, record.offset, record.timestamp, record.key, retry, renewal, error)


def _trim(reading: ScanResult, topic: str, above: int) -> None:
    if len(hits := reading.hits[topic]) > above:
        hits.sort(key=lambda hit: hit.timestamp)
        del hits[:-MOST_HITS]
        reading.overfull.add(topic)
