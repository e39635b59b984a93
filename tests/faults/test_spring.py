"""Handing retries over to real Spring Kafka, and taking them from it. Needs Java 17 and Maven."""

import json
from contextlib import contextmanager

import pytest

from jvm_build import java_command
from metroline.local.process import Child

from harness import eventually

pytestmark = pytest.mark.faults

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
