"""The one writer of a table's partition."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from aiokafka import AIOKafkaClient

from metroline.kafka.appender import INVALID, NO_TOPIC, TOO_LARGE, Appender
from metroline.kafka.changelog.disk import Changes
from metroline.kafka.changelog.outlets import Outlets
from metroline.kafka.client import describe
from metroline.kafka.encoding import Batch, partition_for
from metroline.kafka.partitions import partition_count
from metroline.kafka.records import HeldUp, Outgoing, Place

Queues = dict[Place, list[Outgoing]]


def transactional_id(changelog: Place) -> str:
    return f"{changelog.topic}-{changelog.partition}"


class Refused(Exception):
    """Nothing was committed, and the outlets know why. After any other error, start afresh."""


class Writer:
    def __init__(self, client: AIOKafkaClient, changelog: Place, outlets: Outlets) -> None:
        self._client = client
        self._changelog = changelog
        self._outlets = outlets
        self._appender = Appender(client, transactional_id(changelog))
        self._last_offset = -1
        self.fence_others = self._appender.start

    async def commit(self, changes: Changes, outputs: Mapping[str, Sequence[Outgoing]]) -> int:
        """Write all or nothing, and return the changelog's offset of the first change."""
        await partition_count(self._client, self._changelog.topic)
        queues = await self._route(outputs)
        queues[self._changelog] = [Outgoing(key, value) for key, value in changes.items()]
        try:
            await self._appender.begin(queues)
        except NO_TOPIC as error:
            self._blame(error.args[0], error)
            raise Refused from error
        try:
            first = await self._append_a_batch_each(queues)
            while queues:
                await self._append_a_batch_each(queues)
        except Refused:
            await self._appender.end(commit=False)
            raise
        is_the_same_log = first[self._changelog] > self._last_offset
        await self._appender.end(commit=is_the_same_log)
        if not is_the_same_log:
            raise HeldUp(f"{self._changelog.topic} was re-created or cut short")
        self._last_offset = first[self._changelog]
        return self._last_offset

    async def _route(self, outputs: Mapping[str, Sequence[Outgoing]]) -> Queues:
        queues: Queues = {}
        all_exist = True
        for topic, records in outputs.items():
            try:
                count = await partition_count(self._client, topic)
            except NO_TOPIC as error:
                self._blame(topic, error)
                all_exist = False
                continue
            by_partition = defaultdict(list)
            for record in records:
                by_partition[partition_for(record.key, count)].append(record)
            queues |= {Place(topic, number): queue for number, queue in by_partition.items()}
        if not all_exist:
            raise Refused
        return queues

    def _blame(self, topic: str, error: Exception) -> None:
        if topic == self._changelog.topic:
            raise HeldUp(f"{topic} cannot be written: {describe(error)}") from error
        self._outlets.learn_of_topic(topic, error)

    async def _append_a_batch_each(self, queues: Queues) -> dict[Place, int]:
        batches = {
            place: Batch(queue, self._outlets.batch_bytes(place.topic), transactional=True)
            for place, queue in queues.items()
        }
        outcomes: dict[Place, int | Exception] = {}
        await self._appender.append(batches, outcomes.__setitem__)
        offsets = {place: at for place, at in outcomes.items() if isinstance(at, int)}
        for place, error in outcomes.items():
            if isinstance(error, int):
                continue
            batch = batches[place]
            if not isinstance(error, TOO_LARGE + INVALID):
                raise error
            if place == self._changelog and not (batch.count > 1 and isinstance(error, TOO_LARGE)):
                raise HeldUp(f"{place.topic} cannot be written: {describe(error)}") from error
            self._outlets.learn_of_batch(place.topic, error, batch, queues[place][: batch.count])
        if len(offsets) < len(batches):
            raise Refused
        for place, batch in batches.items():
            del queues[place][: batch.count]
            if not queues[place]:
                del queues[place]
        return offsets
