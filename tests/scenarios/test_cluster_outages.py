"""A Kafka cluster that flows write to, or the engine, is down, on default `outage` settings."""

from contextlib import closing

import pytest

from metroline.kafka import producer

from harness import eventually
from harness.kafka import unique
from harness.kafka_proxy import KafkaProxy

ONCE = {"max-attempts": 1}


def failed_calls(worker, service):
    series = f'metroline_service_calls_total{{outcome="failed",service="{service}"}} '
    return float(worker.get("/metrics").text.partition(series)[2].split()[0])


@pytest.mark.slow
def test_a_cluster_that_is_down_makes_no_dead_letter_but_a_missing_topic_does(kafka, app, shorten):
    shorten(producer, CONFIRM_SECONDS=8, CALL_SECONDS=1.5)
    topics = {name: kafka.family(retries=0) for name in ("batched", "alone", "local")}
    out, local_out = kafka.topic(), kafka.topic()
    far = {"publish": {"topic": "{{ attributes.to }}", "broker": "far"}}
    steps = {
        "batched": [far],
        "alone": [{"log": "A flow with this step runs in no batch."}, far],
        "local": [{"publish": {"topic": local_out}}],
    }
    consumers = {
        name: {"topic": topic, "broker": "main", "steps": steps[name], "retry": ONCE}
        for name, topic in topics.items()
    }
    values = [b"%d" % n for n in range(20)]
    with closing(KafkaProxy(kafka.address)) as proxy:
        app.config["brokers"]["far"] = {"servers": proxy.address}
        worker = app.start(consumers=consumers)
        kafka.send(topics["batched"], "astray", headers=[("to", unique().encode())])
        [letter] = kafka.await_records(f"{topics['batched']}-dlt")
        assert "the topic does not exist" in letter.error
        # The flows' own cluster is not listed while it is up.
        listed = [(one["name"], one["state"]) for one in worker.items("/api/services")]
        assert listed == [("kafka:far", "up")] and worker.flow("local")["services"] == []

        with proxy.cut_off():
            for name in ("batched", "alone"):
                kafka.send(topics[name], *values, keys=20, headers=[("to", out.encode())])
            eventually(lambda: worker.service("kafka:far")["state"] == "down")
            assert proxy.address in worker.service("kafka:far")["reason"]
            kafka.send(topics["local"], "unharmed")
            kafka.await_records(local_out)
            eventually(lambda: failed_calls(worker, "kafka:far") == 41)
        app.drain(*topics.values())
        assert worker.service("kafka:far")["state"] == "up"
    assert sorted(record.value for record in kafka.read(out)) == sorted(values * 2)
    assert [len(kafka.read(f"{topic}-dlt")) for topic in topics.values()] == [1, 0, 0]


@pytest.mark.slow
def test_an_engine_that_is_down_makes_no_dead_letter(kafka, app, endpoint):
    topic = kafka.family(retries=0)
    del app.config["bpms"]["outage"]
    values = [str(n) for n in range(10)]
    for value in values:
        endpoint.fail(value)
    worker = app.consume(topic, retry=ONCE)
    kafka.send(topic, *values, keys=10)
    eventually(lambda: worker.service("bpms")["state"] == "down")
    for value in values:
        endpoint.mend(value)
    app.drain(topic)
    assert sorted(endpoint.done) == values and kafka.read(f"{topic}-dlt") == []
