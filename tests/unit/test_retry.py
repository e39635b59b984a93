import pytest

from metroline.agents.retry_timer import seconds_until
from metroline.config.retry import RetryPolicy
from metroline.kafka import retry_headers
from metroline.kafka.retry_headers import Origin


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
