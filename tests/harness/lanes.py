"""Lanes with no broker behind them."""

import asyncio

from metroline.core.health import Health
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.lane import Fetched, Lane
from metroline.kafka.records import Record, TopicPartition


class Owner:
    def __init__(self):
        self.errors = []

    def fetch(self, lane, start): ...

    def has_room(self, lane): ...

    def redeliver(self, lane, error):
        self.errors.append(error)


class Log(Lane):
    def __init__(self, partition=0):
        self.owner, self.end = Owner(), 0
        super().__init__(
            self.owner, TopicPartition("t", partition), Position(0), Health().condition()
        )

    def append(self, *keys, size=100):
        for at in range(0, len(keys), 100):
            part = enumerate(keys[at : at + 100], self.end)
            records = [Record(key, b"", (), offset, size=size) for offset, key in part]
            self.end += len(records)
            self.accept(Fetched(records, size * len(records), self.end))


async def settle():
    """Let all happen that needs no time."""
    for _ in range(2000):
        await asyncio.sleep(0)
