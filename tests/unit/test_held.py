"""Held keys with no broker: their state, their crashes, and jitter."""

import asyncio
import random
from collections import defaultdict
from contextlib import closing
from types import SimpleNamespace

import pytest

from metroline.agents.retry_timer import RetryTimer
from metroline.config.problems import ConfigError
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.core.health import Health
from metroline.core.run_context import RunContext
from metroline.delivery.retry_now import RetryNow
from metroline.delivery.skip import SkipRequest
from metroline.flow.outcome import HANDLED, TryLater
from metroline.kafka import retry_headers
from metroline.kafka.lane import Fetched
from metroline.kafka.lone_lane import LoneLane
from metroline.kafka.records import Record, TopicPartition
from metroline.runtime import Agents
from metroline.tables.held_keys.queues import INDEXES, HeldKeys, name_of
from metroline.tables.storage.state_store import StateStore
from metroline.testing.lanes import start

from harness.lanes import Log, settle
from harness.project import load

FLOW = "consumers: {c: {topic: t, steps: [log: x], retry: {%s}, %s}}"


@pytest.fixture
def store(tmp_path):
    with closing(StateStore(tmp_path / "disk", INDEXES)) as store:
        yield store


class Owner:
    """One worker's time with a partition, from `offset` on. Its transactions end on request."""

    def __init__(self, folder, store, run, offset=0, more=""):
        retry = "keep-order: true, max-attempts: unlimited, initial-interval: 1s, multiplier: 1"
        config, flows = load(folder, FLOW % (retry, more))
        self.now, self.store, self.under_way = 1000.0, store, None
        agents = Agents(config, flows, {"main": None}, {}, lambda: self.now)
        self.consumer = consumer = agents.consumers["c"]
        consumer.attempts.flow = flow = SimpleNamespace(**{n: getattr(flows["c"], n) for n in USED})
        flow.attempt, flow.can_batch = run, False
        self.lane = Log()
        self.lane.end = self.lane.offsets.read_up_to = offset
        self.tasks = [start(inlet) for inlet in consumer.inlets]
        hold = consumer.keep_order.hold(
            self.lane, LoneLane(self.lane.topic_partition), store, self._commit
        )
        self.tasks.append(asyncio.create_task(hold))

    async def _commit(self, changes):
        self.under_way = (changes, asyncio.Future())
        await self.under_way[1]

    def confirm(self):
        if self.under_way:
            (changes, done), self.under_way = self.under_way, None
            self.store.write(changes)
            done.set_result(None)

    def pass_time(self):
        self.now += 1
        self.consumer.keep_order.lanes[0]._ring()

    async def crash(self):
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)


USED = ("positional_keys", "first_delivery", "cause", "stats", "name")


@pytest.mark.parametrize("seed", range(6))
def test_order_holds_through_crashes_at_any_point(tmp_path, store, seed):
    chance, running, done = random.Random(seed), set(), defaultdict(list)
    log = [chance.choice([b"a", b"b", b"c"]) for _ in range(150)]
    by_partition = seed % 2

    async def run(message, context, is_last, rest, progress):
        key, offset = message.raw_key, message.offset
        assert not running if by_partition else key not in running
        assert {at for at in range(offset) if log[at] == key} <= set(done[key])
        running.add(key)
        try:
            await asyncio.sleep(0)
        finally:
            running.remove(key)
        if chance.random() < 0.25:
            return TryLater(Failure("no"), attempt=message.attempt)
        done[key].append(offset)
        return HANDLED

    async def play():
        more = "ordering: partition, concurrency: 1" if by_partition else ""
        owner, committed = Owner(tmp_path, store, run, more=more), 0
        for step in range(3000):
            for _ in range(chance.randrange(5, 30)):
                await asyncio.sleep(0)
            lane = owner.lane
            assert not owner.tasks[-1].done(), owner.tasks[-1].result()
            if (
                lane.offsets.safe == len(log)
                and not owner.consumer.keep_order.lanes[0].keys.may_hold
            ):
                return await owner.crash()
            match chance.randrange(40 if step < 400 else 39):
                case 39:
                    if chance.random() < 0.5:  # It had reached the broker.
                        owner.confirm()
                    await owner.crash()
                    owner = Owner(tmp_path, store, run, committed, more)
                case n if n < 10:
                    lane.append(*log[lane.end : lane.end + chance.randrange(5)])
                case n if n < 25:
                    owner.confirm()
                case n if n < 30:
                    committed = lane.offsets.safe
                case _:
                    owner.pass_time()
        pytest.fail("it does not drain")

    asyncio.run(play())
    for key, offsets in done.items():
        its = [at for at, one in enumerate(log) if one == key]
        assert (sorted(set(offsets)), offsets[-1]) == (its, its[-1])
    assert [key[:1] for key, _ in store.items(b"\1", b"\xff")] == [b"n"]


