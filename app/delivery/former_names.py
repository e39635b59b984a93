"""The names under which DLT records have been copied before.

A letter's id, and so its partition, follows from the name that it is filed under. A record that
is read again after a rename has to go under its old name, or it would become a second letter.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from metroline.config.model import Config
from metroline.core import clock
from metroline.kafka.admin.admin import Admin
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.reader import read_topic
from metroline.kafka.records import HeldUp, Record
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import Add, read_command
from metroline.tables.format import Unreadable
from metroline.tables.topics import DEAD_LETTERS, TableTopics

#: Of each partition. They reach back past any crash, which spares reading the changelog.
RECENT_COMMANDS = 2000
#: By how much a DLT record's clock may be ahead of the broker's and the worker's.
SKEW_MS = 600_000


class FormerNames:
    def __init__(
        self, config: Config, connection: Connection, name_of: Callable[[Add], str]
    ) -> None:
        self._topics = TableTopics.of(config, DEAD_LETTERS)
        self._partitions = config.tables.partitions
        self._connection = connection
        self._name_of = name_of
        #: Only those that differ from today's.
        self._names: dict[tuple[Any, ...], str] = {}
        #: It knows of the letters that were filed between these two times.
        self._from, self._until = math.inf, -math.inf
        self._reading = asyncio.Lock()

    def forget(self) -> None:
        """After a reload, other names may differ from today's."""
        self._from, self._until = math.inf, -math.inf

    def of(self, letter: Add) -> str | None:
        return self._names.get(_identity(letter))

    async def learn(self, since: int, until: int) -> None:
        """Of the letters that were filed between these times. Raises HeldUp."""
        since -= SKEW_MS
        async with self._reading:
            if self._from <= since and until <= self._until:
                return
            if not (admin := self._connection.topics.admin):
                raise HeldUp(f"{self._connection.name} cannot be reached")
            began = clock.time() * 1000
            try:
                reach = await self._read_commands(admin)
                if since < reach:
                    await self._read_changelog(admin)
                    reach = -math.inf
            except BROKER_ERRORS as error:
                raise HeldUp(f"the dead letters cannot be read: {describe(error)}") from None
            self._from, self._until = reach, began

    async def _read_commands(self, admin: Admin) -> float:
        """Return the time from which they are complete."""
        firsts: dict[int, float] = {}
        commands = read_topic(admin, self._topics.commands.name, last=RECENT_COMMANDS, is_ours=True)
        async for place, record in commands:
            firsts.setdefault(place.partition, record.timestamp if record.offset else -math.inf)
            self._note(record)
        return max(firsts.get(number, math.inf) for number in range(self._partitions))

    async def _read_changelog(self, admin: Admin) -> None:
        async for _, record in read_topic(admin, self._topics.changelog.name, is_ours=True):
            if record.value and (record.key or b"").startswith(keys.BODY):
                self._note(record)

    def _note(self, record: Record) -> None:
        with suppress(Unreadable):  # The table reports it, and makes no letter of it.
            letter = read_command(record.value)
            if isinstance(letter, Add) and letter.consumer != self._name_of(letter):
                self._names[_identity(letter)] = letter.consumer


def _identity(letter: Add) -> tuple[Any, ...]:
    return letter.origin, letter.group
