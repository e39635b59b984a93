"""Workers with the real assignment, hand-over, commits and lanes, in a consumer group in memory."""

import asyncio
import random
from contextlib import suppress
from itertools import accumulate, count
from types import SimpleNamespace

from confluent_kafka import KafkaError

from metroline.core.health import Health
from metroline.kafka.admin.admin import GroupMember, Listing
from metroline.kafka.errors import failure
from metroline.kafka.group.assignment import Assignment, Reading
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.lane import Fetched, LaneClosed
from metroline.kafka.records import HeldUp, Record, TopicPartition

#: Only the empty text hashes alike in every process, and so keeps a seed's sets in one order.
TOPIC = ""
PARTITIONS = [TopicPartition(TOPIC, number) for number in range(3)]
DRAIN_SECONDS, SESSION_SECONDS, EPOCH = 4, 6, 1


class Model:
    """What has really happened to the records, each known as (partition, offset)."""

    def __init__(self, may_repeat):
        self.may_repeat = may_repeat
        self.finished, self.committed, self.running = set(), set(), {}
        self.violations = []

    def check(self, holds, text):
        """It does not raise, because a lane would take that for a fault and start again."""
        if not holds:
            self.violations.append(text)

    def begin(self, lane, record):
        owners = {owner for (tp, _), owner in self.running.items() if tp == record[0]}
        self.check(owners <= {lane}, f"two owners at once: {record}")
        self.check(record not in self.committed, f"repeated after its commit: {record}")
        self.check(self.may_repeat or record not in self.finished, f"repeated: {record}")
        self.running[record] = lane


class Group:
    """The log, the group's coordinator, and the admin client that asks them."""

    def __init__(self, seed, is_rough):
        self.random = chance = random.Random(seed)
        self.is_rough, self.model = is_rough, Model(may_repeat=is_rough)
        keys = [None, None, b"hot", b"hot", b"hot", b"a", b"b", b"c"]
        self.log = {
            tp: [
                Record(chance.choice(keys), b"", offset=offset)
                for offset in accumulate(chance.choices([1, 1, 1, 3], k=120))
            ]
            for tp in PARTITIONS
        }
        self.commits, self.workers, self.changed = {}, [], asyncio.Event()
        self.names = (f"worker {number}" for number in count())

    async def delay(self, most):
        await asyncio.sleep(self.random.uniform(0, most))

    async def coordinate(self):
        while True:
            await self.changed.wait()
            self.changed.clear()
            await asyncio.gather(*(worker.revoke() for worker in self.workers))
            if workers := self.workers.copy():
                owners = {tp: self.random.choice(workers) for tp in PARTITIONS}
                shares = {one: {tp for tp in owners if owners[tp] is one} for one in workers}
                await asyncio.gather(*(one.assign(share) for one, share in shares.items()))
            await asyncio.sleep(0.3)

    def store(self, tp, position):
        """Like Kafka, it takes a commit from any member, whoever has the partition."""
        offset, epoch, note = position
        self.commits[tp] = stored = Position.decode(offset, epoch, note.encode(offset))
        for record in self.log[tp]:
            if (tp, record.offset) not in self.model.finished:
                is_passed = stored.has_finished(record.offset, record.key, EPOCH)
                self.model.check(not is_passed, f"commit passes unfinished {tp, record.offset}")

    async def list(self, topics):
        await self.delay(0.05)
        return Listing({TOPIC: len(PARTITIONS)}, set(), {TOPIC: "id"}, set(), {})

    async def members(self, group):
        await self.delay(0.05)
        return [GroupMember(worker.name, "", []) for worker in self.workers]

    async def cluster_id(self):
        return "cluster"

    async def offsets(self, topic_partitions, which):
        return dict.fromkeys(topic_partitions, 0)


class Fetcher:
    """It supplies a few records at a time, so that a lane can close before it has caught up."""

    def __init__(self, group, *_):
        self._group = group

    async def run(self): ...

    def has_room(self, lane): ...

    def add(self, lane, start):
        log = self._group.log[lane.topic_partition]
        self._supply(lane, [record for record in log if record.offset >= start.offset])

    def _supply(self, lane, records):
        if records and not lane.closing:
            size, pause = self._group.random.randint(1, 8), self._group.random.uniform(0, 1.5)
            lane.accept(Fetched(records[:size], 1, records[:size][-1].offset + 1, EPOCH))
            asyncio.get_running_loop().call_later(pause, self._supply, lane, records[size:])


