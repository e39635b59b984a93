"""Finding, replaying and discarding dead letters, and unblocking a trigger."""

import json
import random
import re
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, never

REPLAY, DISCARD = "/api/dead-letters/replay", "/api/dead-letters/discard"
ONCE = {"max-attempts": 1}


@pytest.fixture
def app(app):
    return app.with_tables()


def calling(topic, endpoint, **settings):
    return {"topic": topic, "steps": [{"http": {"url": endpoint.url}}], **settings}


@pytest.mark.slow
def test_whatever_is_on_the_dlt_appears_once(kafka, app):
    topic = kafka.family()
    spring = [
        ("kafka_dlt-original-topic", topic),
        ("kafka_dlt-original-partition", bytes(4)),
        ("kafka_dlt-original-offset", (7).to_bytes(8)),
        ("kafka_dlt-original-timestamp", (9).to_bytes(8)),
        ("kafka_dlt-exception-cause-fqcn", "java.lang.IllegalStateException"),
        ("kafka_dlt-exception-message", "Listener failed"),
    ]
    odd = [("odd", b"\xc3\x28"), ("null", None), ("empty", b"")]
    kafka.send(f"{topic}-dlt", "from Spring", "from Spring", headers=spring)
    kafka.send(f"{topic}-dlt", None, key=b"\xc3\x28", headers=odd)
    worker = app.consume(topic)
    bare, sprung = sorted(worker.await_letters(2), key=lambda letter: letter["record"]["offset"])[
        ::-1
    ]
    assert (bare["key"], bare["value"]) == ({"base64": "wyg="}, None)
    assert [h["value"] for h in bare["headers"]] == [{"base64": "wyg="}, None, {"text": ""}]
    assert (sprung["message-id"], sprung["headers"]) == (f"{topic}/0/7/9", [])
    assert sprung["error"] == {
        "type": "java.lang.IllegalStateException",
        "message": "Listener failed",
    }
    worker.stop()
    kafka.set_committed(f"{app.id}-dead-letters", f"{topic}-dlt", 0)
    worker = app.consume(topic)
    eventually(lambda: kafka.is_drained(f"{app.id}-dead-letters", f"{topic}-dlt"))
    never(lambda: len(worker.items("/api/dead-letters")) != 2, seconds=1)


@pytest.mark.core
def test_a_replay_reaches_only_its_consumer_and_can_fail_again(kafka, endpoint, app):
    topic, value = kafka.family(), '\ufeff{ "n":1.10 }\r\n'
    other = {"topic": topic, "group": f"{app.id}-b", "steps": [{"log": "b has run"}]}
    worker = app.start(consumers={"a": calling(topic, endpoint), "b": other})
    endpoint.fail(value)
    kafka.send(topic, value, key="k", headers=[("own", b"1")])
    [letter] = worker.await_letters(1)
    assert (letter["consumer"], letter["value"], letter["attempts"]) == ("a", {"text": value}, 3)
    assert worker.post(REPLAY, {"ids": [letter["id"]], "note": "why not"}).json()["count"] == 1
    [again] = worker.await_letters(1)
    assert endpoint.values == [value] * 6 and worker.log.count("b has run") == 1
    assert (again["message-id"], again["replays"]) == (letter["message-id"], 1)
    history = worker.get(f"/api/dead-letters/{again['id']}").json()["history"]
    assert [(s["action"], s["note"]) for s in history] == [
        ("failed", None),
        ("replayed", "why not"),
        ("failed", None),
    ]
    names = [name for name, _ in kafka.read(f"{topic}-dlt")[1].headers]
    assert len(names) == len(set(names)) and len(kafka.read(topic)) == 1
    assert worker.post(REPLAY, {"ids": [letter["id"]]}).json()["count"] == 0
    edit = {"value": {"base64": b64encode(b"mended").decode()}}
    worker.post(REPLAY, {"ids": [again["id"]], "edit": edit})
    eventually(lambda: endpoint.done == ["mended"])


def test_a_replay_does_not_wait_behind_retries(kafka, endpoint, app):
    topic, slow = kafka.family(), {"initial-interval": "1h", "max-interval": "2h"}
    endpoint.fail("bad")
    kafka.send(topic, *["bad"] * 5, key="k")
    kafka.send(f"{topic}-dlt", None, key="k")
    worker = app.consume(topic, retry=slow)
    worker.await_letters(1)
    eventually(lambda: worker.flow("flow")["waiting-retries"] == 5)
    worker.post(REPLAY, {"filter": {}})
    eventually(lambda: endpoint.done == ["null"])


@pytest.mark.slow
def test_either_of_two_workers_answers_for_both_or_says_that_it_cannot(kafka, endpoint, app):
    topic, values = kafka.family(), [f"Letter {n}" for n in range(120)]
    kafka.send(f"{topic}-dlt", *values)
    first, second = app.consume(topic), app.consume(topic)
    eventually(lambda: kafka.members(f"{app.id}-dead-letters-table") == [1, 1])
    for worker in (first, second):
        worker.await_letters(120)
        paged = worker.items("/api/dead-letters", limit=7)
        assert sorted(letter["value"]["text"] for letter in paged) == sorted(values)
        assert len(worker.items("/api/dead-letters", q="letter 11")) == 11
        assert [cause["count"] for cause in worker.items("/api/dead-letters/causes")] == [120]
    assert (
        first.post(DISCARD, {"filter": {"q": "letter 11"}, "dry-run": True}).json()["count"] == 11
    )
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda w: w.post(REPLAY, {"filter": {}}).json(), (first, second))
    assert sum(reply["count"] for reply in replies) == 120
    eventually(lambda: len(endpoint.done) >= 120)
    never(lambda: sorted(endpoint.values) != sorted(values), seconds=1)
    second.kill()
    reply = first.get("/api/dead-letters?state=replayed").json()
    assert not reply["complete"] and reply["missing-partitions"]
    first.await_letters(120, state="replayed")


