"""A gate, a service and a waiting trigger's rule under seeded mixes of all that can happen.

The code is the worker's own, on virtual time and with no broker. The model is a plain record of
which calls were made, and of what each message and each operator was told.
"""

import asyncio
import math
import random
from contextlib import closing, suppress

import pytest

from metroline.core import clock
from metroline.delivery.skip import NotSkipped, SkipRequest
from metroline.http import NoReply, NotConnected, Reply
from metroline.kafka import retry_headers
from metroline.kafka.lane import Fetched, LaneClosed
from metroline.kafka.lone_lane import LoneLane
from metroline.kafka.records import Record
from metroline.runtime import Agents
from metroline.tables.held_keys.queues import INDEXES
from metroline.tables.storage.state_store import StateStore
from metroline.testing.lanes import start

from harness.clock import run
from harness.lanes import Log
from harness.project import load

FLOWS = {
    "trigger": "triggers: {f: {topic: t, steps: [http: {service: crm}]}}",
    "keep-order": """consumers: {f: {topic: t, concurrency: 3, steps: [http: {service: crm}],
        retry: {keep-order: true, max-attempts: unlimited, initial-interval: 2s}}}""",
    "one attempt": """consumers: {f: {topic: t, concurrency: 3, steps: [http: {service: crm}],
        retry: {max-attempts: 1}}}""",
}
PARTITIONS, RECORDS = 2, 40


class Model:
    """Also the service, and the topics that are written to. A message is (partition, offset)."""

    def __init__(self, dice, kind):
        self.dice, self.kind = dice, kind
        self.keys = [[dice.choice(b"abc") for _ in range(RECORDS)] for _ in range(PARTITIONS)]
        self.every = {(p, o) for p in range(PARTITIONS) for o in range(RECORDS)}
        # With one attempt, a bad message cannot always be told from an outage that others hide.
        self.bad = set(dice.sample(sorted(self.every), 0 if kind == "one attempt" else 3))
        self.delivered, self.letters, self.told_skipped, self.in_call = set(), set(), set(), set()
        self.outage, self.paused_since, self.faults = None, math.inf, []
        self.most_at_once = 1 if kind == "trigger" else 3

    def ended(self):
        return self.delivered | self.letters

    def earlier(self, partition, offset):
        keys = self.keys[partition]
        return {
            (partition, at)
            for at in range(offset)
            if self.kind == "trigger" or keys[at] == keys[offset]
        }

    def expect(self, holds, fault):
        if not holds:
            self.faults.append(fault)

    async def call(self, request):
        message = tuple(map(int, request.body.split()))
        self.expect(self.earlier(*message) <= self.ended(), f"{message} has overtaken")
        self.expect(message not in self.told_skipped, f"{message} is sent after its skip")
        self.expect(message not in self.in_call, f"{message} is sent twice at once")
        self.expect(clock.monotonic() < self.paused_since + 1, f"{message} is sent in a pause")
        if self.outage == "refusing":
            raise NotConnected("the connection is refused")
        self.in_call.add(message)
        self.expect(len(self.in_call) <= self.most_at_once, "too many calls are under way")
        try:
            await asyncio.sleep(self.dice.random() / 5)
        finally:
            self.in_call.remove(message)
        if self.outage == "silent":
            raise NoReply("it did not answer")
        if self.outage == "limiting":
            return Reply(429, b"", None, {"Retry-After": "2"})
        if self.outage or message in self.bad:
            return Reply(503, b"")
        self.delivered.add(message)
        return Reply(204, b"")

    async def add_letter(self, letter):
        await asyncio.sleep(0.01)
        self.letters.add((letter.origin.partition, letter.origin.offset))

    def send(self, topic, outgoing):
        assert topic == "t-dlt"
        record = Record(outgoing.key, outgoing.value, outgoing.headers)
        self.letters.add(retry_headers.read((topic, 0), record).origin[1:3])
        (confirmed := asyncio.Future()).set_result(None)
        return confirmed


class Partition(Log):
    async def commit(self):
        self.committed = self.offsets.safe


