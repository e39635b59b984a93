"""An operator can end a run's wait, even if its file has lost that step and Metro with it."""

import asyncio
import json
import random
from contextlib import closing
from unittest.mock import MagicMock

import pytest

from metroline.kafka.records import Record
from metroline.tables.runs.commands import Cancel, Resume

from harness.clock import run
from harness.metro_table import put
from harness.runs_world import METRO, RUNS, World

WAIT = {"name": "answer", "wait-for": {"line": "a", "correlation": "c", "timeout": "30d"}}
NOTIFY = {"name": "notify", "publish": {"topic": "done"}}


def file(*steps, **blocks):
    blocks["consumers"] = {"payout": {"topic": "loans", "durable": True, "steps": steps}}
    return "".join(f"{name}: {json.dumps(block)}\n" for name, block in blocks.items())


async def work(world):
    await world.revive()
    await asyncio.sleep(5)
    await world.stop()


async def wait_and_stop(world):
    await world.consume(Record(b"k", b"{}"))
    await work(world)
    [(id, waiting)] = world.runs().items()
    assert waiting.wait
    return id


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (Cancel, "cancelled"),
        (lambda id: Resume(id, go_on_at="notify"), "done"),
        (Resume, "waiting"),
    ],
)
def test_it_can_be_cancelled_or_resumed_at_another_step(tmp_path, command, ending):
    async def play():
        files = [file(WAIT, NOTIFY, metro={"lines": {"a": {}}}), file(NOTIFY)]
        with closing(World(tmp_path, files, random.Random(0), MagicMock())) as world:
            old, new = world.versions
            world.versions = [old]
            id = await wait_and_stop(world)

            world.versions, world.refusals.closed = [new], {METRO}
            world.write(RUNS, command(id).record(1))
            await work(world)
            assert world.runs()[id].state == ending

    run(play())


def test_an_answer_that_meets_a_skipped_wait_is_parked_again(tmp_path):
    async def play():
        files = [file(WAIT, NOTIFY, metro={"lines": {"a": {}}}, tables={"partitions": 1})]
        with closing(World(tmp_path, files, random.Random(0), MagicMock())) as world:
            id = await wait_and_stop(world)
            world.write(RUNS, Resume(id, skip=True).record(1))
            world.write(METRO, put(b"yes").record(1))
            world.run_metro()
            assert world.metro.tally().parked == 0

            await work(world)
            world.run_metro()
            assert (world.runs()[id].state, world.metro.tally().parked) == ("done", 1)

    run(play())
