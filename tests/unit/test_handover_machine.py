"""The hand-over of partitions against a plain model, with no broker and no real waiting."""

import asyncio

import pytest

from metroline.core import clock
from metroline.kafka.group import assignment

from harness.clock import run
from harness.group_model import PARTITIONS, Fetcher, Group, Worker

SEEDS = range(40)


async def play(seed, is_rough):
    group = Group(seed, is_rough)
    chance, model = group.random, group.model
    moves = ["join", "join", "rebalance", "stop", "lose_touch", *["kill"] * is_rough]
    async with asyncio.TaskGroup() as tasks:
        coordinator = tasks.create_task(group.coordinate())
        for move in chance.choices(moves, k=30):
            active = [one for one in group.workers if one.is_alive and not one.is_stopping]
            # A stop does not wait long for a rebalance that another worker's stop is holding up.
            must_wait = not is_rough and active != group.workers
            if not active or (move == "join" and len(active) < 4):
                Worker(group)
            elif move in ("join", "rebalance") or (move == "stop" and must_wait):
                group.changed.set()
            else:
                tasks.create_task(getattr(chance.choice(active), move)())
            await group.delay(chance.choice([0.3, 4]))
        Worker(group)
        group.is_rough = False
        ends = {tp: group.log[tp][-1].offset + 1 for tp in PARTITIONS}
        deadline = clock.monotonic() + 300
        while {tp: at.offset for tp, at in group.commits.items()} != ends and not model.violations:
            model.check(clock.monotonic() < deadline, "the group is stuck")
            await asyncio.sleep(1)
        coordinator.cancel()
    crashed = [one.task.exception() for one in group.workers if one.task.done()]
    assert not model.violations, model.violations[0]
    assert not crashed
    assert model.finished == {(tp, one.offset) for tp in PARTITIONS for one in group.log[tp]}


@pytest.fixture(autouse=True)
def _fetcher_in_memory(monkeypatch):
    monkeypatch.setattr(assignment, "Fetcher", Fetcher)


@pytest.mark.parametrize("seed", SEEDS)
def test_rebalances_and_stops_repeat_nothing(seed):
    run(play(seed, is_rough=False))


@pytest.mark.parametrize("seed", SEEDS)
def test_kills_and_lost_commits_repeat_only_what_was_not_committed(seed):
    run(play(seed, is_rough=True))
