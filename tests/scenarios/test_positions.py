"""What is left of a group's offsets when Kafka lets them expire, or they are copied elsewhere."""

import pytest
from confluent_kafka import KafkaException, TopicPartition

from metroline.kafka.group.commit_metadata import CommitMetadata

from harness import eventually
from harness.metro import Metro


def expire(kafka, *groups):
    """Kafka does the same to a group that has been empty for offsets.retention.minutes."""

    def is_deleted(group):
        try:
            return kafka.admin.delete_consumer_groups([group])[group].result() is None
        except KafkaException as error:
            return error.args[0].name() == "GROUP_ID_NOT_FOUND"

    for group in groups:
        eventually(lambda: is_deleted(group))  # noqa: B023


def test_expired_offsets_skip_no_backlog_and_repeat_no_record_retry_or_replay(kafka, endpoint, app):
    early, late = kafka.family(), kafka.family()
    flow = {"script": "call.js"}
    app.with_tables().config["consumers"] = {
        "early": flow | {"topic": early},
        "late": flow | {"topic": late, "offset-reset": "latest"},
    }
    kafka.send(late, "skipped")
    worker = app.start()
    endpoint.fail("replayed", times=3)
    kafka.send(early, "handled", "replayed")
    [letter] = worker.await_letters(1)
    assert worker.post("/api/dead-letters/replay", {"ids": [letter["id"]]}).ok
    eventually(lambda: "replayed" in endpoint.done)
    worker.stop()
    others = ("replays", "dead-letters", "dead-letters-table")
    expire(kafka, app.id, *(f"{app.id}-{name}" for name in others))
    kafka.send(late, "backlog")
    before = len(endpoint.calls)

    worker = app.start()
    app.drain(early, late, f"{early}-retry-0", f"{early}-retry-1")
    eventually(lambda: kafka.committed(f"{app.id}-replays", f"{app.id}-replays"))
    assert endpoint.values[before:] == ["backlog"]
    assert "has lost its offset" in worker.log and worker.await_letters(0) == []


@pytest.mark.slow
def test_the_backup_needs_no_topic_in_advance_and_outlasts_a_kill_but_not_its_source(
    kafka, endpoint, app
):
    topic = kafka.family()
    kafka.send(topic, *["skipped"] * 3)
    worker = app.consume(topic, **{"offset-reset": "latest"})
    eventually(lambda: f"{app.id}-control" in kafka.topics())
    eventually(lambda: len(kafka.read(f"{app.id}-control")) >= 3)
    worker.kill()
    expire(kafka, app.id)
    kafka.send(topic, "backlog")
    worker = app.consume(topic, **{"offset-reset": "latest"})
    app.drain(topic)
    worker.stop()
    kafka.delete(topic)
    kafka.topic(name=topic)
    kafka.send(topic, *["new"] * 6)
    app.consume(topic, **{"offset-reset": "latest"})
    app.drain(topic)
    assert endpoint.values == ["backlog", *["new"] * 6]


def _calls_finished(commits, stop):
    return CommitMetadata.decode(commits[0].metadata).ahead.stop == stop


@pytest.mark.slow
def test_commits_that_are_copied_to_another_cluster_go_on_from_their_offsets(
    kafka, spare, endpoint, app
):
    topic, quick = kafka.family(), [f"quick {n}" for n in range(4)]
    endpoint.held.add("slow")
    kafka.send(topic, *["done"] * 5, "slow", *quick)
    metro = Metro(app)
    app.config["consumers"]["flow"] = {
        "topic": topic,
        "script": "call.js",
        "limits": {"timeout": "5m"},
    }
    worker = app.start()
    metro.put("parked")
    metro.settle()
    eventually(lambda: len(endpoint.done) == 9 and app.committed(topic) == 5)
    [commit] = eventually(lambda: _calls_finished(at := kafka.commits(app.id, topic), 10) and at)
    worker.kill()
    endpoint.held.clear()
    # The first three were gone before the mirror began, so the note's offsets are others' there.
    spare.topic(name=topic)
    spare.send(topic, "done", "done", "slow", *quick, "new 1", "new 2")
    spare.set_committed(app.id, topic, 2, commit.metadata)
    spare.topic(2, metro.changelog, {"cleanup.policy": "compact"})
    for one in kafka.read(metro.changelog):
        spare.send(metro.changelog, one.value, key=one.key, partition=one.partition)
    app.kafka, app.broker["servers"], before = spare, spare.address, len(endpoint.calls)
    app.start(data_dir=worker.data_dir)
    app.drain(topic)
    assert sorted(endpoint.values[before:]) == ["new 1", "new 2", *quick, "slow"]
    spare.send(metro.gets, "?", key="k")
    assert spare.await_records(metro.taken)[0].value == b"parked"


def test_no_position_passes_deleted_records_or_an_unreadable_replay_unsaid(kafka, app):
    topic, replays = kafka.family(), f"{app.id}-replays"
    kafka.send(topic, *"abcd")
    kafka.set_committed(app.id, topic, 1)
    for deletion in kafka.admin.delete_records([TopicPartition(topic, 0, 3)]).values():
        deletion.result()
    app.with_tables().broker["max-batch"] = "4MB"
    worker = app.consume(topic)
    app.drain(topic)
    assert CommitMetadata.decode(kafka.commits(app.id, topic)[0].metadata).lost_at
    assert f"2 offsets of {topic} were deleted unread" in worker.get("/readyz").text
    eventually(lambda: kafka.offsets(replays, replays) == [0, 0])
    packer = kafka.new_producer(**{"compression.type": "zstd", "message.max.bytes": 128 << 20})
    kafka.send(replays, bytes(100 << 20), producer=packer)
    eventually(lambda: "max-batch" in worker.get("/readyz").text)
    assert kafka.committed(replays, replays) == 0
