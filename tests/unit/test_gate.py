"""Lanes, an agent and its gate, with no broker."""

import asyncio
import random
from collections import defaultdict
from functools import wraps

import pytest

from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.gate import Gate
from metroline.gate.inlet import Inlet
from metroline.gate.lane_queue import LANE_BYTES
from metroline.testing.lanes import start

from harness.lanes import Log, settle


def on_a_loop(test):
    return wraps(test)(lambda *a, **k: asyncio.run(test(*a, **k)))


class Flow:
    """A record of a held key runs until the key is released."""

    def __init__(self, gate, held=(), **mode):
        self.started, self.running, self.most = [], set(), 0
        self.held = {key: asyncio.Event() for key in held}

        async def agent(chunks):
            async for chunk in chunks:
                gate.admit(chunk, DeliveryMode(self.attempt, **mode))

        self.inlet = Inlet("flow", "t", agent)
        self.task = start(self.inlet)

    def lane(self, partition=0):
        lane = Log(partition)
        lane.open(self.inlet.serve)
        return lane

    async def attempt(self, lane, record, context):
        self.started.append(record)
        self.running.add(it := (lane, record.offset))
        self.most = max(self.most, len(self.running))
        try:
            await (self.held[record.key].wait() if record.key in self.held else asyncio.sleep(0))
            if record.key == b"bug":
                raise ZeroDivisionError
        finally:
            self.running.remove(it)

    @property
    def keys(self):
        return [record.key for record in self.started]


@pytest.mark.parametrize("order", ["key", "partition"])
@pytest.mark.parametrize("seed", range(10))
@on_a_loop
async def test_each_record_runs_once_and_never_beside_or_before_an_earlier_one(seed, order):
    dice, flow, events = random.Random(seed), Flow(Gate(5, 1 << 20), order=order), defaultdict(list)

    async def attempt(lane, record, context):
        line = events[lane, order == "key" and (record.key or record.offset)]
        line.append(record.offset)
        for _ in range(dice.randrange(4)):
            await asyncio.sleep(0)
        line.append(record.offset)

    flow.attempt = attempt
    lanes = [flow.lane(number) for number in range(3)]
    for lane in lanes:
        lane.append(*(dice.choice([None, b"a", b"b", b"c"]) for _ in range(300)))
    await settle()
    assert [lane.offsets.safe for lane in lanes] == [300] * 3
    assert all(line == sorted(line) for line in events.values())
    assert sum(map(len, events.values())) == 2 * 900


@on_a_loop
async def test_a_slow_key_holds_up_no_other_and_no_commit_passes_it():
    flow = Flow(Gate(4, 1 << 20), held=[b"slow"])
    lane = flow.lane()
    lane.append(*[b"slow"] * 5000, *(b"%d" % n for n in range(2000)))
    await settle()
    assert (len(flow.started), flow.most, lane.offsets.safe) == (2001, 4, 0)
    flow.held[b"slow"].set()
    while lane.offsets.safe < 7000:
        await settle()
    assert len(flow.started) == 7000


@on_a_loop
async def test_past_its_bytes_a_lane_is_not_read_and_the_others_still_are():
    flow = Flow(Gate(4, 1 << 20), held=[b"slow"])
    full, other = flow.lane(0), flow.lane(1)
    full.append(*[b"slow"] * 5000, size=1000)
    await settle()
    assert 1 << 20 <= full.taken <= (1 << 20) + LANE_BYTES
    other.append(*[b"quick"] * 300)
    await settle()
    assert other.offsets.safe == 300


@on_a_loop
async def test_a_lane_that_waits_for_the_limit_is_woken_when_another_drains():
    flow = Flow(Gate(4, 1 << 20), held=[b"first", b"second"])
    draining, waiting = flow.lane(0), flow.lane(1)
    draining.append(*[b"first"] * 1100, size=1000)
    await settle()
    waiting.append(*[b"second"] * 600, b"behind", size=1000)
    await settle()
    assert b"behind" not in flow.keys
    flow.held[b"first"].set()
    await settle()
    assert b"behind" in flow.keys


@pytest.mark.parametrize(("size", "most"), [(100, 50), (1 << 20, 8), (4 << 20, 4)])
@on_a_loop
async def test_only_small_records_run_beyond_the_concurrency(size, most):
    flow = Flow(Gate(4, 1 << 30, burst=50), held=[None])
    flow.lane().append(*[None] * 100, size=size)
    await settle()
    assert flow.most == most


@on_a_loop
async def test_replays_and_live_records_do_not_starve_each_other():
    gate = Gate(2, 1 << 20)
    replays, live = Flow(gate, held=[None], is_replay=True), Flow(gate)
    replays.lane().append(*[None] * 100)
    await settle()
    live.lane().append(*[None] * 100)
    await settle()
    assert (len(replays.started), len(live.started)) == (2, 100)


@on_a_loop
async def test_a_closing_lane_lets_running_records_finish_and_starts_none():
    flow = Flow(Gate(4, 1 << 20), held=[b"slow"])
    lane = flow.lane()
    lane.append(b"slow", b"slow")
    await settle()
    closing = asyncio.create_task(lane.close(60))
    await settle()
    assert not closing.done()
    flow.held[b"slow"].set()
    await closing
    assert (flow.keys, lane.offsets.safe) == ([b"slow"], 1)


@on_a_loop
async def test_what_is_cut_off_stays_unfinished_and_gives_its_turn_back():
    flow = Flow(Gate(1, 1 << 20), held=[b"hung"])
    leaving, staying = flow.lane(0), flow.lane(1)
    leaving.append(b"hung")
    await settle()
    staying.append(b"next")
    await settle()
    await leaving.close(0)
    await settle()
    assert (leaving.offsets.safe, staying.offsets.safe, flow.running) == (0, 1, set())


@on_a_loop
async def test_a_bug_of_ours_ends_only_its_lane_and_finishes_nothing_behind_it():
    flow = Flow(Gate(1, 1 << 20))
    broken, other = flow.lane(0), flow.lane(1)
    broken.append(b"good", b"bug", b"bug")
    other.append(b"a", b"b", b"c")
    await settle()
    await broken.close(60)
    assert [type(error) for error in broken.owner.errors] == [ZeroDivisionError]
    assert (broken.offsets.safe, other.offsets.safe) == (1, 3)


@on_a_loop
async def test_records_that_came_one_by_one_go_on_in_full_chunks():
    lane = Log()
    for number in range(1100):
        lane.append(b"%d" % number)
    chunks = lane.chunks()
    assert [len(await anext(chunks)) for _ in range(3)] == [512, 512, 76]
    assert len(lane.offsets) == 1100