class Worker:
    def __init__(self, folder, model, rate):
        service = f"{{url: 'http://127.0.0.1', {'rate: 5/s' if rate else ''}}}"
        senders = {"main": model}
        text = f"services: {{crm: {service}}}\n{FLOWS[model.kind]}"
        config, flows = load(folder, text, senders=senders, http=model)
        [crm] = [one for one in flows["f"].services if one.name == "crm"]
        crm._http = model
        if rate:
            crm.rate_limiter.grant(5, math.inf)
        self.agent = Agents(config, flows, senders, {"crm": crm}, clock.time).flows["f"]
        self.agent._add_letter = model.add_letter
        self.model, self.service, self.lanes = model, crm, {}
        self.tasks = [start(inlet) for inlet in self.agent.inlets]

    def assign(self, partition, offset, store, stuck_since=None):
        self.lanes[partition] = lane = Partition(partition)
        lane.offsets.read_up_to = lane.committed = offset
        lane.stuck_since = stuck_since or {}

        async def commit(changes):
            await asyncio.sleep(0.01)
            store.write(changes)

        async def serve(lane):
            if self.model.kind != "keep-order":
                return await self.agent.source.serve(lane)
            own = LoneLane(lane.topic_partition)
            return await self.agent.keep_order.hold(lane, own, store, commit)

        lane.open(serve)
        records = [
            Record(bytes([key]), b"%d %d" % (partition, at), (), at, size=100)
            for at, key in enumerate(self.model.keys[partition])
        ][offset:]
        lane.accept(Fetched(records, 100 * len(records), RECORDS))

    async def revoke(self, partition):
        """Gives where the next owner starts."""
        began, lane = clock.monotonic(), self.lanes[partition]
        await lane.close(30)
        assert clock.monotonic() - began < 1, "a message that only waits has held up a rebalance"
        assert lane.owner.errors == []
        return lane.offsets.safe, lane.stuck_since


async def skip(worker, model, message):
    began = clock.monotonic()
    with suppress(NotSkipped, LaneClosed):
        if await worker.agent.skip(*message, SkipRequest("an operator", "", 40)):
            model.expect(message in model.letters, f"{message} is told skipped, with no letter")
            model.told_skipped.add(message)
    model.expect(clock.monotonic() - began < 1, f"the skip of {message} has hung")


async def play(folder, stores, model, dice):
    rate = dice.random() < 0.5
    worker = Worker(folder, model, rate)
    for partition, store in enumerate(stores):
        worker.assign(partition, 0, store)

    def pause(is_on):
        model.paused_since = min(model.paused_since, clock.monotonic()) if is_on else math.inf
        worker.agent.gate.pause.set("It is paused." if is_on else None)

    for _ in range(60):
        match dice.choice(["pause", "outage", "skip", "skip", "rebalance", "stop", "retry"]):
            case "pause":
                pause(dice.random() < 0.4)
            case "outage":
                # With one attempt, only what no message can cause is certain to be an outage.
                kinds = ["refusing", "limiting", *["503", "silent"] * (model.kind != "one attempt")]
                model.outage = dice.choice([None, None, None, *kinds])
            case "skip" if left := model.every - model.ended():
                partition = dice.choice(sorted(left))[0]
                await skip(worker, model, min(one for one in left if one[0] == partition))
            case "rebalance":
                offset, stuck = await worker.revoke(partition := dice.randrange(PARTITIONS))
                worker.assign(partition, offset, stores[partition], stuck)
            case "stop":
                starts = [await worker.revoke(partition) for partition in range(PARTITIONS)]
                worker, is_paused = Worker(folder, model, rate), model.paused_since < math.inf
                pause(is_paused)
                for partition, (offset, stuck) in enumerate(starts):
                    worker.assign(partition, offset, stores[partition], stuck)
            case "retry":
                worker.agent.retry_all()
        await asyncio.sleep(dice.choice([0, 0.05, 0.3, 3]))
        assert model.faults == []
        if model.kind != "keep-order":  # There an offset also passes what is held.
            for partition, lane in worker.lanes.items():
                assert {(partition, at) for at in range(lane.offsets.safe)} <= model.ended()

    model.outage, model.bad = None, set()
    pause(False)
    for _ in range(120):
        await asyncio.sleep(1 if model.every - model.ended() else 0)
    assert model.ended() == model.every, (worker.service.state, worker.service.cause)
    assert model.faults == []
    assert model.letters == model.told_skipped, "an outage has made a dead letter"


@pytest.mark.parametrize("seed", [*range(6), 9, 11, 47])
@pytest.mark.parametrize("kind", FLOWS)
def test_nothing_overtakes_no_outage_uses_an_attempt_and_a_skip_is_true(tmp_path, kind, seed):
    dice = random.Random(seed)
    with (
        closing(StateStore(tmp_path / "0", INDEXES)) as first,
        closing(StateStore(tmp_path / "1", INDEXES)) as second,
    ):
        run(play(tmp_path, [first, second], Model(dice, kind), dice))
