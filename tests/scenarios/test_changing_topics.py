"""Topics that change under a running worker."""

import pytest

from harness import eventually


@pytest.mark.slow
def test_a_topic_that_is_refilled_while_its_lane_is_paused_is_read_from_its_start(
    kafka, endpoint, app
):
    topic = kafka.family()
    kafka.send(topic, *["old"] * 5)
    worker = app.consume(topic)
    app.drain(topic)
    worker.process.suspend()
    kafka.delete(topic)
    kafka.topic(name=topic)
    kafka.send(topic, *map(str, range(10)))
    worker.process.resume()
    eventually(lambda: set(endpoint.done) == {"old", *map(str, range(10))})


@pytest.mark.slow
@pytest.mark.core
def test_more_partitions_are_read_and_written(kafka, endpoint, app):
    topic = kafka.family()
    app.consume(topic)
    for name in (topic, f"{topic}-retry-0"):
        kafka.grow(name, 4)
    values = [f"{n:02}" for n in range(20)]
    for value in values:
        endpoint.fail(value, times=1)
    kafka.send(topic, *values, keys=20)
    eventually(lambda: sorted(endpoint.done) == values)


@pytest.mark.slow
def test_a_deleted_source_is_named_without_a_flood_and_spares_the_others(kafka, endpoint, app):
    gone, kept = kafka.family(), kafka.family()
    worker = app.start(consumers={t: {"topic": t, "script": "call.js"} for t in (gone, kept)})
    kafka.delete(gone)
    eventually(lambda: f"is waiting for topic {gone} on main" in worker.reasons)
    kafka.send(kept, "beside")
    app.drain(kept)
    kafka.topic(name=gone)
    kafka.send(gone, "again")
    eventually(lambda: endpoint.done == ["beside", "again"])
    worker.await_ready()
    assert len(worker.log.splitlines()) < 20


def test_a_retry_topic_that_becomes_compacted_is_named(kafka, app):
    topic = kafka.family()
    worker = app.consume(topic)
    kafka.alter(f"{topic}-retry-1", "cleanup.policy", "compact")
    eventually(
        lambda: f"cannot use {topic}-retry-1 on main: with cleanup.policy=compact" in worker.reasons
    )
    kafka.alter(f"{topic}-retry-1", "cleanup.policy", "delete")
    worker.await_ready()


def test_a_value_past_its_limit_goes_straight_to_the_dlt(kafka, endpoint, app):
    topic = kafka.family()
    kafka.send(topic, "x" * 1025, "x" * 1024)
    app.consume(topic, limits={"record": "1KB"})
    assert (
        "1,025 bytes, and limits.record of flow allows 1,024"
        in kafka.await_records(f"{topic}-dlt")[0].error
    )
    assert eventually(lambda: endpoint.values) == ["x" * 1024]
