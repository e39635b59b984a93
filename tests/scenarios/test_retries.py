"""Retry topics, the timer and the DLT."""

import random
import time

import pytest

from harness import eventually, never
from harness.kafka import unique


def spring_retry(topic, group, offset, due, attempts=(2,)):
    """Headers as Spring Kafka 4.2 leaves them: its own three once for each hop."""
    headers = [
        ("trace-id", b"abc-123"),
        ("kafka_original-topic", topic.encode()),
        ("kafka_original-partition", b"\0\0\0\1"),
        ("kafka_original-offset", offset.to_bytes(8)),
        ("kafka_original-timestamp", bytes.fromhex("000001a2adfeac16")),
        ("kafka_original-timestamp-type", b"CreateTime"),
        *([("kafka_dlt-original-consumer-group", group.encode())] if group else []),
    ]
    for attempt in attempts:
        headers += [
            ("retry_topic-original-timestamp", bytes.fromhex("01a2adfeac16")),
            ("retry_topic-attempts", attempt.to_bytes(4)),
            (
                "retry_topic-backoff-timestamp",
                int(due * 1000 if attempt == attempts[-1] else 1).to_bytes(6),
            ),
        ]
    return [*headers, ("kafka_exception-message", b"Listener failed; always fails")]


@pytest.mark.parametrize(
    ("policy", "delays"),
    [
        ({"initial-interval": 300, "multiplier": 5.0, "max-interval": 1500}, [300, 1500]),
        (
            {"maxAttempts": 4, "initialInterval": 300, "multiplier": 2, "maxInterval": 1800},
            [300, 600, 1200],
        ),
    ],
    ids=["default", "eximee"],
)
def test_a_failing_message_waits_on_each_retry_topic_and_ends_in_the_dlt(
    kafka, endpoint, app, policy, delays
):
    topic = kafka.family(retries=len(delays))
    endpoint.fail("bad")
    kafka.send(topic, "bad", key="k", headers=[("trace", b"\0\xff")])
    app.consume(topic, retry=policy)
    [letter] = kafka.await_records(f"{topic}-dlt")
    [source] = kafka.read(topic)
    calls = endpoint.calls
    assert [call.message["attempt"] for call in calls] == list(range(1, len(delays) + 2))
    assert all(call.message | {"attempt": 1} == calls[0].message for call in calls)
    assert calls[0].message["id"] == f"{topic}/0/0/{source.timestamp}"
    for number, delay in enumerate(delays):
        [retry] = kafka.read(f"{topic}-retry-{number}")
        due = retry.number("retry_topic-backoff-timestamp")
        assert retry.number("retry_topic-attempts") == number + 2
        assert calls[number].ended * 1000 + delay <= due <= retry.timestamp + delay + 1
        assert calls[number + 1].started * 1000 >= due
    assert (letter.key, letter.value, letter.headers[0]) == (b"k", b"bad", ("trace", b"\0\xff"))
    assert len(letter.headers) == len(dict(letter.headers))
    assert letter.number("retry_topic-attempts") == len(delays) + 2
    assert letter.header("kafka_dlt-original-consumer-group") == app.id.encode()
    assert "call.js:3: EngineDown" in letter.error
    app.drain(topic, f"{topic}-retry-0", f"{topic}-retry-1")


def test_retries_that_spring_wrote_run_when_due_and_keep_their_count(kafka, endpoint, app):
    topic = kafka.family()
    app.consume(topic)
    due = time.time() + 1.5
    first, second = f"{topic}-retry-0", f"{topic}-retry-1"
    endpoint.fail("last")
    kafka.send(first, "theirs", headers=spring_retry(topic, "another-group", 6, due + 600))
    kafka.send(first, "second", headers=spring_retry(topic, app.id, 7, due))
    kafka.send(first, "anyone's", headers=spring_retry(topic, None, 8, due))
    kafka.send(first, "old", headers=[("retry_topic-attempts", b"\3")])
    kafka.send(
        first,
        "malformed",
        headers=[("retry_topic-attempts", b"xy"), ("retry_topic-backoff-timestamp", b"soon-ish")],
    )
    kafka.send(second, "last", headers=spring_retry(topic, app.id, 9, due, attempts=(2, 3)))
    [letter] = kafka.await_records(f"{topic}-dlt")
    app.drain(first, second)
    attempts = {call.value: call.message["attempt"] for call in endpoint.calls}
    assert attempts == {"second": 2, "anyone's": 2, "old": 3, "malformed": 2, "last": 3}
    [call] = endpoint.calls_of("second")
    assert call.message["id"] == f"{topic}/1/7/1798215478294"
    assert call.message["headers"] == {"trace-id": "abc-123"}
    assert min(call.started for call in endpoint.calls) >= due - 0.001
    assert (letter.number("retry_topic-attempts"), letter.number("kafka_original-offset")) == (4, 9)


def test_suffixed_groups_go_on_where_spring_stopped_and_no_retry_topic_is_stranded(
    kafka, endpoint, app
):
    topic = kafka.family(retries=3)
    kafka.send(f"{topic}-retry-0", "done by Spring", "waiting")
    kafka.set_committed(f"{app.id}-retry-0", f"{topic}-retry-0", 1)
    kafka.send(f"{topic}-retry-2", "beyond max-attempts")
    endpoint.fail("beyond max-attempts")
    worker = app.consume(topic, **{"retry-groups": "suffixed", "offset-reset": "latest"})
    eventually(lambda: kafka.committed(f"{app.id}-retry-0", f"{topic}-retry-0") == 2)
    eventually(lambda: kafka.committed(f"{app.id}-retry-2", f"{topic}-retry-2") == 1)
    assert sorted(endpoint.values) == ["beyond max-attempts", "waiting"]
    assert f"Attempt 4 of 4 failed, and it goes to {topic}-dlt" in worker.log


