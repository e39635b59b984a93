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
    worker = app.start(
        consumers={"f": {"topic": topic, "steps": steps, "retry": {"max-attempts": 1}}}
    )
    ids = ids_of(worker, 6)
    shown = worker.get(f"/api/dead-letters/{ids['on']}")
    assert shown.json()["steps"] == {
        "failed-at": "book",
        "goes-on-at": "book",
        "cannot-go-on": None,
    }
    assert shown.json()["headers"] == [] and "-4711" not in shown.text
    assert plan(worker, ids["on"]) == ("book", [], [])
    assert plan(worker, ids["on"], skip=True) == ("thank", [], [])
    assert plan(worker, ids["on"], **{"from": "note"}) == ("note", [], ["note"])
    assert plan(worker, ids["on"], edit={"value": "x"}) == (
        "reserve",
        ["tell"],
        ["reserve", "note"],
    )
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


def test_records_with_one_id_are_one_message_through_retries_and_replays(kafka, endpoint, app):
    files, rows, orders, out = kafka.family(), kafka.family(), kafka.family(), kafka.topic()
    split = {"split": {"lines": True, "steps": [{"publish": {"topic": rows}}]}}
    passing_on = {"publish": {"topic": out}}
    once = {"max-attempts": 1}
    worker = app.start(
        consumers={
            "files": {"topic": files, "steps": [split, post(endpoint, "file")], "retry": once},
            "rows": {
                "topic": rows,
                "steps": [post(endpoint, "row"), passing_on],
                "retry": {"max-attempts": 2, "keep-order": True},
            },
            "orders": {
                "topic": orders,
                "message-id": "{{ json.id }}",
                "steps": [{"publish": {"topic": out, "value": "{{ id }}"}}],
                "retry": once,
            },
        }
    )
    endpoint.fail("file a\nb", 1)
    endpoint.fail("row a", 2)
    kafka.send(files, "a\nb", key="k")
    ids = ids_of(worker, 2)
    worker.post(REPLAY, {"ids": [ids["a"]]})
    worker.post(REPLAY, {"ids": [ids["a\nb"]], "from": "start"})
    eventually(lambda: len(kafka.read(out)) == 4)
    of_a, of_b = keys_of(endpoint, "row a"), keys_of(endpoint, "row b")
    assert (len(of_a), len(of_b), len({*of_a}), len({*of_a, *of_b})) == (4, 2, 1, 2)
    assert of_a[0].startswith(files) and not any(one.headers for one in kafka.read(out))
    texts = ["7", "7", "a/b#0\r\nż", "x" * 9000, "x" * 9001, ""]
    kafka.send(orders, *(json.dumps({"id": text}) for text in texts))
    [letter] = worker.await_letters(1)
    assert "message-id" in letter["error"]["message"] and "empty" in letter["error"]["message"]
    eventually(lambda: len(kafka.read(out)) == 9)
    made = sorted(one.value for one in kafka.read(out) if one.value not in (b"a", b"b"))
    assert made[:3] == [b"7", b"7", b"a%2Fb%230%0D%0A%C5%BC"]
    assert made[3] != made[4] and len(made[3]) == len(made[4]) == 200
