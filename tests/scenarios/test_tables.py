"""Metro's promise under faults, and the control runs in which it must be seen to break."""

import asyncio
import os
import shutil
import time
from contextlib import closing, nullcontext

import pytest

from metroline.config.brokers import Broker
from metroline.kafka.transactions import Transactions

from harness import eventually
from harness.metro import Metro
from harness.worker import Deployment

DIE_BEFORE_THE_CHANGELOG = """
import os
from metroline.tables.storage.writer import Writer
write = Writer._write
async def results_then_die(self, queues):
    if results := {t: queue for t, queue in queues.items() if t != self._changelog.topic}:
        await write(self, results)
        os.kill(os.getpid(), 9)
    return await write(self, queues)
Writer._write = results_then_die
"""
NO_TRANSACTIONS = """
from metroline.kafka.transactions import Client, Transactions
from metroline.tables.storage import writer
class Plain(Transactions):
    is_spent = False
    def __init__(self, broker, transactional_id): self._client = Client(broker, {})
    async def fence_others(self): pass
    def begin(self): self._first = None
    async def end(self, commit): pass
writer.Transactions = Plain
"""
DIE_BEFORE_THE_DISK = """
import os
from metroline.tables.storage.state_store import StateStore
write = StateStore.write
StateStore.write = lambda self, c: os.kill(os.getpid(), 9) if None in c.values() else write(self, c)
"""
TRUST_ANY_DISK = """
from metroline.tables.storage.restore import CHECKPOINT_AT, Restore
async def trust(self, first, barrier):
    return int.from_bytes(self._store.get(CHECKPOINT_AT))
Restore._trusted_offset = trust
"""
EAGER_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": 200,
    "delete.retention.ms": 500,
    "min.cleanable.dirty.ratio": 0,
}


@pytest.fixture
def metro(app):
    return Metro(app, line={"ttl": "3s"})


def start(metro, sabotage="", **options):
    """The sabotage is a module that a step which never runs makes the worker import."""
    metro.app.write("sabotage.py", f"{sabotage}\ndef f(message): pass")
    step = {"python": "sabotage:f", "when": "false"}
    flows = {**metro.flows, metro.exits: dict(metro.flows[metro.exits])}
    flows[metro.exits]["steps"] = [*flows[metro.exits]["steps"], step]
    options.setdefault("data_dir", metro.app.folder / "data")
    return metro.app.start(consumers=flows, **options)


def damage(pattern):
    def do(folder):
        files = list(folder.rglob(pattern))
        assert files
        for file in files:
            file.write_bytes(os.urandom(max(file.stat().st_size, 100)))

    return do


@pytest.mark.slow
@pytest.mark.core
def test_kills_with_a_kept_a_deleted_and_a_corrupt_disk(metro):
    metro.start_load()
    for harm in (lambda _: None, damage("*.sst"), shutil.rmtree, damage("MANIFEST-*")):
        worker = start(metro)
        metro.await_progress()
        metro.await_progress()  # So the transaction of the first has reached the disk.
        worker.kill()
        harm(worker.data_dir)
    worker = start(metro)  # It can be ready before it has opened a table's disk.
    eventually(lambda: "is damaged, and will be rebuilt" in worker.log)
    metro.check()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "breach"),
    [
        (DIE_BEFORE_THE_DISK, None),
        (DIE_BEFORE_THE_CHANGELOG, None),
        (NO_TRANSACTIONS + DIE_BEFORE_THE_CHANGELOG, "0 lost, 1 duplicated"),
    ],
    ids=["before the disk", "before the changelog", "control: no transactions"],
)
def test_a_kill_in_the_middle_of_a_take(app, sabotage, breach):
    metro = Metro(app)
    worker = start(metro, sabotage)
    metro.put("x")
    metro.settle()
    metro.get()
    assert worker.child.process.wait(60) == -9
    start(metro)
    with pytest.raises(AssertionError, match=breach) if breach else nullcontext():
        metro.check()
        assert metro.values(metro.taken) == [b"x"]