def test_a_key_is_free_only_once_the_changelog_knows_it(tmp_path, store):
    ran = []

    async def run(message, context, is_last, rest, progress):
        ran.append(message.offset)
        return HANDLED if ran[1:] else await fail(message)

    async def play():
        owner = Owner(tmp_path, store, run)
        owner.lane.append(b"a")
        await settle()
        assert owner.lane.offsets.safe == 0
        for step in (owner.confirm, owner.pass_time, lambda: owner.lane.append(b"a")):
            step()
            await settle()
        assert (ran, owner.lane.offsets.safe) == ([0, 0], 1)
        owner.confirm()
        await settle()
        assert ran == [0, 0, 1]
        await owner.crash()

    asyncio.run(play())


async def fail(message, *_):
    return TryLater(Failure("no"), attempt=message.attempt)


@pytest.mark.parametrize("turns", range(6))
def test_two_skips_of_one_head_set_only_that_aside(tmp_path, store, turns, monkeypatch):
    aside = []

    async def set_aside(lane, record, *_):
        aside.append(record.offset)
        for _ in range(turns):
            await asyncio.sleep(0)

    async def play():
        owner = Owner(tmp_path, store, fail)
        owner.consumer.attempts.set_aside = set_aside
        owner.lane.append(b"a", b"a", b"a")
        await settle()
        held = owner.consumer.keep_order.lanes[0]
        monkeypatch.setattr(held.own, "sleep", lambda *_: asyncio.sleep(0))
        skips = asyncio.gather(
            *(held.skip(0, SkipRequest("her", "", 60)) for _ in range(2)), return_exceptions=True
        )
        while not skips.done():
            owner.confirm()
            await asyncio.sleep(0)
        id, second = skips.result()
        assert (id, aside, held.keys.tally.messages) == ("t/0/0/0", [0], 2)
        assert second is None or second.why == "ended"  # By when it finds the record gone.
        await owner.crash()

    asyncio.run(play())


def test_headers_that_a_flow_never_sees_do_not_let_a_record_pass_its_queue(tmp_path, store):
    async def play():
        owner = Owner(tmp_path, store, fail, more="limits: {record: 1KB}")
        owner.lane.append(b"a")
        await settle()
        trace = [(retry_headers.ERROR_TRACE, b"x" * 2000)]
        owner.lane.accept(Fetched([Record(b"a", b"", trace, 1)], 0, 2))
        await settle()
        keys = owner.consumer.keep_order.lanes[0].keys
        assert (len(keys.queue(name_of(b"a"))), keys.tally.keys) == (2, 1)
        await owner.crash()

    asyncio.run(play())


@pytest.mark.parametrize(
    ("topic_id", "timestamp", "is_held"),
    [("x", 50, False), ("y", 50, True), ("x", 51, True)],
    ids=["delivered again", "a new topic", "a log that was cut short"],
)
def test_an_offset_that_comes_again_is_held_only_if_it_is_new(store, topic_id, timestamp, is_held):
    keys, name = HeldKeys(store, "g", "x"), name_of(b"a")
    keys.add(name, None, Record(b"a", b"", (), 7, 50))
    store.write(keys.take_changes())
    keys = HeldKeys(store, "g", topic_id)
    assert bool(keys.add(name, keys.queue(name), Record(b"a", b"", (), 7, timestamp))) == is_held


