"""The table of dead letters, and the making of a letter."""

import logging
import os
from collections.abc import Mapping
from functools import partial

from metroline.agents.table import Definition, Table
from metroline.config.model import Config
from metroline.core.health import Health
from metroline.delivery.failure_record import lighten, now
from metroline.delivery.former_names import FormerNames
from metroline.gate.gate import Gate
from metroline.kafka.connection import Connection
from metroline.kafka.producer import NotWritten, RecordTooLarge, Sender
from metroline.kafka.records import Outgoing
from metroline.tables.dead_letters.commands import About, Add, Audit
from metroline.tables.dead_letters.owners import Owners
from metroline.tables.dead_letters.rules import LetterRules, OutputTopics
from metroline.tables.dead_letters.summaries import INDEXES
from metroline.tables.topics import DEAD_LETTERS, RUNS, TableTopics, replays_topic

log = logging.getLogger(__name__)


class DeadLetters:
    def __init__(
        self, config: Config, connections: Mapping[str, Connection], sender: Sender, health: Health
    ) -> None:
        self.partitions = config.tables.partitions
        self.owners = Owners(config)
        #: The flows' gates, by name.
        self.gates: dict[str, Gate] = {}
        runs = TableTopics.of(config, RUNS).commands.name
        outputs = OutputTopics(replays_topic(config).name, runs, self.partitions)
        rules = partial(LetterRules, outputs, self.owners, is_shut=self._is_shut)
        definition = Definition(DEAD_LETTERS, rules, INDEXES)
        self.table = Table(definition, config, connections[config.tables_broker], health)
        self.former_names = FormerNames(config, connections[config.tables_broker], self.name_of)
        self._sender = sender

    def _is_shut(self, flow: str) -> bool:
        return flow in self.gates and self.gates[flow].reason is not None

    async def send(self, command: Outgoing) -> None:
        """Raises NotWritten."""
        if not self.table.need.met.is_set():
            raise NotWritten(str(self.table.need.condition.reason).rstrip("."))
        await self._sender.send(self.table.commands, command)

    async def add(self, letter: Add) -> None:
        while True:
            try:
                return await self.send(letter.record(self.partitions))
            except RecordTooLarge:
                if not lighten(letter):
                    raise

    async def write_audit(self, by: str, action: str, what: str, note: str, about: About) -> None:
        """Raises NotWritten."""
        entry = Audit(os.urandom(8), now(), by, action, about.subject, what, note, about)
        await self.send(Outgoing(None, entry.encode(), (), 0))
        log.info("%s %s", by, what)

    async def audit(self, by: str, action: str, what: str, note: str, about: About) -> None:
        """The action has been taken, so a log that cannot be written does not undo it."""
        try:
            await self.write_audit(by, action, what, note, about)
        except NotWritten as refusal:
            log.error("That %s %s is missing from the audit log: %s", by, what, refusal)

    def name_of(self, letter: Add) -> str:
        """A foreign letter gets no flow's name, so that no release takes it for that flow's."""
        return self.owners.of(letter.source).flow or f"({letter.group or 'no group'})"
