"""The Metro agent: applies the commands that flows send, on the partitions that it is given."""

from collections.abc import Callable, Mapping

from metroline.agents.table import Definition, Table
from metroline.config.model import Config
from metroline.delivery.metro_catch_up import CatchUp
from metroline.flow.flow import Flow
from metroline.flow.step import Target
from metroline.kafka.connection import Connection
from metroline.tables.metro.keys import INDEXES
from metroline.tables.metro.lines import Lines
from metroline.tables.metro.rules import MetroRules
from metroline.tables.storage.transaction import Transaction
from metroline.tables.topics import METRO, TableTopics


class MetroAgent:
    def __init__(
        self, config: Config, flows: Mapping[str, Flow], connections: Mapping[str, Connection]
    ) -> None:
        self.lines = dict(config.metro.lines)
        #: Tracing puts its own in their place.
        self.lines_in: Callable[[Transaction], Lines] = Lines
        topics = TableTopics.of(config, METRO)
        self._commands = Target(config.tables_broker, topics.commands.name)
        self._users = [flow for flow in flows.values() if self._commands in flow.targets]
        self._catch_up = CatchUp(self._users, connections)
        definition = Definition(METRO, self._rules, INDEXES, self._catch_up.begin)
        connection = connections[config.tables_broker]
        self.table = Table(definition, config, connection, connection.health)

    def follow(self, config: Config, flows: Mapping[str, Flow]) -> None:
        """Take up the lines and the flows of a reload."""
        self.lines.clear()
        self.lines.update(config.metro.lines)
        self._users[:] = [flow for flow in flows.values() if self._commands in flow.targets]
        self.table.follow(config)

    def _rules(self, transaction: Transaction) -> MetroRules:
        return MetroRules(self.lines, self._catch_up.ended_at, transaction, self.lines_in)

    async def run(self) -> None:
        await self.table.open()
        await self._catch_up.run()