def test_a_disk_that_is_indexed_last_ends_like_one_that_was_indexed_all_along(tmp_path, store):
    keys, chance = HeldKeys(store, "g", "x"), random.Random(1)
    with closing(StateStore(tmp_path / "rebuilt", INDEXES)) as rebuilt:
        for offset in range(6000):
            queue = keys.queue(name := name_of(key := b"%d" % chance.randrange(2500)))
            if not queue or chance.random() < 0.5:
                keys.add(name, queue, Record(key, b"", (), offset, offset))
            elif chance.random() < 0.5:
                keys.fail(name, queue, ("a", "b"), offset, offset + 100)
            else:
                keys.pop(name, queue, offset)
            if offset % 50 == 49:
                store.write(changes := keys.take_changes())
                keys.confirm()
                rebuilt.write(changes, defers=True)
        assert not list(rebuilt.under(b"t")) and len(list(rebuilt.index_the_deferred())) > 1
        assert list(rebuilt.items(b"\1", b"\xff")) == list(store.items(b"\1", b"\xff"))
    assert len(list(store.under(b"t"))) == len(list(store.under(b"o"))) == keys.tally.keys


def test_jitter_spreads_a_burst_on_one_retry_topic(tmp_path, monkeypatch):
    config, flows = load(tmp_path, FLOW % ("initial-interval: 10s, jitter: 0.5", ""))
    now, chance, written = [1000.0], random.Random(1), []
    monkeypatch.setattr(clock, "time", lambda: now[0])

    class Retries(LoneLane):
        async def sleep(self, seconds, until=None):
            now[0] += seconds

    async def send(topic, record):
        written.append(Record(None, b"", record.headers, len(written), 1_000_000))

    async def play():
        senders = {"main": SimpleNamespace(send=send)}
        attempts = (
            Agents(config, flows, senders, {}, clock.time, chance.random).consumers["c"].attempts
        )
        lane, late = Retries(TopicPartition("t-retry-0", 0)), []
        message, origin = flows["c"].start_message(0), attempts.origin(lane, Record(None, None))
        for _ in range(100):
            await attempts._pass_on(
                message, origin, TryLater(Failure("no")), RunContext(), lane.sleep
            )
        dues = [retry_headers.read(lane.topic_partition, record).due / 1000 for record in written]
        assert 1010 <= min(dues) < 1010.5 and 1014.5 < max(dues) <= 1015
        last = written[0]._replace(offset=100, timestamp=2_000_000)
        last = last._replace(headers=[*last.headers, (retry_headers.DUE, (2_010_000).to_bytes(6))])
        lane.accept(Fetched([*written, last], 0, 101))
        async for records in RetryTimer(lane, attempts, RetryNow(), Health()).due(0):
            late += [now[0] - dues[record.offset] for record in records]
            if len(late) == 100:
                break
        return late

    assert all(0 <= seconds < 0.002 for seconds in asyncio.run(play()))


@pytest.mark.parametrize(
    ("retry", "words"),
    [
        (
            "max-attempts: forever",
            "retry.max-attempts: must be a whole number from 1, or unlimited",
        ),
        ("max-attempts: 0", "or unlimited"),
        ("max-attempts: unlimited, initial-interval: 0", "without end or pause"),
        ("jitter: 20", "retry.jitter"),
    ],
)
def test_a_mistake_in_the_policy_is_named(tmp_path, retry, words):
    with pytest.raises(ConfigError, match=words):
        load(tmp_path, FLOW % (retry, ""))


def test_unlimited_attempts_share_the_last_retry_topic(tmp_path):
    config, _ = load(tmp_path, FLOW % ("maxAttempts: Unlimited, keepOrder: no", ""))
    consumer = config.consumers["c"]
    assert consumer.failure_topics(config) == ["t-retry-0", "t-retry-1", "t-dlt"]
    assert config.retry_of(consumer).retry_after(10**9) == 1
