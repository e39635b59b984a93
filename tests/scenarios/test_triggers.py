"""Each cell of the triggers' table."""

import json
import random
from itertools import pairwise
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from harness import eventually, never


def trigger(topic, endpoint, wait="default", **settings):
    steps = [{"http": {"url": endpoint.url, "timeout": "5m"}}]
    return {"topic": topic, "wait-for-transfer": wait, "steps": steps, **settings}


@pytest.mark.slow
def test_the_triggers_setting_wins_over_its_connections(kafka, endpoint, app):
    app.config["brokers"] = {
        "main": app.broker | {"wait-for-transfer": True},
        "hasty": app.broker | {"wait-for-transfer": False},
    }
    waits = {
        ("main", "default"): True,
        ("main", "active"): True,
        ("main", False): False,
        ("hasty", "default"): False,
        ("hasty", True): True,
        ("hasty", "inactive"): False,
    }
    topics = {cell: kafka.topic() for cell in waits}
    endpoint.held.add("held")
    for topic in topics.values():
        kafka.send(topic, "held")
    app.start(triggers={t: trigger(t, endpoint, w, broker=b) for (b, w), t in topics.items()})
    eventually(lambda: len(endpoint.calls) == 6)

    def uncommitted():
        return {cell: app.committed(topic) == 0 for cell, topic in topics.items()}

    eventually(lambda: uncommitted() == waits)
    never(lambda: uncommitted() != waits)
    endpoint.held.clear()
    app.drain(*topics.values())
    assert len(endpoint.calls) == 6


@pytest.mark.core
def test_a_failed_transfer_is_redelivered_and_nothing_overtakes_it(kafka, endpoint, app):
    topic = kafka.topic()
    endpoint.fail("first", times=5)
    kafka.send(topic, "first", "second")
    worker = app.start(triggers={"t": trigger(topic, endpoint, **{"max-backoff": "400ms"})})
    app.drain(topic)
    assert endpoint.values == ["first"] * 6 + ["second"]
    pauses = [later.started - earlier.ended for earlier, later in pairwise(endpoint.calls[:6])]
    assert all(
        p >= least - 0.005 for p, least in zip(pauses, [0.1, 0.2, 0.4, 0.4, 0.4], strict=True)
    )
    assert len({call.headers["Idempotency-Key"] for call in endpoint.calls}) == 2
    assert worker.log.count("Blocked") == 1
    assert f"[t {topic}/0/0/" in worker.log and "step http: " in worker.log


def test_after_a_kill_only_the_one_running_message_repeats(kafka, endpoint, app):
    topic, values = kafka.topic(3), [str(n) for n in range(60)]
    endpoint.held.add("30")
    kafka.send(topic, *values, keys=60)
    worker = app.start(triggers={"t": trigger(topic, endpoint)})
    eventually(lambda: "30" in endpoint.values)
    assert app.committed(topic) == len(endpoint.calls) - 1
    never(lambda: endpoint.values[-1] != "30", seconds=1)
    worker.kill()
    endpoint.held.clear()
    app.start(triggers={"t": trigger(topic, endpoint)})
    app.drain(topic)
    assert sorted(endpoint.values) == sorted([*values, "30"])
    assert endpoint.most_at_once() == 1


@pytest.mark.slow
def test_the_next_message_waits_until_the_commit_is_confirmed(kafka, endpoint, app):
    topic = kafka.topic()
    endpoint.held.add("first")
    kafka.send(topic, "first", "second")
    app.start(triggers={"t": trigger(topic, endpoint)})
    eventually(lambda: endpoint.calls)
    with kafka.denied("read", topic):
        endpoint.held.clear()
        never(lambda: "second" in endpoint.values)
    app.drain(topic)
    assert endpoint.values == ["first", "second"]


def test_a_blocked_trigger_holds_up_nothing_else_and_comes_first_again(kafka, endpoint, app):
    topic, other = kafka.topic(2), kafka.topic()
    triggers = {t: trigger(t, endpoint, ordering="partition") for t in (topic, other)}
    endpoint.fail("bad")
    kafka.send(topic, "bad", "behind", partition=0)
    first = app.start(triggers=triggers)
    eventually(lambda: len(endpoint.calls) > 2)
    kafka.send(topic, "beside", partition=1)
    kafka.send(other, "elsewhere")
    eventually(lambda: sorted(endpoint.done) == ["beside", "elsewhere"])
    assert first.get("/readyz").ok
    app.start(triggers=triggers)
    first.stop()
    assert "cut off" not in first.log and "behind" not in endpoint.values
    endpoint.mend("bad")
    app.drain(topic)
    assert endpoint.done[2:] == ["bad", "behind"]


