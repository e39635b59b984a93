"""Writes records whose order matters, with no wait between one and the next.

The ordinary producer goes on after a refusal or a timeout, so a later record could overtake the one
that failed. This client stops for good instead, and what it has not written is sent again the
ordinary way, one record after another.
"""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from confluent_kafka import KafkaException, murmur2

from metroline.config.brokers import Broker
from metroline.core import clock
from metroline.core.threads import in_thread
from metroline.core.waiting import wait_at_most
from metroline.kafka.client import CALL_SECONDS, RETRY_SECONDS
from metroline.kafka.errors import describe
from metroline.kafka.producer import CONFIRM_SECONDS, MOST_TOPICS, TOGETHER_SECONDS, Client
from metroline.kafka.records import Outgoing

log = logging.getLogger(__name__)

#: librdkafka's gapless guarantee leaves out timeouts, so we keep the time ourselves.
_SETTINGS = {"enable.gapless.guarantee": True, "message.timeout.ms": 0}
#: A broker forgets an idle producer, and a topic can get more partitions.
MEMORY_SECONDS = 60.0
#: For the healthy partitions of a client that has been given up, before all of it is purged.
GRACE_SECONDS = 2.0

Records = Mapping[int, tuple[str, Outgoing]]
#: For each record that is not confirmed: whether it will be, or None if it was not sent.
Unconfirmed = dict[int, asyncio.Future[bool] | None]


class Pipeline:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._session: _Session | None = None
        self._resumes_at = 0.0

    async def send(self, records: Records) -> Unconfirmed:
        """On each partition, no record is written unless all before it are.

        It sends nothing until it is connected, nor for a second after a failure.
        """
        if session := self._usable_session():
            return await session.send(records)
        return dict.fromkeys(records)

    def _usable_session(self) -> "_Session | None":
        if self._session and not self._session.is_usable:
            self.close()
            self._resumes_at = clock.monotonic() + RETRY_SECONDS
        if not self._session and clock.monotonic() >= self._resumes_at:
            self._resumes_at = clock.monotonic() + RETRY_SECONDS
            try:
                self._session = _Session(Client(self._broker, _SETTINGS))
            except KafkaException as error:  # The ordinary producer fails alike, and says so.
                log.debug("No client for writes in order: %s", describe(error))
        return self._session

    def close(self) -> None:
        if session := self._session:
            self._session = None
            session.close()


class _Session:
    """One client, until its first failure."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._is_over = False
        #: By topic, how many partitions it has, and when that was asked.
        self._counts: dict[str, int] = {}
        self._asked_at: dict[str, float] = {}
        self._to_ask: set[str] = set()
        self._asking: asyncio.Task[None] | None = None
        #: When each partition last confirmed a record of this client.
        self._confirmed_at: dict[tuple[str, int], float] = {}

    @property
    def is_usable(self) -> bool:
        client = self._client
        is_current = client.edition == client.login.edition and len(self._asked_at) < MOST_TOPICS
        return is_current and not (self._is_over or client.fatal_error)

    async def send(self, records: Records) -> Unconfirmed:
        waiting = list(records.items())
        while waiting and self.is_usable:
            count, partitions = self._next_wave(waiting)
            wave, waiting = waiting[:count], waiting[count:]
            if not wave or (unconfirmed := await self._write(wave)):
                return (unconfirmed if wave else {}) | dict.fromkeys(dict(waiting))
            self._confirmed_at.update(dict.fromkeys(partitions, clock.monotonic()))
        return dict.fromkeys(dict(waiting))

    def _next_wave(
        self, records: list[tuple[int, tuple[str, Outgoing]]]
    ) -> tuple[int, set[tuple[str, int]]]:
        """How many of them may be on their way together, and the partitions that those go to.

        A broker takes any sequence number from a producer that it does not know yet, and so would
        not notice a gap. Until a partition has confirmed a record, it gets only one.
        """
        counts = {topic: self._count_of(topic) for topic in {its[0] for _, its in records}}
        partitions: set[tuple[str, int]] = set()
        since, confirmed_at = clock.monotonic() - MEMORY_SECONDS, self._confirmed_at
        for position, (_, (topic, record)) in enumerate(records):
            if not (count := counts[topic]):
                return position, partitions
            if (partition := record.partition) is None:
                if record.key is None and count > 1:  # Such records have no order in Kafka.
                    continue
                partition = murmur2(record.key or b"", count)
            if (place := (topic, partition)) not in partitions:
                partitions.add(place)
            elif confirmed_at.get(place, since) <= since:
                return position, partitions
        return len(records), partitions

    async def _write(self, wave: list[tuple[int, tuple[str, Outgoing]]]) -> Unconfirmed:
        loop, reported = asyncio.get_running_loop(), asyncio.Event()
        unreported = {index for index, _ in wave}
        apart: dict[int, asyncio.Future[bool]] = {}

        def report(index: int, error: Any, _message: Any) -> None:
            if error is not None or index in apart:
                self._is_over |= error is not None
                if not (written := apart.setdefault(index, loop.create_future())).done():
                    written.set_result(error is None)
            unreported.discard(index)
            if not unreported:
                reported.set()

        write, unsent = self._client.write, list[int]()
        for index, (topic, record) in wave:
            if self._is_over:
                unsent.append(index)
            else:
                write(topic, record, partial(report, index))
        unreported.difference_update(unsent)
        try:
            await wait_at_most(TOGETHER_SECONDS if unreported else 0, reported.wait())
        finally:
            if unreported:
                loop.call_later(CONFIRM_SECONDS, self._give_up, unreported)
        apart.update({index: loop.create_future() for index in unreported})
        return {**apart, **dict.fromkeys(unsent)}

    def _give_up(self, unreported: set[int]) -> None:
        if unreported:
            self._is_over = True
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._client.purge)

    def _count_of(self, topic: str) -> int:
        """0 until a broker has said."""
        count, now = self._counts.get(topic, 0), clock.monotonic()
        asked_at = self._asked_at.get(topic)
        if asked_at is None or now - asked_at > (MEMORY_SECONDS if count else RETRY_SECONDS):
            self._asked_at[topic] = now
            self._to_ask.add(topic)
            if not self._asking or self._asking.done():
                self._asking = asyncio.create_task(self._ask_for_counts())
        return count

    async def _ask_for_counts(self) -> None:
        while self._to_ask:
            ask = partial(self._client.producer.list_topics, topic := self._to_ask.pop())
            try:
                answer = await in_thread(partial(ask, CALL_SECONDS))
                self._counts[topic] = sum(len(its.partitions) for its in answer.topics.values())
            except KafkaException as error:  # Its records go the ordinary way, which says why.
                log.debug("The partitions of %s are not known: %s", topic, describe(error))

    def close(self) -> None:
        self._is_over = True
        if self._asking:
            self._asking.cancel()
        self._client.close()