@pytest.mark.core
def test_partition_counts_may_differ_and_a_key_stays_together(kafka, endpoint, app):
    topic = kafka.topic(6)
    for suffix, partitions in {"retry-0": 3, "retry-1": 3, "dlt": 1}.items():
        kafka.topic(partitions, f"{topic}-{suffix}")
    endpoint.fail("bad")
    kafka.send(topic, *["bad"] * 60, keys=20)
    app.consume(topic)
    kafka.await_records(f"{topic}-dlt", 60)
    places = {(record.key, record.partition) for record in kafka.read(f"{topic}-retry-0")}
    assert len(places) == 20 and {partition for _, partition in places} == {0, 1, 2}


def test_one_consumers_retries_never_run_another(kafka, endpoint, app):
    topic, other = kafka.family(), unique("group")
    failing = app.write("fail.js", "function callService() { throw new Error('only A') }")
    kafka.send(topic, "shared")
    consumers = {
        "a": {"topic": topic, "script": failing},
        "b": {"topic": topic, "script": "call.js", "group": other},
    }
    app.start(consumers=consumers)
    kafka.await_records(f"{topic}-dlt")
    eventually(lambda: kafka.is_drained(other, f"{topic}-retry-1"))
    eventually(lambda: kafka.is_drained(other, f"{topic}-retry-0"))
    assert endpoint.values == ["shared"]


@pytest.mark.slow
@pytest.mark.core
def test_a_dlt_that_cannot_be_written_holds_the_offset_until_it_can(kafka, endpoint, app):
    topic = kafka.family(retries=0)
    dlt = f"{topic}-dlt"
    endpoint.fail("bad")
    worker = app.consume(topic, retry={"max-attempts": 1})

    kafka.delete(dlt)
    kafka.send(topic, "bad", "good")
    eventually(lambda: f"cannot write to {dlt} on main: the topic does not exist" in worker.reasons)
    never(lambda: app.committed(topic) > 0)
    kafka.topic(name=dlt)
    app.drain(topic)

    with kafka.denied("write", dlt):
        kafka.send(topic, "bad")
        eventually(lambda: "an ACL denies" in worker.reasons)
        never(lambda: app.committed(topic) > 2)
    app.drain(topic)
    worker.await_ready()
    assert len(kafka.read(dlt)) == 2
    assert worker.log.count("ERROR   flow is holding") == 2


@pytest.mark.slow
def test_a_record_sheds_its_error_to_fit_and_is_held_if_that_is_not_enough(kafka, app):
    topic = kafka.topic()
    dlt = kafka.topic(name=f"{topic}-dlt", settings={"max.message.bytes": "3000"})
    script = "function callService() { throw new Error(Array.from({length: 200}, Math.random)) }"
    fits, too_large = (random.Random(1).randbytes(size).hex() for size in (2000, 5000))
    kafka.send(topic, fits, too_large, key="k")
    worker = app.consume(
        topic, script=app.write("x.js", script), retry={"max-attempts": 1}, ready=False
    )
    eventually(lambda: "larger than the topic's max.message.bytes" in worker.reasons)
    [letter] = kafka.read(dlt)
    assert letter.value.decode() == fits and letter.header("kafka_exception-stacktrace") is None
    eventually(lambda: app.committed(topic) == 1)
    kafka.alter(dlt, "max.message.bytes", 100_000)
    app.drain(topic)
    assert kafka.read(dlt)[1].value.decode() == too_large


@pytest.mark.slow
def test_a_flow_waits_for_its_topics_while_others_run(kafka, endpoint, app):
    complete, lacking = kafka.family(), kafka.family(retries=1)
    kafka.delete(f"{lacking}-dlt")
    kafka.send(complete, "complete")
    kafka.send(lacking, "lacking")
    consumers = {name: {"topic": name, "script": "call.js"} for name in (complete, lacking)}
    triggers = {"idle": {"topic": (absent := unique()), "script": "call.js"}}
    worker = app.start(consumers=consumers, triggers=triggers, ready=False)
    app.drain(complete)
    reason = (
        f"{lacking} is waiting for topics {lacking}-retry-1, {lacking}-dlt on main. Create them"
    )
    assert reason in worker.reasons and worker.log.count(reason) == 1
    assert (worker.get("/readyz").status_code, worker.get("/healthz").status_code) == (503, 200)
    probe = eventually(lambda: worker.get("/readyz?allow=waiting-flows")).json()
    assert probe["reasons"] == [] and any(reason in text for text in probe["warnings"])
    assert endpoint.values == ["complete"]
    kafka.topic(name=absent)
    kafka.topic(name=f"{lacking}-retry-1")
    kafka.topic(name=f"{lacking}-dlt")
    app.drain(lacking)
    worker.await_ready()


@pytest.mark.core
def test_created_topics_follow_their_source(kafka, app):
    topic = kafka.topic(3, settings={"max.message.bytes": "5000000"})
    app.broker["create-topics"] = True
    app.consume(topic)
    for suffix in ("retry-0", "retry-1", "dlt"):
        assert kafka.partitions(f"{topic}-{suffix}") == 3
        assert int(kafka.settings(f"{topic}-{suffix}")["max.message.bytes"]) > 5_000_000