def test_without_waiting_only_what_has_started_is_committed(kafka, endpoint, app):
    topic = kafka.topic()
    endpoint.held.add("held")
    kafka.send(topic, *["held"] * 10)
    triggers = {"t": trigger(topic, endpoint, "inactive", concurrency=4)}
    worker = app.start(triggers=triggers)
    eventually(lambda: app.committed(topic) == 4)
    never(lambda: app.committed(topic) > 4 or len(endpoint.calls) > 4)
    worker.process.terminate()
    eventually(lambda: "Stopping" in worker.log)
    endpoint.held.clear()
    worker.stop()
    assert (len(endpoint.done), app.committed(topic)) == (4, 4) and "lost" not in worker.log
    app.start(triggers=triggers)
    eventually(lambda: len(endpoint.done) == 10)
    app.drain(topic)
    assert len(endpoint.calls) == 10


def test_on_failure_gets_the_original_message_after_the_last_attempt(kafka, endpoint, app):
    hasty, patient, errors = kafka.topic(), kafka.family(), kafka.topic()
    report = {"flow": "{{ flow }}", "value": "{{ value }}", "attempt": "{{ attempt }}"}
    report["error"] = "{{ error.step }} {{ error.type }} {{ error.message }}"
    flow = {
        "steps": [{"value": "bad"}, {"name": "call", "http": {"url": endpoint.url}}],
        "on-failure": [{"publish": {"topic": errors, "json": report}}, {"log": "{{ nope }}"}],
    }
    endpoint.fail("bad")
    worker = app.start(
        triggers={"t": {"topic": hasty, "wait-for-transfer": "inactive", **flow}},
        consumers={"c": {"topic": patient, **flow}},
    )
    for topic in (hasty, patient):
        kafka.send(topic, "original")
    assert kafka.await_records(f"{patient}-dlt")[0].value == b"original"
    reports = [json.loads(record.value) for record in kafka.await_records(errors, 2)]
    error = f"call HttpRefused {endpoint.url} answers 503: out of order"
    assert sorted(tuple(r.values()) for r in reports) == [
        ("c", "original", 3, error),
        ("t", "original", 1, error),
    ]
    assert len(endpoint.calls) == 4 and "Failed, and is not delivered again" in worker.log
    assert [record.headers for record in kafka.read(errors)] == [[], []]


def test_the_run_on_start_comes_first_and_its_failure_blocks_nothing(kafka, endpoint, app):
    topic = kafka.topic()
    kafka.send(topic, "record")
    body = "{{ 'start' if on_start and key is none and value is none else value }}"
    steps = [{"http": {"url": endpoint.url, "body": body}}]
    triggers = {"t": {"topic": topic, "trigger-on-start": True, "steps": steps}}
    endpoint.fail("start")
    first = app.start(triggers=triggers)
    app.drain(topic)
    first.stop()
    app.start(triggers=triggers)
    assert endpoint.values == ["start", "record", "start"]
    assert len({call.headers["Idempotency-Key"] for call in endpoint.calls}) == 3


def test_a_key_stays_data_in_a_url_a_body_and_a_header(kafka, endpoint, app):
    topic, key = kafka.topic(), 'a/../b?c=d#e "q" {{ 7*7 }}\r\nX-Evil: 1'
    http = {"url": endpoint.url + "/m/{{ key }}?k={{ key }}", "json": {"key": "{{ key }}"}}
    steps = [{"http": http | {"headers": {"X-Key": "{{ key }}"}}}]
    kafka.send(topic, "", key=key)
    app.start(triggers={"t": {"topic": topic, "steps": steps}})
    [call] = eventually(lambda: endpoint.calls)
    url = urlsplit(call.path)
    assert [unquote(part) for part in url.path.split("/")] == ["", "m", key]
    assert (parse_qs(url.query), json.loads(call.body)) == ({"k": [key]}, {"key": key})
    assert unquote(call.headers["X-Key"]) == key and "X-Evil" not in call.headers


@pytest.mark.slow
def test_a_refused_publish_to_another_cluster_breaks_nothing_after_it(kafka, app, spare):
    topic, out = kafka.family(), spare.topic(settings={"max.message.bytes": 1000})
    app.config["brokers"]["spare"] = {"servers": spare.address}
    steps = [{"publish": {"topic": out, "broker": "spare"}}]
    kafka.send(topic, "before", random.randbytes(5000), "after", key="k", headers=[("h", None)])
    app.start(consumers={"c": {"topic": topic, "broker": "main", "steps": steps}})
    [letter] = kafka.await_records(f"{topic}-dlt")
    assert f"step publish: cannot write to {out} on spare: the record is larger" in letter.error
    assert [r[:3] for r in spare.read(out)] == [
        (b"k", v, [("h", None)]) for v in (b"before", b"after")
    ]


def test_a_function_that_hangs_does_not_keep_the_worker_from_stopping(kafka, app):
    topic = kafka.topic()
    app.write(
        "hang.py", "import time\ndef f(message):\n    print('in', flush=True); time.sleep(999)"
    )
    kafka.send(topic, "x")
    steps = [{"python": "hang:f"}]
    hasty = {"topic": topic, "steps": steps, "wait-for-transfer": False, "stop-timeout": "1s"}
    worker = app.start(triggers={"t": hasty})
    eventually(lambda: "\nin\n" in worker.log)
    worker.stop()
    assert "Cut off at stop-timeout, and so lost" in worker.log
