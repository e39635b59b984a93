"""Writes records, and says of each whether the broker has confirmed it."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException

from metroline.config.brokers import Broker
from metroline.core.errors import Failure
from metroline.core.threads import in_background, in_thread
from metroline.core.waiting import wait_at_most
from metroline.kafka.auth.login import login_of
from metroline.kafka.client import CALL_SECONDS, settings_of
from metroline.kafka.errors import IN_DOUBT, OF_THE_BATCH, TOO_LARGE, describe, why_unreachable
from metroline.kafka.records import Outgoing
from metroline.message import Headers

#: For one record, with all of its resends.
CONFIRM_SECONDS = 30
#: How long records that were sent together wait for each other.
TOGETHER_SECONDS = 0.25
#: Before compression.
BATCH_BYTES = 256 << 10
#: A client never forgets a topic, and a topic's name can come from a template.
MOST_TOPICS = 1000
UNHEARD = logging.Logger("librdkafka", logging.CRITICAL + 1)
#: For a record that librdkafka only takes for written. Like any timeout, it leaves that in doubt.
_NEVER_CONFIRMED = KafkaError(KafkaError._MSG_TIMED_OUT)

T = TypeVar("T")
#: Is given the record's tag, a KafkaError or None, and librdkafka's message.
Report = Callable[[T, Any, Any], None]


class NotWritten(Failure):
    """The broker has not confirmed a record."""

    #: True after a timeout or a lost connection, when the record may be on the topic all the same.
    may_be_written = False


class RecordTooLarge(NotWritten):
    pass


class Sender(Protocol):
    def send(self, topic: str, record: Outgoing) -> asyncio.Future[None]:
        """The future ends once the broker has confirmed the record, or raises NotWritten."""


class Client:
    """One producer of librdkafka. Reports are collected on the loop: on a thread, each would take
    the interpreter's lock from it.
    """

    def __init__(self, broker: Broker, settings: dict[str, Any]) -> None:
        common = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # As Kafka's Java client chooses.
            "compression.type": broker.compression,
            "linger.ms": 1,
            "batch.size": BATCH_BYTES,
            "message.max.bytes": 1_000_000_000,  # The topic decides, after compression.
            "message.timeout.ms": CONFIRM_SECONDS * 1000,
            "queue.buffering.max.messages": 0,  # Each caller awaits its records.
            "queue.buffering.max.kbytes": 2**31 - 1,
            "error_cb": self._note,
            "logger": UNHEARD,  # Or a fatal error is printed, whatever the level.
        }
        self.login = login_of(broker)
        self.edition = self.login.edition
        self.producer = ck.Producer(settings_of(broker) | common | settings)
        #: Once it is set, this client can write nothing more.
        self.fatal_error: KafkaError | None = None
        #: Why the last connection to a broker has failed.
        self.connection_error = KafkaError(KafkaError.NO_ERROR)
        self._loop = asyncio.get_running_loop()
        self._is_collecting = self._is_closing = self._is_purging = False
        self._idle_rounds = 0

    def write(self, topic: str, record: Outgoing, report: Report[T], tag: T) -> None:
        """`report` is called once, and must not raise. `tag` tells it which record is meant."""
        partition = -1 if record.partition is None else record.partition
        headers = _plain(record.headers) if record.headers else None
        check = partial(_check_report, report, tag)
        try:  # Keywords would double its cost.
            self.producer.produce(
                topic, record.value, record.key, partition, check, None, record.timestamp, headers
            )
        except KafkaException as error:
            self._note(error.args[0])
            report(tag, error.args[0], None)
        if not self._is_collecting:
            self._is_collecting, self._idle_rounds = True, 0
            self._loop.call_later(0.001, self._collect)

    def _collect(self) -> None:
        reports = 0
        try:
            reports = self.producer.poll(0)
        except KafkaException as error:
            self._note(error.args[0])
        # Each time, since records that come back from a request would wait for a retry. The
        # binding inverts `blocking`: with False it waits for every broker's thread, without end.
        if self.fatal_error or self._is_purging:
            self.producer.purge(in_flight=self._is_purging, blocking=True)
        self._idle_rounds = 0 if reports else self._idle_rounds + 1
        self._is_collecting = bool(len(self.producer))
        if self._is_collecting:
            self._loop.call_later(0.001 if self._idle_rounds < 200 else 0.005, self._collect)
        elif self._is_closing:
            self.close()

    def _note(self, error: KafkaError) -> None:
        if error.fatal() or error.name() == "_FATAL":
            self.fatal_error = self.fatal_error or error
        elif error.name() in ("_TRANSPORT", "_RESOLVE", "_SSL", "_AUTHENTICATION"):
            self.connection_error = error

    def purge(self) -> None:
        """Have all that is not reported yet fail."""
        self._is_purging = True

    def close(self) -> None:
        """What has been written is still reported."""
        self._is_closing = True
        if (
            not self._is_collecting
            and (producer := self.__dict__.pop("producer", None)) is not None
        ):
            in_background([producer].clear)


def _check_report(report: Report[T], tag: T, error: Any, message: Any) -> None:
    """Only a report with an offset is a broker's confirmation.

    When a batch waits for a retry and the next one succeeds, librdkafka reports both as written,
    since a broker would refuse a gap. But a broker takes any sequence number from a producer that
    the partition does not know yet (KAFKA-14359), so the first batch may be missing.
    """
    report(tag, _NEVER_CONFIRMED if error is None and message.offset() is None else error, message)


def _plain(headers: Headers) -> Any:
    """The client takes only a list, and crashes on a name that cannot be UTF-8."""
    for name, _ in headers:
        if not (name.isascii() and type(headers) is list):
            return [(name.encode(errors="replace").decode(), value) for name, value in headers]
    return headers


class Producer:
    """A record fails only for its own sake, and a partition in trouble delays no other."""

    def __init__(self, connection: str, broker: Broker) -> None:
        self._connection = connection
        self._broker = broker
        #: By whether each record goes in a batch of its own. Each is made at its first record,
        #: since a user who may only read gets no producer id.
        self._clients: dict[bool, Client] = {}
        self._topics: set[str] = set()

    def send(self, topic: str, record: Outgoing) -> asyncio.Future[None]:
        if topic not in self._topics:
            self._note_topics({topic})
        confirmed = asyncio.get_running_loop().create_future()
        self._write(False, topic, record, confirmed)
        return confirmed

    async def send_all(
        self, records: Mapping[int, tuple[str, Outgoing]]
    ) -> dict[int, asyncio.Future[None]]:
        """Return a future, as `send` does, for each record that fails or is slow to confirm."""
        self._note_topics({topic for topic, _ in records.values()})
        loop = asyncio.get_running_loop()
        try:
            client = self._client(False)
        except KafkaException as error:
            refused = {index: loop.create_future() for index in records}
            for confirmed in refused.values():
                confirmed.set_exception(self._no_client(error))
            return refused
        unreported, reported = set(records), asyncio.Event()
        apart: dict[int, asyncio.Future[None]] = {}

        def report(index: int, error: Any, message: Any) -> None:
            if error is not None or index in apart:
                confirmed = apart.setdefault(index, loop.create_future())
                self._report((False, client, *records[index], confirmed), error, message)
            unreported.discard(index)
            if not unreported:
                reported.set()

        write = client.write
        for index, (topic, record) in records.items():
            write(topic, record, report, index)
        await wait_at_most(TOGETHER_SECONDS if unreported else 0, reported.wait())
        apart.update({index: loop.create_future() for index in unreported})
        return apart

    async def why_unreachable(self) -> str | None:
        """None if any broker answers. This client knows them all, and not only `servers`."""
        try:
            client = self._client(False)
        except KafkaException:  # Each write then fails by itself, and says why.
            return None
        ask = partial(client.producer.list_topics, min(self._topics, default=None), CALL_SECONDS)
        for _ in range(2):  # A broker that hangs is disconnected, so the next try asks another.
            with suppress(KafkaException):
                await in_thread(ask)
                return None
        return why_unreachable(self._broker, client.connection_error)

    def _note_topics(self, topics: set[str]) -> None:
        if len(self._topics) >= MOST_TOPICS and not topics <= self._topics:
            self._close()
        self._topics |= topics

    def _client(self, alone: bool) -> Client:
        client = self._clients.get(alone)
        if not client or client.fatal_error or client.edition != client.login.edition:
            if client:
                client.close()
            settings = {"batch.num.messages": 1} if alone else {}
            self._clients[alone] = client = Client(self._broker, settings)
        return client

    def _no_client(self, error: KafkaException) -> NotWritten:
        """librdkafka refuses to make a client if, for example, it cannot read a certificate."""
        return NotWritten(f"cannot write to {self._connection}: {describe(error)}")

    def _write(
        self, alone: bool, topic: str, record: Outgoing, confirmed: asyncio.Future[None]
    ) -> None:
        try:
            client = self._client(alone)
        except KafkaException as error:
            if not confirmed.done():
                confirmed.set_exception(self._no_client(error))
            return
        client.write(topic, record, self._report, (alone, client, topic, record, confirmed))

    def _report(
        self,
        sent: tuple[bool, Client, str, Outgoing, asyncio.Future[None]],
        error: Any,
        _message: Any,
    ) -> None:
        alone, client, topic, record, confirmed = sent
        if confirmed.done():
            return
        if error is None:
            confirmed.set_result(None)
        elif (error is _NEVER_CONFIRMED or error.code() in OF_THE_BATCH) and not alone:
            # The record itself may not be to blame. The next of its key still waits for it.
            confirmed.get_loop().call_soon(self._write, True, topic, record, confirmed)
        else:
            confirmed.get_loop().call_soon(self._fail, client, topic, confirmed, error)

    def _fail(
        self, client: Client, topic: str, confirmed: asyncio.Future[None], error: Any
    ) -> None:
        """Runs after the poll, so that a record purged by a fatal error can name that error."""
        kind = RecordTooLarge if error.code() in TOO_LARGE else NotWritten
        cause = client.fatal_error or error
        text = f"cannot write to {topic} on {self._connection}: {describe(KafkaException(cause))}"
        refusal = kind(text)
        refusal.may_be_written = cause.code() in IN_DOUBT
        if not confirmed.done():
            confirmed.set_exception(refusal)

    def _close(self) -> None:
        self._topics.clear()
        while self._clients:
            self._clients.popitem()[1].close()

    async def close(self) -> None:
        self._close()
