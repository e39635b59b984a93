"""Where a replay goes on, and which records count as one message."""

import json

import pytest

from harness import eventually

REPLAY = "/api/dead-letters/replay"


@pytest.fixture
def app(app):
    return app.with_tables()


def post(endpoint, name, **more):
    body = f"{name} {{{{ value }}}}"
    return {"name": name, "http": {"url": f"{endpoint.url}/{name}", "body": body, **more}}


def keys_of(endpoint, value):
    return [call.headers["Idempotency-Key"] for call in endpoint.calls_of(value)]


def steps_of(endpoint, value):
    return [done.split()[0] for done in endpoint.done if done.split()[1:] == [value]]


def ids_of(worker, count):
    return {one["value"]["text"]: one["id"] for one in worker.await_letters(count)}


def plan(worker, letter, **choice):
    [found] = worker.post(REPLAY, {"ids": [letter], "dry-run": True, **choice}).json()["plans"]
    return found["goes-on-at"], found["repeated"], found["taken-for-repeats"]


def test_a_replay_goes_on_where_its_letter_failed_or_where_it_is_told(kafka, endpoint, app):
    topic, told = kafka.family(), kafka.topic()
    steps = [
        post(endpoint, "reserve"),
        {"name": "tell", "publish": {"topic": told}},
        {"set": {"pin": "{{ value | upper }}-4711"}},
        post(endpoint, "note"),
        post(endpoint, "book", headers={"Pin": "{{ vars.pin }}"}),
        post(endpoint, "thank"),
    ]
    values = ["on", "start", "step", "skip", "mend"]
    for value in values:
        endpoint.fail(f"book {value}", 1)
    kafka.send(topic, *values)
    kafka.send(f"{topic}-dlt", "old")
    worker = app.start(consumers={"f": {"topic": topic, "steps": steps, "retry": {"max-attempts": 1}}})
    ids = ids_of(worker, 6)
    shown = worker.get(f"/api/dead-letters/{ids['on']}")
    assert shown.json()["steps"] == {"failed-at": "book", "goes-on-at": "book", "cannot-go-on": None}
    assert shown.json()["headers"] == [] and "-4711" not in shown.text
    assert plan(worker, ids["on"]) == ("book", [], [])
    assert plan(worker, ids["on"], skip=True) == ("thank", [], [])
    assert plan(worker, ids["on"], **{"from": "note"}) == ("note", [], ["note"])
    assert plan(worker, ids["on"], edit={"value": "x"}) == ("reserve", ["tell"], ["reserve", "note"])
    as_new = {"from": "start", "as-new": True}
    assert plan(worker, ids["on"], **as_new) == ("reserve", ["reserve", "tell", "note"], [])
    for letter, choice, why in (
        ("on", {"from": "bok"}, "no step bok"),
        ("old", {"skip": True}, "which step failed"),
        ("on", {"from": "note", "edit": {"value": "x"}}, "starts at its first step"),
    ):
        refused = worker.post(REPLAY, {"ids": [ids[letter]], **choice})
        assert not refused.ok and why in refused.text and "`into`" not in refused.text
    worker.post(REPLAY, {"ids": [ids["on"], ids["old"]]})
    worker.post(REPLAY, {"ids": [ids["step"]], "from": "note", "rate": 100})
    worker.post(REPLAY, {"ids": [ids["skip"]], "skip": True})
    worker.post(REPLAY, {"ids": [ids["mend"]], "edit": {"value": "mended"}})
    command = ("dlt", "replay", ids["start"], "--from", "start")
    asked = worker.cli(*command)
    assert asked.returncode and "would repeat it: tell." in asked.stderr
    assert not worker.cli(*command, "--yes").returncode
    eventually(lambda: sum(done.startswith("thank") for done in endpoint.done) == 6)
    for value, expected in {
        "on": "reserve note book thank",
        "start": "reserve note reserve note book thank",
        "step": "reserve note note book thank",
        "skip": "reserve note thank",
        "mended": "reserve note book thank",
        "old": "reserve note book thank",
    }.items():
        assert steps_of(endpoint, value) == expected.split(), value
    assert [call.headers["Pin"] for call in endpoint.calls_of("book on")] == ["ON-4711"] * 2
    assert len(set(keys_of(endpoint, "reserve start"))) == 1
    assert keys_of(endpoint, "reserve mend") == keys_of(endpoint, "reserve mended")
    assert len(kafka.read(told)) == 8


@pytest.mark.slow
def test_a_letter_outlasts_a_deploy_and_its_consumer_becoming_a_trigger(kafka, endpoint, app):
    topic = kafka.family()
    first, second, third, new = (post(endpoint, name) for name in ("a", "b", "c", "new"))
    endpoint.fail("b kept", 2)
    endpoint.fail("c gone", 1)
    kafka.send(topic, "kept", "gone")
    flow = {"topic": topic, "steps": [first, second, third], "retry": {"max-attempts": 1}}
    worker = app.start(consumers={"f": flow})
    ids = ids_of(worker, 2)
    app.drain(topic)
    worker.stop()
    renamed = {**second, "name": "b2"}
    steps = [new, first, renamed, third]
    worker = app.start(consumers={}, triggers={"f": {"topic": topic, "steps": steps}})
    worker.await_letters(2)
    standing = worker.get(f"/api/dead-letters/{ids['gone']}").json()["steps"]
    assert "stands at the step b," in standing["cannot-go-on"]
    done = worker.post(REPLAY, {"filter": {}}).json()
    assert (done["count"], done["refused"]) == (1, 1) and "from another" in done["refusal"]
    worker.post(REPLAY, {"ids": [ids["gone"]], "from": "c"})
    eventually(lambda: [x for x in worker.items("/api/dead-letters") if x["replays"]])
    worker.post(REPLAY, {"filter": {}})
    eventually(lambda: {"c kept", "c gone"} <= set(endpoint.done))
    assert steps_of(endpoint, "kept") == steps_of(endpoint, "gone") == ["a", "b", "c"]