class Worker:
    """It stands in for `Member`, `Membership` and an agent that keeps the order of each key."""

    def __init__(self, group):
        self.group, self.model, self.name = group, group.model, next(group.names)
        self.is_alive, self.is_stopping, self.finished = True, False, set()
        #: None during a rebalance.
        self._share = None
        self._one_call, self._gone = asyncio.Lock(), asyncio.Event()
        topics = SimpleNamespace(
            connection="main", broker=group, admin=group, ids={}, long_leaderless=set()
        )
        readings = {TOPIC: Reading(self._serve)}
        self.assignment = Assignment(self, "g", topics, Health(), readings, DRAIN_SECONDS)
        self.task = asyncio.create_task(self.assignment.run())
        group.workers.append(self)
        group.changed.set()

    async def stop(self):
        self.is_stopping = True
        await self.assignment.release()
        self.task.cancel()
        self._leave()

    async def kill(self):
        self.is_alive = False
        self.task.cancel()
        lanes = self.assignment.lanes.values()
        self.model.running = {at: one for at, one in self.model.running.items() if one not in lanes}
        await asyncio.sleep(SESSION_SECONDS)
        self._leave()

    async def lose_touch(self):
        self.assignment.suspend(True)
        await self.group.delay(2)
        self.assignment.suspend(False)

    def _leave(self):
        self.group.workers.remove(self)
        self.group.changed.set()
        self._gone.set()

    async def revoke(self):
        await self.group.delay(0.2)
        if not self.is_alive or self.is_stopping:
            if self.is_alive and self._share is None:
                return
            await self._gone.wait()
        elif self._share is not None:
            await self.assignment.commit_all()
        self._share = None

    async def assign(self, share):
        await self.group.delay(0.2)
        self._share = share
        if self.is_alive and not self.is_stopping:
            self.assignment.change(self.name, set(share))

    async def _call(self, call):
        async with self._one_call:
            await self.group.delay(0.05)
            if self._share is None or not self.is_alive:
                raise failure(KafkaError.REBALANCE_IN_PROGRESS)
            fault = self.group.random.random() if self.group.is_rough else 1
            answer = call() if fault > 0.1 else None
            await self.group.delay(0.05)
            if fault < 0.2:  # Either the request or its answer is lost.
                raise failure(KafkaError._TIMED_OUT)
            return answer

    async def committed(self, asked):
        return await self._call(
            lambda: {p: at for p, at in self.group.commits.items() if p in asked}
        )

    async def commit(self, positions):
        finished = {record for record in self.finished if record[0] in positions}
        return await self._call(lambda: self._store(positions, finished))

    async def claim(self, positions):
        def claim():
            if not positions.keys() <= self._share:
                raise failure(KafkaError.REBALANCE_IN_PROGRESS)
            return self._store(positions, set())

        return await self._call(claim)

    def _store(self, positions, finished):
        for tp, position in positions.items():
            self.group.store(tp, position)
        self.model.committed |= finished
        return {}

    async def _serve(self, lane):
        self.finished = {record for record in self.finished if record[0] != lane.topic_partition}
        last_of_key, is_held_up = {}, False
        async with asyncio.TaskGroup() as tasks:
            with suppress(LaneClosed):
                async for chunk in lane.chunks():
                    for record in chunk:
                        before = record.key and last_of_key.get(record.key)
                        last_of_key[record.key] = tasks.create_task(self._run(lane, record, before))
                    if is_held_up := self.group.random.random() < 0.03:
                        break
        if is_held_up:
            raise HeldUp("a write has failed")

    async def _run(self, lane, record, before):
        if before:
            await before
        if lane.closing or not self.is_alive:
            return
        self.model.begin(lane, at := (lane.topic_partition, record.offset))
        try:  # The slowest are cut off when their lane is drained.
            await self.group.delay(*self.group.random.choices([0.3, 3, 9], [20, 3, 1]))
        finally:
            if self.model.running.get(at) is lane:
                del self.model.running[at]
        if self.is_alive:
            self.model.finished.add(at)
            self.finished.add(at)
            lane.finish(record.offset)
