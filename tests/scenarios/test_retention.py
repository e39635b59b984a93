"""What Kafka deletes in time: our topics outlast what they hold, and a loss is never hidden."""

import json
import random
import re
import time

import pytest
from confluent_kafka import TopicPartition

from harness import eventually
from harness.worker import metroline

DAY = 86_400_000
TEN_DAYS = {"max-attempts": 2, "initial-interval": "10d", "max-interval": "10d", "jitter": 0.5}


def calling(app, topic, **flow):
    steps = [{"http": {"url": app.endpoint.url}}]
    app.config["consumers"] = {"flow": {"topic": topic, "steps": steps} | flow}
    return app.with_tables()


def check(app):
    ended = metroline("check", "-c", app.file(bpms=None))
    return ended.returncode, " ".join(ended.stdout.split())


def warnings(worker):
    return " ".join(worker.get("/readyz").json()["warnings"])


def test_topics_are_created_to_outlast_their_delay_and_their_source(kafka, app):
    for days, retries, dlt in ((7, 45 * DAY, 30 * DAY), (90, 105 * DAY, 90 * DAY)):
        topic = kafka.topic(settings={"retention.ms": days * DAY})
        metroline(
            "topics", "--create", "-c", calling(app, topic, retry=TEN_DAYS).file(), check=True
        )
        for name, kept in ((f"{topic}-retry-0", retries), (f"{topic}-dlt", dlt)):
            settings = eventually(lambda: name in kafka.topics() and kafka.settings(name))  # noqa: B023
            assert (settings["retention.ms"], settings["retention.bytes"]) == (str(kept), "-1")
    assert check(app)[0] == 0


@pytest.mark.slow
def test_a_topic_that_forgets_too_soon_is_named_with_the_command_that_mends_it(kafka, app):
    topic = kafka.topic()
    retries = kafka.topic(name=f"{topic}-retry-0", settings={"retention.bytes": 1 << 30})
    worker = calling(app, topic, retry=TEN_DAYS).start()
    status, said = check(app)
    fault = f"{retries} on main: retention.ms is 604800000 (7d), but its records wait up to 15d"
    assert status == 1 and fault in said
    eventually(lambda: fault in warnings(worker))
    for pair in re.search(r"--add-config (\S+)`", warnings(worker))[1].split(","):
        kafka.alter(retries, *pair.split("="))
    assert check(app)[0] == 0


def test_unread_records_are_named_before_retention_takes_them(kafka, app):
    topic = kafka.topic()
    retries = kafka.topic(name=f"{topic}-retry-0")
    for name in (topic, retries):
        kafka.send(name, "old", timestamp=int(time.time() * 1000) - 4 * DAY)
        kafka.send(name, "new")
        kafka.set_committed(app.id, name, 0)
    risk = f"on main: the group {app.id} has not finished records that have used up over half"
    status, said = check(calling(app, topic))
    assert status == 1 and f"{retries} {risk}" in said and f"{topic} {risk}" in said
    kafka.set_committed(app.id, retries, 1)
    status, said = check(app)
    assert status == 0 and f"{retries} {risk}" not in said and f"{topic} {risk}" in said


@pytest.mark.slow
def test_a_worker_follows_a_resume_whose_tombstone_was_compacted_away(kafka, endpoint, app):
    eager = {"segment.ms": 100, "delete.retention.ms": 100, "min.cleanable.dirty.ratio": 0}
    control = kafka.topic(name=f"{app.id}-control", settings={"cleanup.policy": "compact"} | eager)
    kafka.send(control, json.dumps({"by": "ann"}), key="pause flow")
    worker = calling(app, topic := kafka.family()).start()
    assert worker.flow("flow")["state"] == "paused"
    worker.process.suspend()

    def keys_after_a_write():
        kafka.send(control, "{}", key="other")
        return {record.key for record in kafka.read(control)}

    keys_after_a_write()  # This answers the fetch that the worker had under way.
    kafka.send(control, None, key="pause flow")
    eventually(lambda: b"pause flow" not in keys_after_a_write())
    worker.process.resume()
    kafka.send(topic, "x")
    eventually(lambda: endpoint.done == ["x"])


@pytest.mark.slow
def test_a_retry_that_was_deleted_unread_is_never_found_as_handled(kafka, endpoint, app):
    topic = kafka.topic()
    worker = calling(app, topic, retry=TEN_DAYS).start()
    endpoint.fail("lost")
    kafka.send(topic, "lost", key="a")
    app.drain(topic)
    worker.stop()
    [deleted] = kafka.admin.delete_records([TopicPartition(f"{topic}-retry-0", 0, 1)]).values()
    deleted.result()
    worker = app.start()

    def states(key):
        found = worker.get("/api/find", params={"key": key}).json()
        return [item["state"] for item in found["items"]], found["complete"]

    assert states("a") == (["unknown"], False)
    app.drain(f"{topic}-retry-0")
    kafka.send(topic, "fine", key="b")
    eventually(lambda: states("b") == (["handled"], True))
    worker.stop()
    worker = app.start()
    assert states("a") == (["unknown"], False)


def test_check_names_open_letters_whose_payload_retention_will_take_or_has_taken(kafka, app):
    topic = kafka.topic()
    dlt = kafka.topic(name=f"{topic}-dlt", settings={"retention.ms": 30 * DAY})
    kafka.topic(2, f"{app.id}-dead-letters-commands", {"max.message.bytes": 20_000})
    kafka.send(dlt, *(random.randbytes(50_000) for _ in range(3)), "small")
    calling(app, topic).start().await_letters(4)
    [deleted] = kafka.admin.delete_records([TopicPartition(dlt, 0, 1)]).values()
    deleted.result()
    status, said = check(app)
    assert status == 0
    assert f"payload of 1 open dead letter from {dlt} on main" in said
    assert f"payload of 2 open dead letters is only on {dlt} on main, which keeps" in said
    assert "records for 30d" in said
    kafka.alter(dlt, "retention.ms", "-1")
    eventually(lambda: "is only on" not in check(app)[1])
