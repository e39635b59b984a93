"""The topics that a configuration needs, and the wait for them."""

import asyncio
from types import SimpleNamespace

import pytest

from metroline.config.brokers import Broker
from metroline.config.project import Project
from metroline.core.health import Health
from metroline.kafka.admin.admin import Admin, Listing
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.kafka.admin.topics import Topics
from metroline.topology.inventory import Acl
from metroline.topology.tables import TABLES, TableEntry
from metroline.worker import topology_of

from harness.clock import run

FILE = """
id: a
brokers: {main: {servers: "127.0.0.1:1"}}
tables: {partitions: 2}
consumers:
  c: {topic: t, steps: [{publish: {topic: u}}], take-over: {dlts: [old]}}
triggers:
  d: {topic: u, steps: [{log: x}]}
"""


@pytest.fixture
def project(tmp_path):
    (file := tmp_path / "metroline.yaml").write_text(FILE)
    return Project.load(file)


def test_a_topic_gets_the_rights_of_all_its_uses_and_springs_is_never_created(project):
    inventory = topology_of(project).inventories["main"]
    assert inventory.purposes("u") == ["written by c", "read by d"]
    assert {Acl("topic", "u", ("Read", "Write")), Acl("topic", "old", ("Read",))} < {
        *inventory.acls
    }
    assert inventory.topics["u"].essential and "old" not in inventory.topics


def test_one_entry_gives_a_table_its_topics_group_and_transactional_ids(project, monkeypatch):
    before = topology_of(project).inventories["main"].acls
    monkeypatch.setitem(TABLES, "new", TableEntry("the new table"))
    after = topology_of(project).inventories["main"].acls
    assert [(acl.kind, acl.name) for acl in after if acl not in before] == [
        ("topic", "a-new-commands"),
        ("topic", "a-new-changelog"),
        ("group", "a-new-table"),
        ("transactional-id", "a-new-changelog-0"),
        ("transactional-id", "a-new-changelog-1"),
    ]


def test_a_worker_is_not_ready_between_finding_a_topic_and_joining_its_group(monkeypatch):
    def answer(value):
        return lambda *_: asyncio.sleep(0.1, value)

    listing = answer(Listing({"t": 1}, set(), {"t": "id"}, set(), {}))
    admin = SimpleNamespace(
        list=listing, setting=answer({}), close=answer(None), is_throttled=False
    )
    monkeypatch.setattr(Admin, "connect", answer(admin))

    async def main():
        broker = Broker.model_validate({"servers": "127.0.0.1:1", "create-topics": False})
        topics = Topics("main", broker, health := Health())
        need = topics.need("Metro", [TopicSpec("t")])
        looking = asyncio.create_task(topics.run())
        await need.met.wait()
        assert health.reasons == ["Metro is starting."]
        await asyncio.sleep(1)
        assert health.reasons == []
        looking.cancel()

    run(main())
