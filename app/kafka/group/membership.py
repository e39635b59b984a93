"""The thread that is this worker in a consumer group: it is given partitions, and commits.

Its consumer fetches nothing. Kafka takes all partitions away for the length of a rebalance, but
that is only a time without commits here, and lanes that stay go on.
"""

import asyncio
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException

from metroline.config.brokers import Broker
from metroline.core import clock
from metroline.core.threads import in_thread
from metroline.kafka.client import CALL_SECONDS, settings_of
from metroline.kafka.errors import code_of, failure
from metroline.kafka.group.commit_metadata import MOST_CHARACTERS, Position, positions_in
from metroline.kafka.records import TopicPartition

T = TypeVar("T")

POLL_SECONDS = 0.1
#: How long a group waits for a member, beyond its time to drain.
REBALANCE_SECONDS = 20


class Listener(Protocol):
    """It is called on the event loop."""

    def assigned(self, member: str, topic_partitions: set[TopicPartition]) -> None: ...
    def lost(self) -> None: ...
    def refused(self, error: KafkaException) -> None: ...
    async def rebalancing(self) -> None:
        """The group waits for this, and takes commits meanwhile."""


class Membership:
    def __init__(
        self, broker: Broker, settings: Mapping[str, Any], drain_seconds: float, listener: Listener
    ) -> None:
        self._session = session = broker.session_timeout.total_seconds()
        self._timeout = drain_seconds + REBALANCE_SECONDS
        self._settings = settings_of(broker) | {
            "enable.auto.commit": False,
            "session.timeout.ms": int(session * 1000),
            "heartbeat.interval.ms": int(min(broker.heartbeat.total_seconds(), session / 4) * 1000),
            "max.poll.interval.ms": int(max(self._timeout, session) * 1000),
            "coordinator.query.interval.ms": 5000,
            **settings,
        }
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]] = SimpleQueue()
        self._is_leaving = False
        self._note_size = MOST_CHARACTERS
        #: None during a rebalance.
        self._topic_partitions: set[TopicPartition] | None = None
        #: On the monotonic clock: when the group last counted us in, and when the loop last ran.
        self.heard_at, self.loop_ran_at = math.inf, clock.monotonic()

    # For the event loop.

    async def run(self) -> None:
        """Raises one of BROKER_ERRORS, or returns once it has left."""
        try:
            await in_thread(self._run)
        finally:
            self.leave()

    @property
    def is_in(self) -> bool:
        return self._topic_partitions is not None

    def leave(self) -> None:
        self._is_leaving = True
        self._call(lambda: None)

    def subscribe(self, topics: Collection[str]) -> asyncio.Future[None]:
        callbacks = {"on_assign": self._assign, "on_revoke": self._revoke, "on_lost": self._lose}
        return self._call(lambda: self._consumer.subscribe(sorted(topics), **callbacks))

    def committed(
        self, topic_partitions: Collection[TopicPartition]
    ) -> asyncio.Future[dict[TopicPartition, Position]]:
        return self._call(partial(self._committed, topic_partitions))

    def commit(
        self, positions: Mapping[TopicPartition, Position]
    ) -> asyncio.Future[dict[TopicPartition, Exception]]:
        """Return the partitions that were refused. One denied topic does not fail the others."""
        return self._call(partial(self._commit, positions))

    def claim(
        self, positions: Mapping[TopicPartition, Position]
    ) -> asyncio.Future[dict[TopicPartition, Exception]]:
        """Like `commit`, unless one of the partitions has been given to another member since."""

        def claim() -> dict[TopicPartition, Exception]:
            if not positions.keys() <= (self._topic_partitions or set()):
                raise failure(KafkaError.REBALANCE_IN_PROGRESS)
            return self._commit(positions)

        return self._call(claim)

    def _call(self, call: Callable[[], T]) -> asyncio.Future[T]:
        answer: asyncio.Future[T] = self._loop.create_future()
        self._calls.put((call, answer))
        return answer

    # The thread.

    def _run(self) -> None:
        self._consumer = ck.Consumer(self._settings)
        try:
            while not self._is_leaving:
                self._answer_calls(
                    POLL_SECONDS / 5 if self._topic_partitions is None else POLL_SECONDS
                )
                if (message := self._consumer.poll(0)) is not None and message.error():
                    self._tell(self._listener.refused, KafkaException(message.error()))
                if clock.monotonic() - self.loop_ran_at > max(self._session, self._timeout):
                    raise TimeoutError(0, "the worker was hung or frozen")
                if self._topic_partitions is not None:
                    self._check_session()
                    self.heard_at = clock.monotonic()
        finally:
            self._is_leaving = True
            self._consumer.close()

    def _check_session(self) -> None:
        """After a freeze librdkafka is late to notice, and an empty group takes any commit."""
        if clock.monotonic() - self.heard_at > self._session:
            self._is_leaving = True
            raise TimeoutError(0, "the session has run out")

    def _answer_calls(self, seconds: float) -> None:
        deadline = clock.monotonic() + seconds
        while not self._is_leaving and (left := deadline - clock.monotonic()) > 0:
            try:
                call, answer = self._calls.get(timeout=left)
            except Empty:
                return
            try:
                if not answer.done():  # Else its caller has given up.
                    self._tell(_settle, answer, call(), None)
            except (KafkaException, OSError) as error:
                self._tell(_settle, answer, None, error)

    def _tell(self, callback: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _assign(self, consumer: ck.Consumer, partitions: list[ck.TopicPartition]) -> None:
        consumer.assign([])
        self._topic_partitions = {TopicPartition(one.topic, one.partition) for one in partitions}
        self.heard_at = clock.monotonic()
        self._tell(self._listener.assigned, consumer.memberid(), set(self._topic_partitions))

    def _revoke(self, _consumer: ck.Consumer, _partitions: object) -> None:
        if not self._is_leaving and self._topic_partitions is not None:
            ready = asyncio.run_coroutine_threadsafe(self._listener.rebalancing(), self._loop)
            deadline = clock.monotonic() + self._timeout
            while not (ready.done() or self._is_leaving) and clock.monotonic() < deadline:
                self._answer_calls(0.005)
                if clock.monotonic() - self.heard_at < self._session:
                    self.heard_at = clock.monotonic()
        self._topic_partitions = None

    def _lose(self, _consumer: ck.Consumer, _partitions: object) -> None:
        self._topic_partitions = None
        self._tell(self._listener.lost)

    def _require_generation(self) -> None:
        """Refuse during a rebalance, when a request would queue behind the join and be stale."""
        if self._topic_partitions is None:
            raise failure(KafkaError.REBALANCE_IN_PROGRESS)
        self._check_session()

    def _committed(
        self, topic_partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, Position]:
        self._require_generation()
        found = self._consumer.committed(
            [ck.TopicPartition(*p) for p in topic_partitions], CALL_SECONDS
        )
        for one in found:
            if one.error and one.error.code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise KafkaException(one.error)
        return positions_in(found)

    def _commit(
        self, positions: Mapping[TopicPartition, Position]
    ) -> dict[TopicPartition, Exception]:
        self._require_generation()
        offsets = [
            ck.TopicPartition(
                *tp, offset, note.encode(offset, self._note_size), -1 if epoch is None else epoch
            )
            for tp, (offset, epoch, note) in positions.items()
        ]
        refusals: dict[TopicPartition, Exception]
        try:
            answers = self._consumer.commit(offsets=offsets, asynchronous=False)
            refusals = {
                TopicPartition(a.topic, a.partition): KafkaException(a.error)
                for a in answers
                if a.error
            }
        except KafkaException as error:
            refusals = dict.fromkeys(positions, error)
        codes = set(map(code_of, refusals.values()))
        if KafkaError.OFFSET_METADATA_TOO_LARGE in codes:
            self._note_size //= 2
        if codes & {KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION}:
            self._lose(self._consumer, ())
        return refusals


def _settle(answer: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if not answer.done():
        answer.set_exception(error) if error else answer.set_result(result)
