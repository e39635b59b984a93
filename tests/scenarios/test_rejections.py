"""Messages that a flow stops, rejects or deletes."""

import pytest

from harness import eventually, never

REJECT = {"when": "value == 'bad'", "reject": "{{ key }} is bad"}


def keeping(topic, endpoint, **settings):
    steps = [REJECT, {"http": {"url": endpoint.url}}]
    return {"t": {"topic": topic, "rejected": "dead-letter", "steps": steps, **settings}}


def test_a_consumer_stops_rejects_and_writes_a_tombstone(kafka, app):
    topic, out = kafka.family(), kafka.topic()
    steps = [
        {"when": "value == 'idle'", "stop": True},
        REJECT,
        {"set": {"was": "{{ value }}"}},
        {"remove-attributes": ["x-*"]},
        {"publish": {"topic": out, "tombstone": True, "headers": {"was": "{{ vars.was }}"}}},
    ]
    kafka.send(topic, "idle", "bad", "gone", key="Kowalski", headers=[("x-a", b"1"), ("b", b"2")])
    worker = app.start(consumers={"c": {"topic": topic, "steps": steps}})
    app.drain(topic)
    [tombstone], [letter] = kafka.read(out), kafka.read(f"{topic}-dlt")
    assert tombstone[:3] == (b"Kowalski", None, [("b", b"2"), ("was", b"gone")])
    assert (letter.value, letter.header("x-a")) == (b"bad", b"1")
    assert "Kowalski is bad" in letter.error and "Kowalski" not in worker.log
    assert kafka.read(f"{topic}-retry-0") == [] and worker.handled("c") == 2
    assert 'metroline_stops_total{flow="c"} 1.0' in worker.get("/metrics").text


def test_a_trigger_keeps_what_is_rejected_and_blocks_on_the_rest(kafka, endpoint, app):
    topic, told = kafka.topic(), kafka.topic()
    tell = {"on-failure": [{"publish": {"topic": told, "value": "{{ error.message }}"}}]}
    endpoint.fail("shaky", times=2)
    kafka.send(topic, "bad", "shaky", "good", key="k")
    worker = app.with_tables().start(triggers=keeping(topic, endpoint, **tell))
    app.drain(topic)
    assert endpoint.values == ["shaky"] * 3 + ["good"]
    assert [record.value for record in kafka.read(told)] == [b"k is bad"]
    [letter] = worker.await_letters(1)
    assert letter["value"] == {"text": "bad"} and "k is bad" in letter["error"]["message"]
    assert 'messages_total{flow="t",outcome="dead"} 1.0' in worker.get("/metrics").text
    worker.cli("dlt", "replay", letter["id"])
    [again] = eventually(lambda: [one for one in worker.await_letters(1) if one["replays"]])
    worker.cli("dlt", "replay", again["id"], "--value", "mended")
    eventually(lambda: endpoint.done[-1] == "mended")
    worker.await_letters(0)


@pytest.mark.slow
def test_a_rejected_message_blocks_until_its_letter_is_confirmed(kafka, endpoint, app):
    topic = kafka.topic()
    worker = app.with_tables().start(triggers=keeping(topic, endpoint, **{"max-backoff": "200ms"}))
    worker.await_letters(0)
    with kafka.denied("write", f"{app.id}-dead-letters-commands"):
        kafka.send(topic, "bad", "good", key="k")
        [blocked] = eventually(lambda: worker.flow("t")["blocked"])
        assert "cannot be kept as a dead letter" in str(blocked)
        never(lambda: app.committed(topic) or endpoint.calls, seconds=1.2)
    app.drain(topic)
    assert endpoint.values == ["good"] and worker.await_letters(1)[0]["value"] == {"text": "bad"}


@pytest.mark.slow
def test_a_trigger_that_keeps_rejections_waits_for_the_letters_topics(kafka, endpoint, app):
    topic = kafka.topic()
    kafka.send(topic, "good", "bad")
    app.config["triggers"] = keeping(topic, endpoint)
    worker = app.start(ready=False)
    eventually(lambda: f"t is waiting for topics {app.id}-dead-letters-commands" in worker.reasons)
    assert endpoint.calls == []
    kafka.create_all(app.inventory()["topics"])
    app.drain(topic)
    assert endpoint.values == ["good"] and worker.await_letters(1)[0]["value"] == {"text": "bad"}