@pytest.mark.slow
def test_a_crash_in_the_middle_of_a_large_replay_loses_none(kafka, endpoint, app):
    topic, values = kafka.family(), [str(n) for n in range(1500)]
    kafka.send(f"{topic}-dlt", *values)
    flows = {"c": calling(topic, endpoint)}
    worker = app.start(consumers=flows)
    worker.await_letters(1500)
    assert worker.post(REPLAY, {"filter": {}, "rate": 300}).json()["count"] == 1500
    eventually(lambda: len(endpoint.calls) > 200)
    worker.kill()
    app.start(consumers=flows).await_letters(0)
    eventually(lambda: set(endpoint.done) == set(values))
    assert endpoint.calls[-1].started - endpoint.calls[0].started > 3


@pytest.mark.slow
def test_a_letter_that_is_too_large_is_kept_as_a_pointer(kafka, endpoint, app):
    topic, value = kafka.family(), random.randbytes(50_000)
    kafka.topic(2, f"{app.id}-dead-letters-commands", {"max.message.bytes": 20_000})
    kafka.send(f"{topic}-dlt", value)
    worker = app.start(consumers={"c": calling(topic, endpoint)})
    [letter] = worker.await_letters(1)
    assert letter["too-large"]
    worker.post(REPLAY, {"ids": [letter["id"]]})
    assert eventually(lambda: endpoint.calls)[0].body == value


@pytest.mark.slow
@pytest.mark.core
def test_an_edit_that_fits_no_retry_topic_reopens_its_letter(kafka, app):
    topic = kafka.family()
    kafka.send(f"{topic}-dlt", "x")
    worker = app.start(consumers={"c": {"topic": topic, "steps": [{"log": "{{ json }}"}]}})
    [letter] = worker.await_letters(1)
    edit = {"value": b64encode(random.randbytes(1_500_000)).decode()}
    assert worker.post(REPLAY, {"ids": [letter["id"]], "edit": edit}).json()["count"] == 1
    assert worker.await_letters(1)[0]["id"] == letter["id"] and worker.get("/readyz").ok


def test_a_blocked_trigger_is_retried_skipped_and_replayed_from_the_terminal(kafka, endpoint, app):
    topic, bad = kafka.topic(), "bad\x1b[2J"
    endpoint.fail(bad)
    kafka.send(topic, bad, "behind")
    began = time.time()
    worker = app.start(triggers={"t": calling(topic, endpoint)})
    eventually(lambda: worker.flow("t")["state"] == "blocked")
    status = worker.cli("status").stdout
    assert "answers 503: out of order" in status and "bad\\x1b[2J" in status
    [seconds] = re.findall(r'metroline_blocked_seconds{flow="t"} (.+)', worker.get("/metrics").text)
    assert 0 < float(seconds) < time.time() - began
    assert worker.post("/api/flows/t/skip", {"partition": 0, "offset": 1}).status_code == 409
    assert worker.cli("flow", "retry", "t", "--partition", 0, "--offset", 0).returncode == 0
    assert (
        worker.cli(
            "flow", "skip", "t", "--partition", 0, "--offset", 0, "--note", "junk"
        ).returncode
        == 0
    )
    assert app.committed(topic) >= 1
    [letter] = worker.await_letters(1)
    assert "skipped by anonymous (junk)" in worker.cli("dlt", "show", letter["id"]).stdout
    assert json.loads(worker.cli("dlt", "export").stdout) == letter
    assert letter["id"] in worker.cli("dlt", "list").stdout
    assert "answers 503" in worker.cli("dlt", "causes").stdout
    refused = worker.cli("dlt", "replay", "--all", input="n\n")
    assert refused.returncode == 1 and "Replay 1 dead letters?" in refused.stderr
    assert worker.cli("dlt", "replay", "--all", "--yes").stdout == "Replayed: 1\n"
    [again] = worker.await_letters(1)
    worker.cli("dlt", "replay", again["id"], "--value", "mended")
    eventually(lambda: endpoint.done == ["behind", "mended"])


def test_without_its_topics_only_the_view_is_off(kafka, endpoint, app):
    app.broker["create-topics"] = False
    topic = kafka.topic()
    endpoint.fail("bad")
    kafka.send(topic, "bad")
    worker = app.start(triggers={"t": calling(topic, endpoint)})
    reply = worker.get("/api/dead-letters").json()
    assert not reply["complete"] and f"{app.id}-dead-letters-commands" in reply["reason"]
    eventually(lambda: worker.flow("t")["blocked"])
    assert worker.post("/api/flows/t/skip", {"partition": 0, "offset": 0}).status_code == 503
    assert app.committed(topic) == 0
