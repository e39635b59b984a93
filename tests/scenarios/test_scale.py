"""Large records and many consumers. Their times are in the benchmarks."""

import os

import pytest

from harness import eventually
from harness.kafka import unique
from harness.kafka_proxy import Api
from harness.worker import metroline


@pytest.mark.slow
def test_records_that_fill_a_lane_by_themselves_are_fetched_about_once(kafka, app, kafka_proxy):
    topic, out = kafka.family(), kafka.topic()
    values = [os.urandom(270_000) for _ in range(40)]
    for value in values:
        kafka.send(topic, value, key="k")
    app.start(consumers={"flow": {"topic": topic, "steps": [{"publish": {"topic": out}}]}})
    app.drain(topic)
    assert [record.value for record in kafka.read(out)] == values
    assert kafka_proxy.bytes_replied < 3 * sum(map(len, values))


@pytest.mark.slow
def test_many_consumers_start_on_few_connections(kafka, app, kafka_proxy):
    topics = [unique() for _ in range(30)]
    consumers = {topic: {"topic": topic, "steps": [{"log": "x"}]} for topic in topics}
    file = app.with_tables().file(consumers=consumers)
    assert metroline("topics", "--create", "-c", file).returncode == 0
    worker = app.start(consumers=consumers)
    kafka.send(f"{topics[-1]}-retry-1", "x")
    eventually(lambda: worker.handled(topics[-1]))
    assert kafka_proxy.requests[Api.API_VERSIONS] < 150


def test_the_lags_of_many_consumers_are_one_look_up(kafka, app, kafka_proxy):
    flow = {"steps": [{"log": "x"}], "retry": {"max-attempts": 1}}
    topics = [kafka.family(retries=0) for _ in range(30)]
    worker = app.start(consumers={topic: flow | {"topic": topic} for topic in topics})
    eventually(lambda: kafka.offsets(app.id, topics[-1]) == [0])
    before = kafka_proxy.requests.copy()
    flows = worker.get("/api/flows").json()["items"]
    asked = kafka_proxy.requests - before
    assert [flow["lag"] for flow in flows] == [0] * 30
    assert asked[Api.OFFSET_FETCH] + asked[Api.LIST_OFFSETS] < 10
