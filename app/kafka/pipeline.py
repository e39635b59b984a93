"""Writes records whose order matters, with no wait between one and the next.

The ordinary producer goes on after a refusal or a timeout, so a later record could overtake the one
that failed. This client stops for good instead, and what it has not written is sent again the
ordinary way, one record after another.
"""

import asyncio
import logging
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from confluent_kafka import KafkaException, murmur2

from metroline.config.brokers import Broker
from metroline.core import clock
from metroline.core.threads import in_thread
from metroline.core.waiting import wait_at_most
from metroline.kafka.client import CALL_SECONDS, METADATA_AGE_MS, RETRY_SECONDS
from metroline.kafka.errors import describe
from metroline.kafka.producer import CONFIRM_SECONDS, MOST_TOPICS, TOGETHER_SECONDS, Client
from metroline.kafka.records import Outgoing

log = logging.getLogger(__name__)

#: librdkafka's gapless guarantee leaves out timeouts, so we keep the time ourselves.
_SETTINGS = {"enable.gapless.guarantee": True, "message.timeout.ms": 0}
#: A broker forgets a producer that has been idle for long.
MEMORY_SECONDS = 60.0
#: For the healthy partitions of a client that has been given up, before all of it is purged.
GRACE_SECONDS = 2.0

Records = Mapping[int, tuple[str, Outgoing]]
#: For each record that is not confirmed: whether it will be, or None if it was not sent.
Unconfirmed = dict[int, asyncio.Future[bool] | None]
#: A topic with its partition, or with None if librdkafka may choose that.
_Place = tuple[str, int | None]
_Placed = tuple[int, _Place, Outgoing]
_Wave = list[_Placed]


class Pipeline:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._session: _Session | None = None
        self._resumes_at = 0.0

    async def send(self, records: Records) -> Unconfirmed:
        """On each partition, no record is written unless all before it are.

        It sends nothing while no broker answers, nor for a second after a failure.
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
        #: By topic, how many partitions it has, and when a broker said so.
        self._counts: dict[str, tuple[int, float]] = {}
        self._asked_at: dict[str, float] = {}
        self._to_ask: set[str] = set()
        self._asking: asyncio.Task[None] | None = None
        #: When each partition last confirmed a record of this client.
        self._confirmed_at: dict[_Place, float] = {}

    @property
    def is_usable(self) -> bool:
        client = self._client
        is_current = client.edition == client.login.edition and len(self._asked_at) < MOST_TOPICS
        return is_current and not (self._is_over or client.fatal_error)

    async def send(self, records: Records) -> Unconfirmed:
        counts = await self._counts_of({topic for topic, _ in records.values()})
        waiting = list(records.items())
        while waiting and self.is_usable and (wave := self._next_wave(waiting, counts)):
            waiting = waiting[len(wave) :]
            if unconfirmed := await self._write(wave):
                return unconfirmed | dict.fromkeys(dict(waiting))
            self._confirmed_at.update(dict.fromkeys([one[1] for one in wave], clock.monotonic()))
        return dict.fromkeys(dict(waiting))

    def _next_wave(
        self, records: list[tuple[int, tuple[str, Outgoing]]], counts: Mapping[str, int]
    ) -> _Wave:
        """As many of them as may be on their way together.

        A broker takes any sequence number from a producer that it does not know yet, and so would
        not notice a gap. Until a partition has confirmed a record, it gets only one.
        """
        wave, places = _Wave(), set[_Place]()
        since, confirmed_at = clock.monotonic() - MEMORY_SECONDS, self._confirmed_at
        for index, (topic, record) in records:
            if not (count := counts.get(topic)):
                break
            partition = record.partition
            if partition is None and (record.key is not None or count == 1):
                partition = murmur2(record.key or b"", count)
            if (place := (topic, partition)) not in places:
                places.add(place)
            elif confirmed_at.get(place, since) <= since:
                break
            wave.append((index, place, record))
        return wave

    async def _write(self, wave: _Wave) -> Unconfirmed:
        loop, reported = asyncio.get_running_loop(), asyncio.Event()
        unreported = {index for index, _, _ in wave}
        apart: dict[int, asyncio.Future[bool]] = {}
        first_failed: dict[_Place, int] = {}

        def report(placed: _Placed, error: Any, _message: Any) -> None:
            index, place, _ = placed
            if error is not None:
                self._is_over = True
                first_failed[place] = min(index, first_failed.get(place, index))
            if first_failed or index in apart:
                # A purged record may be written all the same. If it repeats, so must later ones.
                is_written = index < first_failed.get(place, index + 1)
                if index in apart or not is_written:
                    written = apart.setdefault(index, loop.create_future())
                    if not written.cancelled():
                        written.set_result(is_written)
            unreported.discard(index)
            if not unreported:
                reported.set()

        write, unsent = self._client.write, list[int]()
        for placed in wave:
            index, place, one = placed
            if self._is_over:
                unsent.append(index)
            else:
                record = Outgoing(one.key, one.value, one.headers, place[1], one.timestamp)
                write(place[0], record, report, placed)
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

    async def _counts_of(self, topics: set[str]) -> dict[str, int]:
        """How many partitions each has. One is left out unless a broker has said so lately."""
        now, age = clock.monotonic(), METADATA_AGE_MS / 1000
        for topic in topics:
            if now - self._asked_at.get(topic, -math.inf) > age / 2:
                self._asked_at[topic] = now
                self._to_ask.add(topic)
        if self._to_ask and (not self._asking or self._asking.done()):
            self._asking = asyncio.create_task(self._ask_for_counts())

        def known() -> dict[str, int]:
            answers = ((topic, *self._counts.get(topic, (0, 0))) for topic in topics)
            return {topic: count for topic, count, at in answers if count and now - at < age}

        if len(counts := known()) == len(topics) or not self._asking:
            return counts
        await asyncio.wait([self._asking], timeout=TOGETHER_SECONDS)
        return known()

    async def _ask_for_counts(self) -> None:
        while self._to_ask:
            ask = partial(self._client.producer.list_topics, topic := self._to_ask.pop())
            try:
                answer = await in_thread(partial(ask, CALL_SECONDS))
            except KafkaException as error:  # Its records go the ordinary way, which says why.
                log.debug("The partitions of %s are not known: %s", topic, describe(error))
            else:
                count = sum(len(its.partitions) for its in answer.topics.values())
                self._counts[topic] = count, clock.monotonic()

    def close(self) -> None:
        self._is_over = True
        if self._asking:
            self._asking.cancel()
        self._client.close()
