"""Commits a source's records and its position in one transaction."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, CONSEQUENCES, TOO_LARGE, describe, failure
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten, RecordTooLarge
from metroline.kafka.reader import read_range
from metroline.kafka.records import Outgoing
from metroline.kafka.transactions import Transactions
from metroline.sources.source import Records, Source
from metroline.topology.sources import transactional_id

#: For a transaction that is under way at a stop. Left open, it would hold back the topic's readers.
FINISH_SECONDS = 3.0


class SourceWriter:
    """One epoch of the source's transactional id. After any error, only a new one can go on.

    That one fences this one before it reads the position, so it knows all that was committed.
    """

    def __init__(self, source: Source, lane: Lane, admin: Admin) -> None:
        self._source, self._lane, self.admin = source, lane, admin
        self._prefix = f"{source.name} "
        self._transactions = Transactions(
            admin.broker, transactional_id(source.config, source.name)
        )
        self._committing: asyncio.Task[None] | None = None
        #: As committed. The source chooses the names and the values.
        self.position: dict[str, bytes] = {}

    async def take_over(self) -> None:
        """Raises one of BROKER_ERRORS."""
        admin, partition = self.admin, self._lane.topic_partition
        await self._lane.confirm_ownership()  # Or a worker that was frozen would fence the owner.
        await self._transactions.fence_others()
        first = await admin.offset(partition, "earliest")
        end = await admin.offset(partition, "latest", is_committed=False)
        async for chunk in read_range(admin, partition, first, end, is_ours=True):
            for record in chunk:
                key = (record.key or b"").decode(errors="surrogateescape")
                if key.startswith(self._prefix):
                    self._apply({key.removeprefix(self._prefix): record.value})

    async def commit(self, records: Records, moves: Mapping[str, bytes | None] = {}) -> None:
        """A None removes its name. Raises NotWritten or EpochSpent."""
        if records or moves:
            self._committing = asyncio.create_task(self._commit(records, moves))
            try:
                await asyncio.shield(self._committing)
            except BROKER_ERRORS as error:  # Or it could be taken for one of the source's server.
                raise NotWritten(f"Kafka does not commit: {describe(error)}") from None

    async def _commit(self, records: Records, moves: Mapping[str, bytes | None]) -> None:
        (topic, partition), transactions = self._lane.topic_partition, self._transactions
        positions = [
            (
                topic,
                Outgoing(
                    (self._prefix + name).encode(errors="surrogateescape"), value, (), partition
                ),
            )
            for name, value in moves.items()
        ]
        transactions.begin()
        if failed := await transactions.write(records + positions):
            with suppress(*BROKER_ERRORS):  # Then the next epoch aborts it.
                await transactions.end(commit=False)
            refusing, code = min(failed, key=lambda one: one[1] in CONSEQUENCES)
            kind = RecordTooLarge if code in TOO_LARGE else NotWritten
            raise kind(f"cannot write to {refusing}: {describe(failure(code))}")
        await transactions.end(commit=True)
        self._apply(moves)
        self._source.note_written(sum(topic == self._source.settings.to for topic, _ in records))

    def _apply(self, moves: Mapping[str, bytes | None]) -> None:
        for name, value in moves.items():
            if value is None:
                self.position.pop(name, None)
            else:
                self.position[name] = value

    async def close(self) -> None:
        try:
            if committing := self._committing:
                await asyncio.wait([committing], timeout=FINISH_SECONDS)
                committing.cancel()
                await asyncio.gather(committing, return_exceptions=True)  # The next epoch knows.
        finally:
            self._transactions.close()
