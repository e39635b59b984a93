"""What each release has stored opens whole."""

import pytest

from harness import eventually, never
from harness.metro import Metro
from harness.release import RELEASES

PARKED = [None, b"\xff\x00", "Zażółć".encode(), bytes(40_000), *(b"%d" % n for n in range(36))]


def changes(old, new, path=""):
    """Today's API may show more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from changes(value, new.get(key, "missing"), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from changes(*pair, f"{path}[{at}]")
    elif old != new:
        yield f"{path}: {old!r:.200} became {new!r:.200}"


def shown(worker):
    """Every letter with its history, and all that is on the line."""
    entries = eventually(lambda: worker.items("/api/metro/a"))
    letters = [
        worker.get(f"/api/dead-letters/{letter['id']}").json()
        for state, count in (("open", 2), ("replayed", 1), ("discarded", 1))
        for letter in worker.await_letters(count, state=state)
    ]
    causes = worker.items("/api/dead-letters/causes")
    return [[{k: v for k, v in one.items() if k != "age"} for one in entries], letters, causes]


with_and_without_the_disk = pytest.mark.parametrize(
    "keeps_disk", [True, False], ids=["with the disk", "without the disk"]
)


@pytest.mark.slow
@with_and_without_the_disk
@pytest.mark.parametrize("release", RELEASES)
def test_todays_code_takes_over_from_the_release(release, keeps_disk, kafka, endpoint, app):
    metro = Metro(app, ask={"wait": "1h"}, partitions=(1, 1))
    doomed, patient = kafka.family(retries=0), kafka.family(retries=1)
    call = [{"http": {"url": endpoint.url}}]
    persistent = {"max-attempts": 10_000, "initial-interval": 500, "multiplier": 1}
    app.config["consumers"] |= {
        "doomed": {"topic": doomed, "steps": call, "retry": {"max-attempts": 1}},
        "patient": {"topic": patient, "steps": call, "retry": persistent},
    }
    dead = ["open 1", "open 2", "replayed", "discarded"]
    for value in (*dead, "waiting"):
        endpoint.fail(value)
    kafka.send(doomed, *dead, headers=[("own", b"\xc3\x28")])
    kafka.send(patient, "waiting")
    metro.put(*PARKED, keys=8, headers=[("own", b"1"), ("null", None)])
    metro.put("taken", key="early")

    released = app.start(released=release)
    metro.get(key="early")
    metro.get("asker 1", "asker 2", key="late", headers=[("asker", b"1")])
    ids = {letter["value"]["text"]: letter["id"] for letter in released.await_letters(4)}
    endpoint.mend("replayed")
    for action, value in (("replay", "replayed"), ("discard", "discarded")):
        order = {"ids": [ids[value]], "note": "by hand"}
        assert released.post(f"/api/dead-letters/{action}", order).json()["count"] == 1
    eventually(lambda: endpoint.done == ["replayed"])
    metro.settle()
    before = shown(released)
    assert len(before[0]) == len(PARKED) + 2
    released.stop()
    assert not kafka.is_drained(app.id, f"{patient}-retry-0")

    for value in (*dead, "waiting"):
        endpoint.mend(value)
    # The puts and gets come again, and must be known as repeats.
    for topic in (metro.puts, metro.gets):
        kafka.set_committed(app.id, topic, 0)
    today = app.start(data_dir=released.data_dir if keeps_disk else None)
    metro.settle()
    assert list(changes(before, shown(today))) == []
    assert ("rebuilt the disk" in today.log) != keeps_disk

    assert today.post("/api/dead-letters/replay", {"filter": {}}).json()["count"] == 2
    metro.put("late 1", "late 2", key="late")
    metro.settle()
    kafka.send(metro.exits, "")
    results = kafka.await_records(metro.taken, len(PARKED) + 3)
    assert [(r.value, r.header("asker")) for r in results if r.key == b"late"] == [
        (b"late 1", b"1"),
        (b"late 2", b"1"),
    ]
    for n in range(8):
        ours = [r for r in results if r.key == b"key%d" % n]
        assert [r.value for r in ours] == PARKED[n::8]
        assert all(r.headers[:2] == [("own", b"1"), ("null", None)] for r in ours)
    eventually(lambda: len(endpoint.done) == 4)
    app.drain(f"{patient}-retry-0")
    assert sorted(endpoint.done) == ["open 1", "open 2", "replayed", "waiting"]
    assert len({call.headers["Idempotency-Key"] for call in endpoint.calls_of("waiting")}) == 1
    metro.check()
    assert metro.values(metro.failure) == [] and "ERROR" not in today.log


@pytest.mark.slow
@with_and_without_the_disk
def test_held_keys_a_pause_a_job_and_a_commits_note_are_taken_over(
    keeps_disk, kafka, endpoint, app
):
    ordered, paused, again = kafka.topic(), kafka.topic(), kafka.topic()
    call = [{"http": {"url": endpoint.url, "timeout": "5m"}}]
    later = {"keep-order": True, "initial-interval": "1h", "max-interval": "1h"}
    app.with_tables().config["consumers"] = {
        "ordered": {"topic": ordered, "steps": call, "retry": later},
        "paused": {"topic": paused, "steps": call},
        "again": {"topic": again, "steps": call},
    }
    behind, old = [f"behind {n}" for n in range(20)], [f"old {n}" for n in range(12)]
    endpoint.fail("head")
    kafka.send(ordered, "head", *behind, key="a", headers=[("own", b"\xff")])
    kafka.send(again, *old, keys=12)

    released = app.start(released="0.2.0")
    app.drain(ordered, again)
    endpoint.held.add("hangs")
    kafka.send(paused, "hangs", key="slow")
    bare = eventually(
        lambda: endpoint.calls_of("hangs") and kafka.commits(app.id, paused)[0].metadata
    )
    kafka.send(paused, "overtakes", key="quick")
    eventually(lambda: kafka.commits(app.id, paused)[0].metadata != bare)
    for flow in ("paused", "again"):
        assert released.post(f"/api/flows/{flow}/pause", {"note": "a deploy"}).json()["complete"]
    kafka.send(paused, "unread")
    job = released.post("/api/flows/again/reprocess", {"since": "2020-01-01T00:00:00Z"}).json()
    assert job["count"] == len(old)

    def stored(worker):
        lists = ("/api/flows/ordered/waiting", "/api/jobs", "/api/audit")
        found = [eventually(lambda path=path: worker.items(path)) for path in lists]
        return [*found, worker.flow("paused")["paused"], worker.flow("ordered")["held"]]

    eventually(lambda: len(released.items("/api/audit") or ()) == 3)
    before = stored(released)
    assert before[-1] == {"keys": 1, "messages": 21}
    released.kill()

    endpoint.held.clear()
    eventually(lambda: "hangs" in endpoint.done)
    endpoint.calls.clear()
    endpoint.mend("head")
    today = app.start(data_dir=released.data_dir if keeps_disk else None)
    assert list(changes(before, stored(today))) == []
    never(lambda: endpoint.calls)

    assert today.post("/api/flows/ordered/retry", {"all": True}).ok
    eventually(lambda: endpoint.done == ["head", *behind])
    for flow in ("paused", "again"):
        assert today.post(f"/api/flows/{flow}/resume", {}).ok
    app.drain(paused)
    eventually(lambda: today.items("/api/jobs") == [])
    assert sorted(endpoint.done[21:]) == sorted(["hangs", "unread", *old])
    assert "ERROR" not in today.log
