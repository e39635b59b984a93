"""A letter belongs to the flow with its topic and group, whatever that is called."""

import json

import pytest

from harness import eventually
from harness.worker import metroline

REPLAY = "/api/dead-letters/replay"


@pytest.fixture
def app(app):
    del app.config["bpms"]
    return app.with_tables()


def saying(word, topic, endpoint, **settings):
    """It sends the word and the value, which tells which flow ran."""
    steps = [{"value": word + " {{ value }}"}, {"http": {"url": endpoint.url}}]
    return {"topic": topic, "steps": steps, **settings}


def failed(topic, group, offset=0):
    return [
        ("kafka_original-topic", topic),
        ("kafka_original-partition", bytes(4)),
        ("kafka_original-offset", offset.to_bytes(8)),
        ("kafka_original-timestamp", (9).to_bytes(8)),
        *([("kafka_dlt-original-consumer-group", group)] if group else []),
    ]


def flows_of(letters):
    return {one["value"]["text"]: one["consumer"] or one["no-flow"] for one in letters}


@pytest.mark.slow
def test_letters_follow_their_topic_and_group_through_a_new_configuration(kafka, endpoint, app):
    topic, gone, one, two = kafka.family(), kafka.family(), f"{app.id}-1", f"{app.id}-2"
    for value, group in {"one": one, "two": two, "theirs": "team", "bare": None}.items():
        kafka.send(f"{topic}-dlt", value, headers=failed(topic, group))
    kafka.send(f"{gone}-dlt", "gone", headers=failed(gone, one))
    first, second = saying("1", topic, endpoint, group=one), saying("2", topic, endpoint, group=two)
    before = {"a": first, "b": second, "c": saying("c", gone, endpoint, group=one)}
    worker = app.start(consumers=before)
    ids = {letter["value"]["text"]: letter["id"] for letter in worker.await_letters(5)}
    worker.stop()

    # All is read again, with two names swapped, a consumer turned trigger, and a name reused.
    kafka.set_committed(f"{app.id}-dead-letters", f"{topic}-dlt", 0)
    kafka.send(f"{topic}-dlt", "new", headers=failed(topic, two, 1))
    reused = saying("c", kafka.family(), endpoint, group=one)
    after = {"consumers": {"a": second, "c": reused}, "triggers": {"b": first}}
    worker = app.start(**after)
    eventually(lambda: kafka.is_drained(f"{app.id}-dead-letters", f"{topic}-dlt"))
    eventually(lambda: worker.items("/api/dead-letters", q="new"))
    letters = worker.await_letters(6)
    strays = {
        "theirs": f"no flow reads {topic} in the group team",
        "bare": f"no group is recorded, and several flows read {topic}",
        "gone": f"no flow reads {gone} on main",
    }
    assert flows_of(letters) == {"one": "b", "two": "a", "new": "a", **strays}
    assert set(flows_of(x for x in letters if x["foreign"])) == {"theirs", "bare"}
    assert set(flows_of(worker.items("/api/dead-letters", consumer="a"))) == {"two", "new"}
    [cause] = worker.items("/api/dead-letters/causes", consumer="a")
    assert cause["count"] == len(worker.items("/api/dead-letters", cause=cause["id"])) == 2
    status, metrics = worker.get("/api/flows").json(), worker.get("/metrics").text
    assert {f["name"]: f["dead-letters"] for f in status["items"]} == {"a": 2, "b": 1, "c": 0}
    for flow, count in {"a": 2, "b": 1, "c": 0, "": 3}.items():
        assert f'metroline_open_dead_letters{{flow="{flow}"}} {count}.0' in metrics
    checked = metroline("check", "-c", app.file(**after)).stdout
    for reason in strays.values():
        text = f"No flow has 1 open dead letter: {reason}."
        assert text in checked and text in " ".join(status["problems"])

    for body in ({"ids": [ids["gone"]]}, {"ids": [ids["one"]], "into": "a"}):
        assert worker.post(REPLAY, body).status_code == 409
    assert worker.post(REPLAY, {"ids": [ids["gone"]], "into": "nobody"}).status_code == 400
    partly = worker.cli("dlt", "replay", "--all", "--yes")
    assert (partly.returncode, partly.stdout) == (1, "Replayed: 3\n")
    assert strays["theirs"] in " ".join(partly.stderr.split())
    eventually(lambda: sorted(endpoint.done) == ["1 one", "2 new", "2 two"])

    # One that fails in the flow that was named is that flow's from then on.
    endpoint.fail("2 gone")
    named = worker.cli("dlt", "replay", "--no-flow", "--into", "a", "--yes", "--json")
    assert json.loads(named.stdout)["count"] == 3
    assert flows_of(worker.await_letters(1)) == {"gone": "a"}
    eventually(lambda: sorted(endpoint.done[3:]) == ["2 bare", "2 theirs"])
    assert worker.get("/api/flows").json()["problems"] == []


@pytest.mark.slow
def test_what_the_release_filed_is_not_filed_again_and_a_trigger_gets_the_rest(
    kafka, endpoint, app
):
    topic, data = kafka.family(), app.folder / "data"
    flow, copier = saying("ran", topic, endpoint), f"{app.id}-dead-letters"
    kafka.send(f"{topic}-dlt", "old", headers=failed(topic, app.id))
    kafka.send(f"{topic}-dlt", "bare")
    released = app.start(released="0.1.0", data_dir=data, consumers={"old": flow})
    released.await_letters(2)
    released.stop()
    kafka.set_committed(copier, f"{topic}-dlt", 0)
    kafka.send(f"{topic}-dlt", "late", headers=failed(topic, app.id, 1))
    assert f"3 records on {topic}-dlt" in metroline("check", "-c", app.file()).stdout
    worker = app.start(data_dir=data, triggers={"new": flow})
    eventually(lambda: kafka.is_drained(copier, f"{topic}-dlt"))
    assert flows_of(worker.await_letters(3)) == dict.fromkeys(["old", "bare", "late"], "new")
    endpoint.fail("ran bare")
    assert worker.post(REPLAY, {"filter": {"consumer": "new"}}).json()["count"] == 3
    assert flows_of(worker.await_letters(1)) == {"bare": "new"}
    eventually(lambda: sorted(endpoint.done) == ["ran late", "ran old"])


@pytest.mark.slow
def test_beside_a_released_worker_a_list_says_that_it_is_incomplete(kafka, endpoint, app):
    """Each kind tells its address in a way that the other's Kafka client cannot read."""
    topic, values = kafka.family(), [str(number) for number in range(40)]
    kafka.send(f"{topic}-dlt", *values)
    flows = {"c": saying("ran", topic, endpoint)}
    old, new = (app.start(released=one, consumers=flows) for one in ("0.1.0", None))
    eventually(lambda: kafka.members(f"{app.id}-dead-letters-table") == [1, 1])
    eventually(
        lambda: (page := new.get("/api/dead-letters").json())["items"] and not page["complete"]
    )
    assert not old.get("/api/dead-letters").json()["complete"]
    old.stop()
    assert new.post(REPLAY, {"ids": [x["id"] for x in new.await_letters(40)]}).json()["count"] == 40
    eventually(lambda: sorted(endpoint.done) == sorted(f"ran {value}" for value in values))
