"""Writes a partition's changes and its results in one transaction, and explains a refusal."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from metroline.kafka import errors
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import DENIED, INVALID, TOO_LARGE, code_of, describe, failure
from metroline.kafka.records import HeldUp, Outgoing, TopicPartition
from metroline.kafka.transactions import EpochSpent, Failed, Transactions
from metroline.tables.storage.checkpoint import BARRIER
from metroline.tables.storage.refusals import RefusalCache, size_of
from metroline.tables.storage.state_store import Changes

Queues = Mapping[str, Sequence[Outgoing]]


class ChangelogPartition(NamedTuple):
    """A group's part of a changelog's partition. With no namespace, it is the only one there."""

    topic_partition: TopicPartition
    group: str
    #: Each of its keys starts with this on the topic, but not on the disk.
    namespace: bytes = b""

    @property
    def id_prefix(self) -> str:
        return (
            f"{self.topic_partition.topic}-{self.group}-"
            if self.namespace
            else f"{self.topic_partition.topic}-"
        )

    @property
    def transactional_id(self) -> str:
        return f"{self.id_prefix}{self.topic_partition.partition}"


class Refused(Exception):
    """Nothing was committed, and the cache knows why. After any other error, start afresh."""


class Writer:
    """A transactional producer for one partition of a changelog, for one producer epoch."""

    def __init__(
        self, admin: Callable[[], Admin], share: ChangelogPartition, refusals: RefusalCache
    ) -> None:
        self._admin = admin
        self._share = share
        self._changelog = share.topic_partition
        self._refusals = refusals
        self._transactions = Transactions(admin().broker, share.transactional_id)
        self._existing = {share.topic_partition.topic}
        self._last_offset = -1

    def close(self) -> None:
        self._transactions.close()

    async def take_over(self) -> int:
        """Fence earlier writers, and return an offset that all their records precede."""
        await self._fence_others()
        barrier = await self.commit({BARRIER: b""}, {})
        if not self._transactions.is_spent:
            return barrier
        # On a cluster where every end is slow, the barriers would use up each epoch.
        self.close()
        self._transactions = Transactions(self._admin().broker, self._share.transactional_id)
        await self._fence_others()
        ends = await self._admin().offsets([self._changelog], "latest", is_committed=False)
        return max(barrier, ends[self._changelog])

    async def _fence_others(self) -> None:
        try:
            await self._transactions.fence_others()
        except errors.BROKER_ERRORS as error:
            if code_of(error) == errors.ID_DENIED:
                raise HeldUp(f"{describe(error)} {self._share.transactional_id}") from error
            raise

    async def commit(self, changes: Changes, outputs: Queues) -> int:
        """Return the changelog's offset of the first change."""
        await self._refuse_missing(outputs.keys() - self._existing)
        (topic, number), namespace = self._changelog, self._share.namespace
        logged = [Outgoing(namespace + key, value, (), number) for key, value in changes.items()]
        self._transactions.begin()
        if self._refusals.expects_denials:
            # A broker adds all of a request's topics or none, and with none there is no abort.
            failed = await self._write({topic: logged}) or await self._write(outputs)
        else:
            failed = await self._write({topic: logged, **outputs})
        offset = self._transactions.first_offset
        is_the_same_log = offset > self._last_offset
        try:
            await self._transactions.end(commit=is_the_same_log and not failed)
        except errors.BROKER_ERRORS as error:
            if not (failed and code_of(error) == errors.NEVER_BEGUN):
                raise
            if not outputs:
                raise HeldUp(f"{topic} cannot be written: {describe(failure(DENIED))}") from error
            self._refusals.note_a_denial()
            raise EpochSpent from error
        if failed:
            self._existing = {topic}
            await self._learn(failed, {topic: logged, **outputs})
            raise Refused
        if not is_the_same_log:
            raise HeldUp(f"{topic} was re-created or cut short")
        self._last_offset = offset
        return offset

    async def _refuse_missing(self, topics: set[str]) -> None:
        """Refuse missing topics early: the client would wait a second, and then abort."""
        if topics:
            listing = await self._admin().list(topics)
            self._existing = {*list(self._existing)[:1000], self._changelog.topic, *listing.ids}
            for topic in (missing := topics - listing.partitions.keys()):
                cause = failure(DENIED if topic in listing.denied else errors.MISSING)
                self._refusals.learn_of_topic(topic, cause)
            if missing:
                raise Refused

    async def _write(self, queues: Queues) -> Failed:
        waves = {topic: self._refusals.waves(topic, records) for topic, records in queues.items()}
        while wave := [(topic, record) for topic in waves for record in next(waves[topic], ())]:
            if failed := await self._transactions.write(wave):
                return failed
        return {}

    async def _learn(self, failed: Failed, all: Queues) -> None:
        """Record which topic refused what. Most errors are only consequences of that one."""
        causes = {at: its for at, its in failed.items() if at[1] in (*TOO_LARGE, *INVALID, DENIED)}
        for (topic, code), records in causes.items():
            may_fit = code in TOO_LARGE and len(records) > 1
            if topic == self._changelog.topic and not (may_fit and self._can_split(topic, records)):
                raise HeldUp(f"{topic} cannot be written: {describe(failure(code))}")
            are_named = (topic, errors.BESIDE_INVALID) in failed
            self._refusals.learn_of_batch(topic, failure(code), records, are_named)
        if causes:
            return
        if lasting := [code for _, code in failed if code not in errors.CONSEQUENCES]:
            raise failure(lasting[0])
        self._refusals.note_a_denial()
        await self._find_the_denied(all)

    def _can_split(self, topic: str, records: list[Outgoing]) -> bool:
        return max(map(size_of, records)) <= self._refusals.batch_bytes(topic)

    async def _find_the_denied(self, queues: Queues) -> None:
        """When a broker denies one topic of a transaction, the client does not say which."""
        for topic, records in queues.items():
            self._transactions.begin()
            failed = await self._write({topic: records[:1]})
            await self._transactions.end(commit=False)
            if failed and topic == self._changelog.topic:
                raise HeldUp(f"{topic} cannot be written: {describe(failure(DENIED))}")
            if failed:
                self._refusals.learn_of_topic(topic, failure(DENIED))
