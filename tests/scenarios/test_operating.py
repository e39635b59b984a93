"""Pausing, hurrying and reprocessing a flow, and the audit log."""

import json
from datetime import UTC, datetime

import pytest

from harness import eventually, never

HOUR = 3_600_000
#: 2026-01-01T00:00:00Z
START = 1_767_225_600_000


def calling(app, topic, **flow):
    steps = [{"http": {"url": app.endpoint.url}}]
    app.config["consumers"] = {"flow": {"topic": topic, "steps": steps} | flow}
    return app.with_tables()


def iso(millis):
    return datetime.fromtimestamp(millis / 1000, UTC).isoformat()


def actions(worker, count):
    entries = eventually(lambda: len(found := worker.items("/api/audit") or ()) >= count and found)
    return [(entry["action"], entry["note"]) for entry in reversed(entries)]


@pytest.mark.core
def test_a_pause_holds_on_all_workers_and_outlasts_a_kill_and_a_lost_disk(kafka, endpoint, app):
    topic = kafka.family(2)
    first, second = calling(app, topic).start(), app.start()
    endpoint.held.add("running")
    endpoint.fail("running", times=1)
    kafka.send(topic, "running")
    eventually(lambda: endpoint.calls and len(first.get("/api/flows").json()["workers"]) == 2)
    assert first.cli("flow", "pause", "flow", "--note", "a deploy").stdout == "flow is paused.\n"
    endpoint.held.clear()
    kafka.send(topic, *["later"] * 20, keys=20)
    kafka.await_records(f"{topic}-retry-0")
    never(lambda: len(endpoint.calls) > 1)
    shown = second.flow("flow")
    assert (shown["state"], shown["paused"]["note"]) == ("paused", "a deploy")
    first.kill()
    second.stop()
    third = app.start()
    never(lambda: len(endpoint.calls) > 1)
    assert third.post("/api/flows/flow/resume", {}).json()["complete"]
    app.drain(topic, f"{topic}-retry-0")
    assert sorted(endpoint.done) == ["later"] * 20 + ["running"]
    assert actions(third, 2) == [("pause", "a deploy"), ("resume", None)]


def test_a_pause_that_cannot_be_stored_says_how_to_mend_that(kafka, app):
    with kafka.denied("all", f"{app.id}-control"):
        worker = calling(app, kafka.family()).start()
        eventually(
            lambda: "Offsets have no backup" in str(worker.get("/readyz").json()["warnings"])
        )
        refused = worker.post("/api/flows/flow/pause", {})
    assert refused.status_code == 503 and "cleanup.policy=compact" in refused.json()["detail"]
    eventually(lambda: worker.flow("flow")["state"] == "running")
    assert worker.post("/api/flows/nothing/pause", {}).status_code == 404


def test_waiting_retries_are_listed_and_can_all_be_made_due(kafka, endpoint, app):
    topic = kafka.family(2)
    worker = calling(app, topic, retry={"initial-interval": "1h", "max-interval": "2h"}).start()
    endpoint.fail("bad", times=5)
    kafka.send(topic, *["bad"] * 5, keys=5)
    kafka.await_records(f"{topic}-retry-0", 5)
    assert len(worker.items("/api/flows/flow/waiting", limit=2)) == 5
    [one] = worker.items("/api/flows/flow/waiting", key="key3")
    assert (one["attempt"], one["behind"]) == (2, 0) and "answers 503" in one["error"]["message"]
    assert "key3" in worker.cli("flow", "waiting", "flow").stdout
    assert worker.cli("flow", "retry", "flow", "--all").returncode == 0
    app.drain(f"{topic}-retry-0")
    assert len(endpoint.done) == 5 and worker.items("/api/flows/flow/waiting") == []


@pytest.mark.slow
@pytest.mark.core
def test_reprocessing_takes_its_hour_beside_live_traffic_and_survives_a_kill(kafka, endpoint, app):
    topic, hour = kafka.topic(2, settings={"retention.ms": -1}), [str(n) for n in range(120)]
    for values, at in ((["early"], -1), (hour[:60], 0), (["late"], HOUR), (hour[60:], HOUR - 1)):
        kafka.send(topic, *values, keys=7, timestamp=START + at)
    worker = calling(app, topic).start()
    app.drain(topic)
    first_keys = {call.headers["Idempotency-Key"] for call in endpoint.calls}
    endpoint.calls.clear()
    order = {"since": iso(START), "until": iso(START + HOUR), "rate": 30, "note": "a bug"}
    path = "/api/flows/flow/reprocess"
    counted = worker.post(path, order | {"dry-run": True}).json()
    assert counted == {"count": 120, "left-out": 0, "job": None, "until": "2026-01-01T01:00:00Z"}
    assert worker.post(path, order | {"dry-run": True, "key": "key0"}).json()["count"] == 18
    job = worker.post(path, order).json()["job"]
    kafka.send(topic, "live")
    eventually(lambda: "live" in endpoint.done)
    [shown] = eventually(lambda: [j for j in worker.items("/api/jobs") or () if j["done"]])
    assert (shown["id"], shown["done"] + shown["left"], shown["rate"]) == (job, 120, 30)
    worker.kill()
    worker = app.start()
    eventually(lambda: worker.items("/api/jobs") == [])
    assert set(endpoint.done) == {*hour, "live"} and len(endpoint.done) < 240
    assert len({call.headers["Idempotency-Key"] for call in endpoint.calls} - first_keys) == 1
    assert actions(worker, 1) == [("reprocess", "a bug")]


