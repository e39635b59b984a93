"""Keys on one compacted topic, which every worker reads whole: pauses, shares of rates, log-outs.

Where the topic does not exist there are no keys, so a deployment that uses none needs no topic.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress

from metroline.config.model import Config
from metroline.core import clock
from metroline.core.health import HealthCondition
from metroline.core.waiting import wait_at_most
from metroline.kafka.admin.admin import Admin
from metroline.kafka.admin.create_topics import create_missing
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.producer import NotWritten, Sender
from metroline.kafka.reader import read_range
from metroline.kafka.records import Outgoing, Record, TopicPartition
from metroline.tables.topics import LONGEST_CONTROL_READ_MS, control_topic

LOOK_SECONDS = 1.0


class Control:
    """On one cluster. Its keys are a kind, a space, and what the kind needs."""

    def __init__(self, config: Config, connection: Connection, sender: Sender) -> None:
        self.spec = control_topic(config)
        self.connection = connection
        self.values: dict[str, bytes] = {}
        #: Set once `values` has been whole.
        self.is_read = asyncio.Event()
        self.exists = False
        #: Each is told of a key that has been written.
        self.listeners: list[Callable[[str, bytes | None], None]] = []
        self._topic_partition = TopicPartition(self.spec.name, 0)
        self._sender = sender
        self._read_up_to = 0
        self._look_now = asyncio.Event()

    def listen(self, listener: Callable[[str, bytes | None], None], key: str) -> None:
        """It is also told what that key holds now, since a reload adds listeners late."""
        self.listeners.append(listener)
        if key in self.values:
            listener(key, self.values[key])

    async def put(self, key: str, value: bytes | None) -> None:
        """Raises NotWritten."""
        await self._sender.send(self.spec.name, Outgoing(key.encode(), value, (), 0))
        self._look_now.set()  # It may have been created since the last look.

    async def create(self) -> None:
        """Unless it exists. Raises NotWritten, or one of BROKER_ERRORS."""
        admin, name = self.connection.topics.reachable_admin(), self.spec.name
        listing = await admin.list([name])
        refusals = await create_missing(admin, [self.spec], listing)
        if name not in listing.partitions:
            raise NotWritten(
                f"The topic {name} cannot be created on {self.connection.name}: "
                f"{refusals.get(name, 'an ACL denies it')}. Ask for it with one partition and "
                "cleanup.policy=compact, and for the rights Read and Write on it"
            )
        if not await admin.may_read(name):  # A record there would hold up the next start.
            raise NotWritten(f"An ACL denies Read on {name}. `metroline topics` lists the rights")
        policy = (await admin.setting("cleanup.policy", [name])).get(name)
        if why := self.spec.misfit(listing.partitions, policy, admin.broker):
            raise NotWritten(f"{name} cannot be used: {why.rstrip('.')}")

    async def catch_up(self) -> None:
        """Return once all that has been written is in `values`. The caller bounds it."""
        end = None
        while end is None or not (self.exists and self._read_up_to >= end):
            if not self.exists:
                self._look_now.set()
            if end is None:
                with suppress(*BROKER_ERRORS):  # A topic that was just created has no leader yet.
                    admin = self.connection.topics.reachable_admin()
                    end = await admin.offset(self._topic_partition, "latest")
            await asyncio.sleep(0.02)

    async def run(self) -> None:
        name, topics = self.spec.name, self.connection.topics
        with self.connection.health.condition(f"Looking for pauses on {name}.") as condition:
            while True:
                self._look_now.clear()
                try:
                    if admin := topics.admin:
                        await self._look(admin, condition)
                except BROKER_ERRORS as error:
                    if topics.admin and (self.exists or not self.is_read.is_set()):
                        condition.report(f"Cannot read the pauses on {name}: {describe(error)}.")
                await wait_at_most(LOOK_SECONDS if topics.admin else 0.02, self._look_now.wait())

    async def _look(self, admin: Admin, condition: HealthCondition) -> None:
        listing = await admin.list([self.spec.name])
        if listing.denied and self.values:  # What was paused stays so.
            condition.report(f"Cannot read the pauses on {self.spec.name}: an ACL denies it.")
            return
        exists = bool(listing.partitions) and not await self._is_empty_and_denied(admin)
        self._read_up_to, self.exists = 0, exists
        began = clock.time()  # Unlike the monotonic clock, it counts a machine's suspension.
        records, end = await self._read_whole(admin) if self.exists else ([], 0)
        latest = {_key_of(record): record.value for record in records}
        for key, value in (dict.fromkeys(self.values) | latest).items():
            self._apply(key, value)
        self._read_up_to = end
        self.is_read.set()
        condition.resolve()
        # During a slow read, a value may have been seen whose tombstone was then compacted away.
        if self.exists and (clock.time() - began) * 1000 < LONGEST_CONTROL_READ_MS:
            await self._follow(admin)

    async def _is_empty_and_denied(self, admin: Admin) -> bool:
        """Such a topic hides no pause, so it counts as missing and holds up no flow."""
        tp = self._topic_partition
        return not (await admin.may_read(tp.topic) or await admin.offset(tp, "latest"))

    async def _follow(self, admin: Admin) -> None:
        """Return at a gap in the offsets, so that the topic is read whole again.

        A gap means that compaction has overtaken this worker, as when it was frozen or cut off.
        What it missed may be a tombstone, such as the end of a pause.
        """
        reading = read_range(admin, self._topic_partition, self._read_up_to, None)
        async with aclosing(reading) as chunks:
            async for chunk in chunks:
                if chunk[-1].offset >= self._read_up_to + len(chunk):
                    self._look_now.set()
                    return
                for record in chunk:
                    self._apply(_key_of(record), record.value)
                self._read_up_to = chunk[-1].offset + 1

    async def _read_whole(self, admin: Admin) -> tuple[list[Record], int]:
        tp, latest = self._topic_partition, dict[bytes | None, Record]()
        start = await admin.offset(tp, "earliest")
        end = await admin.offset(tp, "latest")
        async for chunk in read_range(admin, tp, start, end):
            latest |= {record.key: record for record in chunk}
        return list(latest.values()), end

    def _apply(self, key: str, value: bytes | None) -> None:
        if value is None:
            self.values.pop(key, None)
        else:
            self.values[key] = value
        for listener in self.listeners:
            listener(key, value)


def _key_of(record: Record) -> str:
    return (record.key or b"").decode(errors="replace")
