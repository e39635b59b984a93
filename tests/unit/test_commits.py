"""What is committed and when, with no broker."""

import asyncio
import random

import pytest

from metroline.core.health import Health
from metroline.kafka.group.commits import Commits
from metroline.kafka.group.rank import Rank, url_in

from harness.lanes import Log, settle


class Group:
    def __init__(self, partitions):
        self.lanes = [Log(number) for number in range(partitions)]
        self.assigned = {lane.topic_partition: lane for lane in self.lanes}
        self.requests, self.refused, self.open = [], {}, asyncio.Event()
        self.open.set()
        self.health = Health()
        self.commits = Commits(self, "g", self.assigned, self.health.condition())
        self.commits.owner = "me"

    async def committed(self, asked):
        return {}

    async def commit(self, positions):
        self.requests.append(
            {p.partition: (at.offset, at.note.owner) for p, at in positions.items()}
        )
        await self.open.wait()
        return self.refused


def test_lanes_that_ask_during_a_commit_share_the_next_and_later_work_is_not_taken_for_done():
    async def main():
        group = Group(3)
        group.open.clear()
        asking = []
        for lane in group.lanes:
            lane.offsets.pass_up_to(5)
            asking.append(asyncio.create_task(group.commits.now([lane])))
            await settle()
        group.lanes[0].offsets.pass_up_to(9)
        group.open.set()
        await asyncio.gather(*asking)
        assert group.requests == [{0: (5, "me")}, {1: (5, "me"), 2: (5, "me")}]
        assert [lane.needs_commit for lane in group.lanes] == [True, False, False]

    asyncio.run(main())


def test_a_refused_commit_is_still_owed_and_a_lost_lane_commits_nothing():
    async def main():
        group = Group(3)
        for lane in group.lanes:
            lane.offsets.pass_up_to(5)
        group.refused = {group.lanes[0].topic_partition: (refusal := OSError())}
        del group.assigned[group.lanes[2].topic_partition]
        assert await group.commits.now(group.lanes) is refusal
        assert await group.commits.let_go(group.lanes[2]) is None
        assert group.requests == [{0: (5, "me"), 1: (5, "me")}]
        assert [lane.committed for lane in group.lanes] == [0, 5, 0]

    asyncio.run(main())


def test_only_a_commit_that_is_taken_resolves_a_failure(monkeypatch, caplog):
    monkeypatch.setattr("metroline.kafka.group.commits.PATIENCE_SECONDS", -1)
    caplog.set_level("INFO")

    async def main():
        group = Group(2)
        owing, idle = group.lanes
        owing.offsets.pass_up_to(5)
        group.refused = {owing.topic_partition: OSError()}
        for lane in (owing, owing, idle):
            await group.commits.now([lane])
        assert group.health.reasons
        del group.assigned[owing.topic_partition]
        await group.commits.now([idle])
        assert not group.health.reasons and "Resolved" not in caplog.text

    asyncio.run(main())


def test_letting_go_is_committed_even_with_nothing_new():
    async def main():
        group = Group(1)
        await group.commits.now(group.lanes)
        await group.commits.let_go(group.lanes[0])
        assert group.requests == [{0: (0, "")}]

    asyncio.run(main())


@pytest.mark.parametrize("seed", range(5))
def test_a_third_worker_sorts_between_two_and_keeps_its_rank(tmp_path, seed):
    random.seed(seed)
    ids = []
    for name in "abc":
        rank = Rank(tmp_path / name)
        rank.url = f"http://{name}:80"
        ids.append(rank.client_id(["spring", *ids]))
    assert sorted(ids)[1] == ids[2] and url_in(ids[2]) == rank.address
    assert Rank(tmp_path / "c").client_id([]).startswith(ids[2].removesuffix(rank.address) + "#")
