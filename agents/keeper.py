"""Opens a table once its topics are there."""

from collections.abc import Sequence

from metroline.config.model import Config
from metroline.health import Health
from metroline.kafka.admin import TopicSpec
from metroline.kafka.changelog.disk import Disk
from metroline.kafka.changelog.table import Definition, Table
from metroline.kafka.connection import Connection
from metroline.tables.topics import TableTopics


class Keeper:
    def __init__(
        self,
        title: str,
        definition: Definition,
        specs: Sequence[TopicSpec],
        config: Config,
        connection: Connection,
        health: Health,
    ) -> None:
        self.definition = definition
        self.need = connection.topics.need(title, specs, health)
        self._table: Table | None = None
        self._config = config
        self._connection = connection
        self._health = health

    async def open(self) -> None:
        await self.need.met.wait()
        name = TableTopics.of(self._config, self.definition.name).group
        group = await self._connection.group(name, self._health)
        broker, folder = self._connection.broker, self._config.data_dir
        self._table = Table(group, self.definition, broker, folder, self._health)
        await self._table.open()

    @property
    def disks(self) -> dict[int, Disk]:
        return self._table.disks if self._table else {}

    def owners(self) -> dict[int, str]:
        return self._table.owners() if self._table else {}
