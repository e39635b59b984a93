"""The agent that copies one connection's DLTs into the table of dead letters."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence

from metroline.agents.consumer import Consumer
from metroline.agents.dead_letters import DeadLetters
from metroline.config.model import Config
from metroline.config.retry import dead_letter_topic
from metroline.core import logs
from metroline.core.health import Health
from metroline.core.run_context import RunContext
from metroline.delivery.failure_record import letter_of, now
from metroline.delivery.retry_topics import once_they_exist
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.gate import Gate
from metroline.gate.inlet import Chunk, Inlet
from metroline.kafka import retry_headers
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.group.subscriptions import Subscriptions
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten
from metroline.kafka.records import HeldUp, Record, TopicPartition
from metroline.tables.dead_letters.commands import Event, Location
from metroline.topology.tables import copier_group

LOOK_SECONDS = 1.0
#: At once: the first number whatever their size, and the second if they are small.
CONCURRENCY, BURST = 8, 1024
WAITING_BYTES = 1 << 20

_rarely = logs.Rarely(logging.getLogger(__name__))


class DltCopier:
    def __init__(
        self, config: Config, connection: Connection, letters: DeadLetters, health: Health
    ) -> None:
        self.inlet = Inlet(f"metroline.dlts.{connection.name}", dead_letter_topic("*"), self.copy)
        self._config = config
        self._connection = connection
        self._letters = letters
        self._health = health

    async def copy(self, chunks: AsyncIterator[Chunk]) -> None:
        """A record of a DLT is finished once the command that adds its letter is confirmed."""
        gate, mode = Gate(CONCURRENCY, WAITING_BYTES, BURST), DeliveryMode(self._add, "none")
        async for chunk in chunks:
            gate.admit(chunk, mode)

    async def _add(self, lane: Lane, record: Record, context: RunContext) -> None:
        retry, failure = retry_headers.read_dead(lane.topic_partition, record)
        at = record.timestamp if record.timestamp > 0 else now()
        event = Event(at, "failed", note=retry_headers.note_in(record))
        location = Location(self._connection.name, *lane.topic_partition, record.offset)
        progress = retry_headers.progress_in(record)
        letter = letter_of("", record, retry, failure, location, event, progress)
        if size := retry_headers.left_out(record):
            letter.content, letter.size = None, size
            letter.location = Location(self._connection.name, *letter.origin[:3])
        letter.consumer = self._letters.former_names.of(letter) or self._letters.name_of(letter)
        try:
            await self._letters.add(letter)
        except NotWritten as refusal:
            raise HeldUp(str(refusal)) from None

    async def read(
        self, source: str, consumers: Sequence[Consumer], subscriptions: Subscriptions
    ) -> None:
        """The DLTs of a source topic. One that only triggers read has no `consumers`."""
        await self._letters.table.need.met.wait()
        dlt = dead_letter_topic(source)
        if consumers:
            await consumers[0].needs.met()
        elif not await self._was_ours(dlt):
            return
        group = await self._connection.group(copier_group(self._config), self._health)
        await subscriptions.read(group, dlt, self._serve)
        older = {name for one in consumers for name in self._config.older_dlts_of(one.settings)}
        async for topic in once_they_exist(self._connection, older):
            await subscriptions.read(group, topic, self._serve)

    async def _was_ours(self, dlt: str) -> bool:
        """A trigger that was a consumer can have letters there that were not yet copied."""
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if admin := self._connection.topics.admin:
                try:
                    count = (await admin.list([dlt])).partitions.get(dlt, 0)
                    topic_partitions = [TopicPartition(dlt, number) for number in range(count)]
                    return bool(
                        await admin.committed_if_allowed(
                            copier_group(self._config), topic_partitions
                        )
                    )
                except BROKER_ERRORS as error:
                    _rarely.error(f"The offsets on {dlt} cannot be read: {describe(error)}")

    async def _serve(self, lane: Lane) -> None:
        await self.inlet.serve(lane, self._with_former_names(lane))

    async def _with_former_names(self, lane: Lane) -> AsyncIterator[list[Record]]:
        began = now()
        async for chunk in lane.chunks():
            # Only what was there before this lane can have been copied already.
            if (oldest := min(record.timestamp for record in chunk)) < began:
                await lane.unless_closed(self._letters.former_names.learn(oldest, began))
            yield chunk