@pytest.mark.slow
def test_one_two_one_workers_and_a_frozen_one_that_wakes(kafka, app, metro):
    metro.start_load()
    first, second = app.start(), app.start()
    metro.await_progress()
    first.process.suspend()
    eventually(lambda: kafka.members(f"{app.id}-metro-table") == [2])
    metro.await_progress()
    first.process.resume()
    eventually(lambda: kafka.members(f"{app.id}-metro-table") == [1, 1])
    metro.await_progress()
    second.stop()
    metro.await_progress()
    metro.check()


@pytest.mark.slow
def test_a_broker_restart(tmp_path, spare, endpoint):
    with closing(Deployment(tmp_path, spare, endpoint, forks=True)) as app:
        metro = Metro(app, line={"ttl": "3s"})
        metro.start_load()
        app.start()
        metro.await_progress()
        spare.server.child.kill()
        spare.server.start()
        spare.server.wait()
        eventually(lambda: spare._has_leaders(metro.taken))
        metro.await_progress()
        metro.check()


@pytest.mark.slow
@pytest.mark.parametrize(
    "sabotage",
    ["", TRUST_ANY_DISK],
    ids=["rebuilt", "control: trusted"],
)
def test_a_disk_that_is_older_than_the_tombstones(kafka, app, sabotage):
    metro = Metro(app)
    app.config["tables"]["partitions"] = 1
    kafka.topic(1, metro.changelog, EAGER_COMPACTION)
    old = start(metro)
    metro.put(*map(str, range(20)))
    metro.settle()
    old.stop()
    new = app.start()
    kafka.send(metro.exits, "")

    def tombstones_are_gone():
        metro.get(key="nothing")  # More writes roll the segments.
        time.sleep(0.3)
        return not any(record.key[:1] == b"p" for record in kafka.read(metro.changelog))

    eventually(tombstones_are_gone)
    new.stop()
    start(metro, sabotage)
    metro.get()
    with pytest.raises(AssertionError, match="1 duplicated") if sabotage else nullcontext():
        metro.check()


@pytest.mark.slow
def test_a_commands_topic_that_is_created_anew_is_read_from_its_start(kafka, app):
    metro = Metro(app)
    worker = start(metro)
    metro.put(*map(str, range(10)))
    metro.settle()
    worker.stop()
    kafka.delete(metro.commands)
    worker = start(metro)
    metro.put(*map(str, range(10, 40)))
    metro.check()
    assert "was re-created" in worker.log


def test_a_lost_changelog_is_refused_and_the_disk_is_kept(kafka, app):
    metro = Metro(app)
    worker = start(metro)
    metro.put("precious")
    metro.settle()
    worker.stop()
    kafka.delete(metro.changelog)
    worker = start(metro, ready=False)
    eventually(lambda: "is empty though commands were applied" in worker.reasons)
    worker.stop()
    files = [file for file in worker.data_dir.rglob("*") if file.is_file()]
    assert any(b"precious" in file.read_bytes() for file in files)


def test_a_changelog_that_is_re_created_under_a_worker_is_noticed(kafka, app):
    metro = Metro(app)
    worker = start(metro)
    metro.put("precious")
    metro.settle()
    worker.process.suspend()
    kafka.delete(metro.changelog)
    kafka.topic(2, metro.changelog, {"cleanup.policy": "compact"})
    worker.process.resume()
    metro.put("later")
    eventually(lambda: "is empty though commands were applied" in worker.reasons)
    assert metro.parked() == []


def test_a_writer_that_could_not_be_replaced_is_closed_again_without_an_error(kafka):
    async def main():
        transactions = Transactions(Broker(servers=kafka.address), "closed-twice")
        transactions.close()
        return transactions.close()

    assert asyncio.run(main()) is None
