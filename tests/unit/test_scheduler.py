"""The scheduler, with writes that end in any order and in any way."""

import asyncio
import random
from operator import attrgetter

import pytest

from metroline.agents.scheduler import Scheduler
from metroline.kafka.lane import Lane
from metroline.kafka.records import Place, PlainRecord


class Work:
    """Stands for a flow, and checks the promises that concern it."""

    def __init__(self, chance, concurrency, lane):
        self.chance, self.concurrency, self.lane = chance, concurrency, lane
        self.running, self.order, self.safe = {}, {}, set()

    def start(self, record):
        assert record.key not in self.running and len(self.running) < self.concurrency
        assert record.offset > self.order.get(record.key, -1)
        self.running[record.key] = self.order[record.key] = record.offset

    def end(self, record):
        assert self.lane.offsets.safe <= record.offset
        self.safe.add(self.running.pop(record.key))

    async def dawdle(self):
        for _ in range(self.chance.randrange(5)):
            await asyncio.sleep(0)

    async def handle(self, record):
        self.start(record)
        await self.dawdle()
        self.end(record)

    def begin(self, record):
        async def write():
            await self.dawdle()
            if self.chance.random() < 0.2:
                raise OSError
            self.end(record)

        if self.chance.random() < 0.2:
            return None
        self.start(record)
        return asyncio.ensure_future(write())

    def confirmed(self, began):
        pass

    async def refused(self, record, began, error):
        await self.dawdle()
        self.end(record)


async def run(work, records, until):
    async with (
        asyncio.timeout(60),
        Scheduler(work.concurrency).feed(work.lane, attrgetter("key"), work.handle, work) as feed,
    ):
        work.lane.offsets.begin(record.offset for record in records)
        await feed.add(records)
        while not until():
            await asyncio.sleep(0)


def setting(seed):
    chance, lane = random.Random(seed), Lane(None, Place("t", 0), None)
    records = [PlainRecord(b"%d" % chance.randrange(12), None, (), n) for n in range(200)]
    return Work(chance, chance.choice([1, 3, 8]), lane), records


@pytest.mark.parametrize("seed", range(20))
def test_writes_keep_the_concurrency_the_order_and_the_offset(seed):
    work, records = setting(seed)
    asyncio.run(run(work, records, lambda: work.lane.closing or not work.lane.offsets))
    assert (work.lane.offsets.safe, work.safe) == (200, set(range(200)))


def test_a_refused_write_that_cannot_be_passed_on_holds_the_offset():
    work, records = setting(1)
    held = []

    async def refused(record, began, error):
        held.append(record.offset)
        raise error

    work.refused = refused
    asyncio.run(run(work, records, lambda: work.lane.closing))
    assert work.lane.offsets.safe <= min(held)
