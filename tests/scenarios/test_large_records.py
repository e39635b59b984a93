"""A record that is small on the broker, and huge once it is unpacked."""

import json
import random
import re

import pytest

from harness import eventually

REPLAY = "/api/dead-letters/replay"


@pytest.fixture
def packing(kafka):
    return kafka.new_producer(**{"compression.type": "zstd", "message.max.bytes": 300 << 20})


@pytest.mark.parametrize("megabytes", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_it_becomes_a_letter_that_is_marked_and_small(kafka, endpoint, app, packing, megabytes):
    topic, huge, long = kafka.family(), bytes(megabytes << 20), "ż" * 100_000
    kafka.alter(f"{topic}-dlt", "max.message.bytes", 100_000)
    kafka.send(topic, huge, producer=packing)
    kafka.send(topic, "small", headers=[("h", huge[: 9 << 20])], producer=packing)
    kafka.send(topic, huge[: 9 << 20] + random.randbytes(200_000), producer=packing)
    kafka.send(topic, "behind")
    kafka.send(f"{topic}-dlt", long, producer=packing)
    worker = app.with_tables().start(
        consumers={"flow": {"topic": topic, "steps": [{"http": {"url": endpoint.url}}]}}
    )
    *large, listed = sorted(worker.await_letters(4), key=lambda letter: not letter["too-large"])
    app.drain(topic)
    assert endpoint.values == ["behind"] and kafka.read(f"{topic}-retry-0") == []
    assert all(one["too-large"] for one in large)
    limits = [re.search("limits.record|max-batch", one["error"]["message"])[0] for one in large]
    assert limits.count("max-batch") == (megabytes > 64)  # That one is never unpacked.
    assert sorted(one["record"]["topic"] for one in large) == [topic, topic, f"{topic}-dlt"]
    assert len(worker.get("/api/dead-letters").content) < 100_000
    refused = worker.post(REPLAY, {"ids": [one["id"] for one in large]})
    assert refused.status_code == 409 and "limits.record of flow" in refused.text

    assert listed["cut"] and long.startswith(listed["value"]["text"])
    exported = json.loads(worker.cli("dlt", "export", "-q", "żż").stdout)
    assert (exported["value"], exported["cut"]) == ({"text": long}, False)
    worker.post(REPLAY, {"ids": [listed["id"]], "edit": {"key": "k"}})
    eventually(lambda: endpoint.done == ["behind", long])


def test_a_trigger_shows_only_its_start_and_it_runs_once_the_limit_is_raised(
    kafka, endpoint, app, packing
):
    topic = kafka.topic()
    kafka.send(topic, "x" * (9 << 20), producer=packing)
    flow = {"topic": topic, "steps": [{"log": "{{ value | length }} letters"}]}
    worker = app.with_tables().start(triggers={"t": flow})
    [blocked] = eventually(lambda: worker.flow("t")["blocked"])
    assert blocked["cut"] and len(worker.get("/api/flows").content) < 20_000
    assert worker.post("/api/flows/t/skip", {"partition": 0, "offset": 0}).ok
    [letter] = worker.await_letters(1)
    worker.stop()
    worker = app.start(triggers={"renamed": flow | {"limits": {"record": "10MB"}}})
    assert letter["too-large"] and worker.await_letters(1)[0]["consumer"] == "renamed"
    assert worker.post(REPLAY, {"ids": [letter["id"]]}).json()["count"] == 1
    eventually(lambda: f"{9 << 20} letters" in worker.log)


@pytest.mark.slow
def test_records_that_wait_for_a_service_do_not_hold_their_parsed_values(
    kafka, endpoint, app, packing
):
    topic, lines = kafka.family(), json.dumps([{"sku": "a1", "price": 1.5}] * 32_000)
    step = {"http": {"url": endpoint.url, "body": "{{ json.id }}"}}
    endpoint.held.add("waits")
    worker = app.start(consumers={"flow": {"topic": topic, "concurrency": 64, "steps": [step]}})
    before = worker.megabytes
    for n in range(64):
        kafka.send(topic, f'{{"id":"waits","lines":{lines}}}', key=str(n), producer=packing)
    eventually(lambda: len(endpoint.calls) == 64)
    assert worker.megabytes - before < 250
    endpoint.held.clear()
    eventually(lambda: len(endpoint.done) == 64)