@pytest.mark.slow
def test_as_new_parks_again_and_keeps_its_id_through_retries_and_letters(kafka, endpoint, app):
    topic = kafka.family()
    steps = [{"put-metro": {"line": "a", "correlation": "k"}}, {"http": {"url": endpoint.url}}]
    app.config["metro"] = {"lines": {"a": {}}}
    worker = calling(app, topic, steps=steps).start()
    kafka.send(topic, "x")
    app.drain(topic)
    command = ["flow", "reprocess", "flow", "--since", iso(START), "--yes", "--json"]
    assert json.loads(worker.cli(*command).stdout)["count"] == 1
    eventually(lambda: len(endpoint.done) == 2)
    endpoint.fail("x", times=3)
    worker.cli(*command, "--as-new", check=True)
    [letter] = worker.await_letters(1)
    worker.cli("dlt", "replay", letter["id"], check=True)
    eventually(lambda: len(endpoint.done) == 3)
    for value, place in (("goes on", []), ("starts anew", ["--from", "start", "--yes"])):
        endpoint.fail(value, times=3)
        kafka.send(topic, value)
        [its] = worker.await_letters(1)
        worker.cli("dlt", "replay", its["id"], "--as-new", *place, check=True)
        eventually(lambda: value in endpoint.done)  # noqa: B023
        worker.await_letters(0)
    keys = [call.headers["Idempotency-Key"] for call in endpoint.calls]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 2, 2, 2, 6, 6, 6, 9, 10, 10, 10, 13]
    assert keys[2].startswith(letter["message-id"] + "/flow")
    eventually(lambda: kafka.is_drained(f"{app.id}-metro-table", f"{app.id}-metro-commands"))
    parked = eventually(lambda: len(found := worker.items("/api/metro/a") or ()) >= 5 and found)
    assert [one["value"]["text"] for one in parked] == ["x", "x", "goes on", *["starts anew"] * 2]


def test_a_replay_with_a_rate_waits_while_its_flow_is_paused(kafka, endpoint, app):
    topic = kafka.family(retries=0)
    endpoint.fail("x", times=5)
    kafka.send(topic, *["x"] * 5)
    worker = calling(app, topic, retry={"max-attempts": 1}).start()
    worker.await_letters(5)
    worker.post("/api/flows/flow/pause", {})
    worker.post("/api/dead-letters/replay", {"filter": {}, "rate": 100})
    never(lambda: [job["left"] for job in worker.items("/api/jobs")] != [5], seconds=1.5)
    worker.post("/api/flows/flow/resume", {})
    eventually(lambda: len(endpoint.done) == 5)


def test_jobs_can_be_cancelled(kafka, endpoint, app):
    topic = kafka.family(retries=0)
    endpoint.fail("x", times=50)
    kafka.send(topic, *["x"] * 50)
    worker = calling(app, topic, retry={"max-attempts": 1}).start()
    worker.await_letters(50)
    worker.post("/api/dead-letters/replay", {"filter": {}, "rate": 0.01})
    worker.post("/api/flows/flow/reprocess", {"since": iso(START), "rate": "1/m"})
    jobs = eventually(lambda: len(found := worker.items("/api/jobs") or ()) == 2 and found)
    assert [(job["kind"], job["done"] + job["left"]) for job in jobs] == [
        ("replay", 50),
        ("reprocess", 50),
    ]
    for job in jobs:
        assert worker.cli("flow", "cancel", job["id"]).returncode == 0
    assert worker.items("/api/jobs") == []
    letters = worker.items("/api/dead-letters")
    assert len(letters) >= 48 and not any(letter["queued"] for letter in letters)
    assert worker.post(f"/api/jobs/{jobs[0]['id']}/cancel", {}).status_code == 404
    assert [name for name, _ in actions(worker, 4)] == ["replay", "reprocess", "cancel", "cancel"]
