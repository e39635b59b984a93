"""A group's member when the cluster fails it, with no broker."""

import asyncio
from types import SimpleNamespace

import pytest

from metroline.config.brokers import Broker
from metroline.core.health import Health
from metroline.kafka.admin.admin import GroupMember, Listing
from metroline.kafka.group import assignment, member
from metroline.kafka.group.commit_metadata import CommitMetadata, Position, home_tag
from metroline.kafka.group.rank import Rank
from metroline.kafka.records import TopicPartition

PLACE = TopicPartition("t", 0)


async def forever(*_):
    await asyncio.Event().wait()


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


class Cluster:
    """The admin, the membership and the fetcher in one."""

    is_in, heard_at, run = True, float("inf"), forever

    def __init__(self, monkeypatch, folder):
        self.lanes, self.subscriptions, self.client_ids = [], 0, []
        self.rank = Rank(folder)
        self.rank.url = "http://127.0.0.1:1"
        fetcher = SimpleNamespace(run=forever, add=None, has_room=None)
        monkeypatch.setattr(assignment, "Fetcher", lambda *_: fetcher)
        monkeypatch.setattr(member, "Membership", lambda *_: self)
        monkeypatch.setattr(member, "RETRY_SECONDS", 0.05)
        broker = Broker.model_validate({"servers": "127.0.0.1:1"})
        self.topics = SimpleNamespace(
            connection="main", broker=broker, admin=self, partitions={}, ids={}
        )
        self.topics.long_leaderless = set()

    async def join(self):
        self.member = member.Member("g", self.topics, self.rank, 0.05, Health())
        await self.member.start()
        await self.member.read("t", self.serve)
        await until(lambda: self.lanes)

    async def serve(self, lane):
        self.lanes.append(lane)
        await lane.sleep(60)

    async def subscribe(self, topics):
        self.subscriptions += 1
        if self.subscriptions == 2:
            raise ConnectionError(0, "the broker is away")
        self.member.assigned(f"member {self.subscriptions}", {PLACE})

    async def members(self, group):
        if self.client_ids is None:
            await forever()
        return [GroupMember("id", one, []) for one in self.client_ids]

    async def list(self, topics):
        return Listing({"t": 1}, set(), {"t": "id"}, set(), {})

    async def cluster_id(self):
        return "cluster"

    async def offsets(self, places, which):
        return {}

    async def committed(self, places):
        return {PLACE: Position(0)}

    async def commit(self, positions):
        return {}

    claim = commit

    def leave(self): ...


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    monkeypatch.setattr(member, "LEAVE_SECONDS", 0)
    return Cluster(monkeypatch, tmp_path)


def test_a_broker_error_beside_the_assignment_closes_its_lanes(cluster):
    async def run():
        await cluster.join()
        await cluster.member.read("other", cluster.serve)
        await until(lambda: len(cluster.lanes) == 2)
        closed = [lane.closing for lane in cluster.lanes]
        await cluster.member.stop()
        return closed

    assert asyncio.run(run()) == [True, False]


@pytest.mark.parametrize(
    ("others", "drains"), [([], False), (["consumer-spring-1"], True), (None, True)]
)
def test_a_rebalance_drains_unless_all_members_are_known_to_be_workers(cluster, others, drains):
    async def run():
        await cluster.join()
        cluster.client_ids = None if others is None else [cluster.rank.client_id([]), *others]
        await cluster.member.rebalancing()
        closed = cluster.lanes[0].closing
        await cluster.member.stop()
        return closed

    assert asyncio.run(run()) == drains


def test_a_worker_is_not_ready_between_joining_and_restoring_a_table(cluster):
    async def run():
        health, asked, answer = Health(), asyncio.Event(), asyncio.Event()

        async def committed(_):
            asked.set()
            await answer.wait()
            return {PLACE: Position(0)}

        async def restore(lane):
            with health.condition("restoring"):
                await cluster.serve(lane)

        cluster.committed = committed
        one = cluster.member = member.Member("g", cluster.topics, cluster.rank, 0.05, health)
        await one.start()
        await one.read("t", restore, is_table=True)
        await until(asked.is_set)
        for _ in range(3):  # The member looks at its state each time that it sets this.
            cluster.loop_ran_at = None
            await until(lambda: cluster.loop_ran_at)
        before = health.reasons
        answer.set()
        await until(lambda: health.reasons == ["restoring"])
        await one.stop()
        return before

    assert asyncio.run(run()) == ["Joining the group g on main."]


@pytest.mark.parametrize(
    ("then", "now", "start"), [("id", "id", 5), ("id", "new", 0), ("", "", 0), ("", "id", 0)]
)
def test_a_backup_counts_only_on_the_topic_that_its_id_names(cluster, then, now, start):
    def answer(value):
        return lambda *_: asyncio.sleep(0, value)

    copy = Position(5, 0, CommitMetadata(topic_id=then, home=home_tag("cluster", "t")))
    backup = SimpleNamespace(keep=lambda *_: None, find=answer({PLACE: copy}), shelf=None)
    cluster.list = answer(Listing({"t": 1}, set(), {"t": now}, set(), {}))
    cluster.committed = answer({})
    cluster.offsets = lambda asked, end: asyncio.sleep(
        0, dict.fromkeys(asked, 9 * (end == "latest"))
    )

    async def run():
        one = member.Member("g", cluster.topics, cluster.rank, 0.05, Health(), backup)
        cluster.member = one
        await one.start()
        await one.read("t", cluster.serve, "latest")
        await until(lambda: cluster.lanes)
        await one.stop()

    asyncio.run(run())
    assert cluster.lanes[0].start.offset == start
