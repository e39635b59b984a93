"""A Faust table that is changed only by commands."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import faust
from faust.stores.base import SerializedStore

from metroline.config.brokers import Broker
from metroline.health import Health
from metroline.kafka.changelog.disk import Disk, Indexes
from metroline.kafka.changelog.outlets import Outlets
from metroline.kafka.changelog.partition import Partition
from metroline.kafka.changelog.takeover import Takeover
from metroline.kafka.changelog.transaction import Rules, Transaction
from metroline.kafka.changelog.writer import Writer
from metroline.kafka.client import close_soon, connect
from metroline.kafka.group import Group
from metroline.kafka.lane import Lane
from metroline.kafka.records import Place


class Definition(NamedTuple):
    name: str
    commands: str
    changelog: str
    partitions: int
    rules: Callable[[Transaction], Rules]
    indexes: Indexes = Indexes()
    on_takeover: Callable[[], None] = lambda: None


class _Store(SerializedStore[bytes, bytes]):
    """Faust's view of the partitions that are ready on this worker. It can only read."""

    table: "Table"

    def _get(self, key: bytes) -> bytes | None:
        values = (disk.get(key) for disk in self.table.disks.values())
        return next((value for value in values if value is not None), None)

    def _contains(self, key: bytes) -> bool:
        return self._get(key) is not None

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("write by sending a command, and browse with Table.disks")

    _set = _del = _clear = reset_state = backup_partition = restore_backup = _refuse
    _iterkeys = _itervalues = _iteritems = _size = _refuse  # A full scan blocks the worker.


class Table(faust.Table[bytes, bytes]):
    app: Group

    def __init__(
        self, group: Group, definition: Definition, broker: Broker, folder: Path, health: Health
    ) -> None:
        super().__init__(
            group,
            name=definition.name,
            key_type=bytes,
            value_type=bytes,
            partitions=definition.partitions,
            changelog_topic=group.topic(definition.changelog),
        )
        self.definition = definition
        #: The committed state of the ready partitions. Never keep one across an await.
        self.disks: dict[int, Disk] = {}
        self._broker = broker
        self._folder = folder / definition.changelog
        self._health = health
        self._outlets = Outlets()

    async def open(self) -> None:
        commands = self.definition.commands
        self.app.tables[self.name] = self
        on_disk = [n for n in range(self.definition.partitions) if (self._folder / str(n)).exists()]
        self.app.member.wishes.update(Place(commands, number) for number in on_disk)
        await self.app.read(commands, self._serve)

    def owners(self) -> dict[int, str]:
        """The address of each partition's worker. Empty during a rebalance."""
        peers = self.app.member.peers or ()
        return {place.partition: peer.url for peer in peers for place in peer.places}

    async def _serve(self, lane: Lane) -> None:
        definition, number = self.definition, lane.partition
        if number >= definition.partitions:
            return  # It was added by mistake, which is reported. No command goes there.
        changelog = Place(definition.changelog, number)
        # Once a takeover has failed, its reason is the better one.
        first_try = None if lane.concern.reason else f"{changelog} is restoring."
        with (
            self._health.concern(first_try) as restoring,
            closing(Disk(self._folder / str(number), definition.indexes)) as disk,
        ):
            client = await lane.unless_closed(connect(self._broker))
            try:
                writer = Writer(client, changelog, self._outlets)
                takeover = Takeover(lane, client, changelog, disk).run(writer)
                checkpoint = await lane.unless_closed(takeover)
                definition.on_takeover()
                self.disks[number] = disk
                restoring.withdraw()
                await Partition(
                    lane, disk, writer, self._outlets, definition.rules, checkpoint
                ).serve()
            finally:
                self.disks.pop(number, None)
                close_soon(client.close())

    def __bool__(self) -> bool:
        return True  # The default would count the keys.

    def _new_store(self) -> _Store:
        return _Store("rocksdb://", self.app, self, key_serializer="raw", value_serializer="raw")

    def send_changelog(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("write by sending a command")  # Faust would write outside a transaction.
