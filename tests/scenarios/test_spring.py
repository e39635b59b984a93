"""Handing retries over to real Spring Kafka, and taking them from it. Needs Java 17 and Maven."""

import json
import os
from contextlib import contextmanager

import pytest

from jvm_build import java_command
from metroline.local.process import Child

from harness import eventually
from harness import spring as ways
from harness.kafka import unique

pytestmark = pytest.mark.slow

SETTINGS = {"retry": {"initial-interval": "15s", "multiplier": 1.2}, "retry-groups": "suffixed"}


@contextmanager
def spring(app, topic, outcome):
    """Gives a function that lists Spring's deliveries."""
    arguments = [
        app.kafka.address,
        topic,
        app.id,
        outcome,
        "--retry.delay=15000",
        "--retry.multiplier=1.2",
    ]
    child = Child("Spring", [*java_command("SpringRetry"), *arguments], app.folder / "spring.log")
    try:
        yield lambda: [json.loads(x) for x in child.log.read_text().splitlines() if x[:1] == "{"]
    finally:
        child.stop()


def test_we_finish_springs_retries(kafka, endpoint, app):
    topic = kafka.family()
    kafka.send(topic, "x")
    with spring(app, topic, "fail"):
        [retry] = kafka.await_records(f"{topic}-retry-1")
    worker = app.with_tables().consume(topic, **SETTINGS)
    endpoint.fail("x")
    [letter] = worker.await_letters(1)
    [call] = endpoint.calls
    assert (call.message["attempt"], call.message["topic"], letter["attempts"]) == (3, topic, 3)
    assert call.started * 1000 >= int.from_bytes(retry.header("retry_topic-backoff-timestamp"))


def test_spring_finishes_our_retries(kafka, endpoint, app):
    topic = kafka.family()
    endpoint.fail("x")
    kafka.send(topic, "x")
    worker = app.consume(topic, **SETTINGS)
    [retry] = kafka.await_records(f"{topic}-retry-0")
    worker.stop()
    with spring(app, topic, "fail") as deliveries:
        eventually(lambda: len(deliveries()) == 3, 90)
    seen = [(one["topic"].removeprefix(topic), one["attempt"]) for one in deliveries()]
    assert seen == [("-retry-0", 2), ("-retry-1", 3), ("-dlt", 4)]
    assert deliveries()[0]["arrival_ms"] >= retry.number("retry_topic-backoff-timestamp")
    [letter] = app.with_tables().consume(topic, **SETTINGS).await_letters(1)
    assert letter["origin"]["topic"] == topic and "IllegalStateException" in letter["error"]["type"]


def outline(recording):
    return {
        topic: (
            held["offsets"],
            sorted((one["value"], [name for name, _ in one["headers"]]) for one in held["records"]),
        )
        for topic, held in recording.items()
    }


def test_we_take_over_each_way_that_spring_names_topics(kafka, endpoint, app):
    prefix = unique("spring")
    for name in (*ways.WAYS, "recoverer-dlt", "dotted.DLT"):
        kafka.topic(name=f"{prefix}-{name}")
    for way in ways.WAYS:
        kafka.send(f"{prefix}-{way}", f"{way} passes 2", f"{way} passes 3", f"{way} fails")

    def unfinished():
        """Spring has no listener on the recoverer's DLTs."""
        left, dead = [], 0
        for topic, held in ways.record(kafka, prefix).items():
            if topic.endswith(("dlt", "DLT", "dead")):
                dead += len(held["records"])
            else:
                left += held["records"][max(held["offsets"].values(), default=0) :]
        return sorted(one["value"] for one in left) if dead == len(ways.WAYS) else None

    command = [*java_command("SpringWays"), kafka.address, prefix]
    child = Child("Spring", command, app.folder / "spring.log")
    try:
        eventually(lambda: unfinished() == [], 240)
        for way in ways.RETRYING:
            kafka.send(f"{prefix}-{way}", f"{way} hangs 3")
        eventually(lambda: child.log.read_text().count("left: ") == len(ways.RETRYING), 120)
        eventually(lambda: len(unfinished()) == len(ways.RETRYING))
    finally:
        child.kill()
    recording = ways.record(kafka, prefix)
    if os.environ.get("RECORD_SPRING"):
        ways.save(recording)
    assert outline(recording) == outline(ways.load())
    ways.take_over(app, endpoint, prefix)
