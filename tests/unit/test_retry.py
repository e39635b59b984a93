import pytest

from metroline.agents.retry_timer import seconds_until, shortened
from metroline.config.problems import ConfigError
from metroline.config.retry import RetryPolicy, source_of
from metroline.core.errors import Failure
from metroline.kafka import retry_headers
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin

from harness import spring
from harness.project import load


def policy(*values):
    names = ["max-attempts", "initial-interval", "multiplier", "max-interval"]
    return RetryPolicy.model_validate(dict(zip(names, values, strict=False)))


@pytest.mark.parametrize(
    ("values", "seconds", "topics"),
    [
        ((), [60, 300], [0, 1, None]),
        ((4, 30000, 2.0, 180000), [30, 60, 120], [0, 1, 2, None]),
        ((6,), [60, 300], [0, 1, 1, 1, 1, None]),
        ((3, 1000, 1), [1], [0, 0, None]),
        ((1,), [], [None]),
    ],
)
def test_delays_and_their_topics(values, seconds, topics):
    rule = policy(*values)
    assert [delay.total_seconds() for delay in rule.delays] == seconds
    assert [rule.retry_after(attempt + 1) for attempt in range(len(topics))] == topics


def test_headers_have_springs_bytes():
    headers = retry_headers.write(Origin("orders", 1, 7, 1798215478294), 2, 1798215485988, "g")
    assert dict(headers) == {
        "kafka_original-topic": b"orders",
        "kafka_original-partition": bytes.fromhex("00000001"),
        "kafka_original-offset": bytes.fromhex("0000000000000007"),
        "kafka_original-timestamp": bytes.fromhex("000001a2adfeac16"),
        "kafka_original-timestamp-type": b"CreateTime",
        "kafka_dlt-original-consumer-group": b"g",
        "retry_topic-original-timestamp": bytes.fromhex("01a2adfeac16"),
        "retry_topic-attempts": bytes.fromhex("00000002"),
        "retry_topic-backoff-timestamp": bytes.fromhex("01a2adfeca24"),
    }


def test_a_due_time_that_no_policy_gives_holds_nothing():
    assert seconds_until(1_060_000, now=1000) == 60
    assert seconds_until(2**62, now=1000) == seconds_until(None, now=1000) == 0


@pytest.mark.parametrize(
    ("topic", "source"),
    [
        ("in-retry", "in"),
        ("in-retry-0", "in"),
        ("in-retry-86400000", "in"),
        ("in-retry-1000-1", "in"),
        ("in-retry-0-retry-1", "in-retry-0"),
        ("in-retrying", None),
        ("in-retry-0-dlt", None),
    ],
)
def test_a_retry_topics_name_gives_its_source(topic, source):
    assert source_of(topic) == source


@pytest.mark.parametrize(
    ("due", "timestamp_type", "expected"),
    [(1060.001, 0, 1060.001), (1030, 0, 1030), (4600, 0, 1060), (1065, 1, 1065), (4600, 1, 1060)],
    ids=["unchanged", "lengthened", "shortened", "the broker's clock is behind", "by its clock"],
)
def test_only_a_shortened_delay_brings_a_retry_forward(due, timestamp_type, expected):
    record = Record(None, None, (), 0, 1_000_000, timestamp_type)
    assert shortened(record, due, delay=60) == expected


def test_nothing_that_spring_wrote_is_taken_for_ours():
    for held in spring.load().values():
        for one in held["records"]:
            headers = [(name, value.encode("latin-1")) for name, value in one["headers"]]
            assert not retry_headers.is_ours(Record(None, None, headers))
    for form in retry_headers.write_failure(Failure("no", type="Error")):
        assert retry_headers.is_ours(Record(None, None, form))


@pytest.mark.parametrize(
    "older",
    [
        "{retry-topics: [t]}",
        "{retry-topics: [t-dlt]}",
        "{retry-topics: [u-retry-7]}",
        "{dlts: [t-retry-1000]}",
        "{dlts: [u.DLT]}",
        "{retry-topics: [x], dlts: [x]}",
    ],
)
def test_a_topic_with_another_use_is_not_taken_over(tmp_path, older):
    text = f"""
        consumers:
          c: {{topic: t, script: ok.js, take-over: {older}}}
          d: {{topic: u, script: ok.js}}
        """
    with pytest.raises(ConfigError, match="already has another use for"):
        load(tmp_path, text)
