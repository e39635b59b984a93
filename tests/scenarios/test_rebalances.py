"""What moves when workers come and go."""

import pytest

from harness import eventually
from harness.metro import Metro


def test_a_third_worker_closes_no_lane_that_stays_and_a_busy_topic_is_spread(kafka, endpoint, app):
    topic = kafka.family(6)
    app.config["drain-timeout"] = "5m"
    workers = [app.consume(topic), app.consume(topic)]
    eventually(lambda: kafka.members(app.id) == [9, 9])
    before = kafka.owners(app.id, topic)
    # A lane that closes starts nothing more until its running record has ended.
    endpoint.held.add("running")
    for partition in range(6):
        kafka.send(topic, "running", partition=partition)
    eventually(lambda: len(endpoint.calls) == 6)
    workers.append(app.consume(topic, ready=False))
    eventually(lambda: kafka.members(app.id) == [6, 6, 6])
    eventually(lambda: all("Reading 6 partitions" in worker.log for worker in workers))
    after = kafka.owners(app.id, topic)
    stayed = [partition for partition in before if before[partition] == after[partition]]
    assert len(stayed) == 4 and [*after.values()].count(after[stayed[0]]) == 2
    for partition in range(6):
        kafka.send(topic, str(partition), partition=partition)
    eventually(lambda: len(endpoint.done) >= 4)
    assert sorted(endpoint.done) == sorted(map(str, stayed))
    endpoint.held.clear()
    app.drain(topic)
    assert len(endpoint.calls) == 12


@pytest.mark.slow
def test_tables_that_stay_are_not_restored_and_a_restarted_worker_rebuilds_none(kafka, app):
    metro, group = Metro(app), f"{app.id}-metro-table"
    app.config["tables"] = {"partitions": 6}
    metro.put(*map(str, range(60)), keys=60)
    first, _ = app.start(), app.start()
    metro.settle()
    eventually(lambda: kafka.members(group) == [3, 3])
    eventually(lambda: first.items("/api/metro/a"))
    before, restores = kafka.owners(group, metro.commands), metro.restores()
    third = app.start()
    eventually(lambda: kafka.members(group) == [2, 2, 2] and third.items("/api/metro/a"))
    after = kafka.owners(group, metro.commands)
    moved = {partition for partition in before if before[partition] != after[partition]}
    assert len(moved) == 2 and set(metro.restores() - restores) == moved
    first.stop()
    eventually(lambda: kafka.members(group) == [3, 3])
    again = app.start(data_dir=first.data_dir)
    eventually(lambda: kafka.members(group) == [2, 2, 2] and again.items("/api/metro/a"))
    assert "rebuilt the disk" not in again.log
    metro.check()


@pytest.mark.slow
def test_latest_is_settled_by_the_time_the_worker_is_ready(kafka, endpoint, app):
    topic = kafka.family(2)
    kafka.send(topic, *["old"] * 10, keys=10)
    app.consume(topic, **{"offset-reset": "latest"}).kill()
    kafka.send(topic, *["new"] * 10, keys=10)
    app.consume(topic, **{"offset-reset": "latest"})
    app.drain(topic)
    assert endpoint.values == ["new"] * 10


@pytest.mark.core
def test_an_old_owners_commit_means_nothing_on_a_topic_created_anew(kafka, endpoint, app):
    topic = kafka.family()
    kafka.send(topic, *["old"] * 50)
    worker = app.consume(topic)
    app.drain(topic)
    worker.stop()
    [late] = kafka.commits(app.id, topic)
    kafka.delete(topic)
    kafka.topic(name=topic)
    kafka.send(topic, *["new"] * 60)
    kafka.set_committed(app.id, topic, late.offset, late.metadata)
    successor = app.consume(topic)
    app.drain(topic)
    assert endpoint.done.count("new") == 60 and "the topic was re-created" in successor.log


@pytest.mark.slow
def test_latest_skips_nothing_of_a_topic_created_anew_and_one_denied_stalls_no_other(
    kafka, endpoint, app
):
    topic, denied = kafka.family(), kafka.family()
    kafka.send(topic, *["old"] * 50)
    flow = {"script": "call.js", "offset-reset": "latest"}
    app.config["consumers"] = {"flow": flow | {"topic": topic}, "other": flow | {"topic": denied}}
    with kafka.denied("read", denied):
        worker = app.start(ready=False)
        eventually(lambda: app.committed(topic) == 50)
        kafka.send(topic, "first")
        app.drain(topic)
    worker.await_ready()
    worker.process.suspend()
    eventually(lambda: not kafka.members(app.id))
    kafka.delete(topic)
    kafka.topic(name=topic)
    kafka.send(topic, *["new"] * 60)
    worker.process.resume()
    app.drain(topic)
    assert endpoint.values == ["first", *["new"] * 60]
