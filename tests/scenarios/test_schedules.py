"""Schedules on real workers."""

import json
import re
import struct
import time
from collections import defaultdict
from contextlib import closing
from itertools import pairwise

import pytest
from ruamel.yaml import YAML

from harness import eventually
from harness.manual import ROOT, examples
from harness.worker import Deployment, metroline

SECOND = 1000
RECENT_ONLY = {"message.timestamp.before.max.ms": "60000"}


def calling(endpoint, **clock):
    note = {"id": "{{ id }}", "flow": "{{ flow }}", "at": "{{ timestamp }}"}
    return {"steps": [{"http": {"url": endpoint.url, "json": note}}], **clock}


def runs(endpoint, flow="tick"):
    return [run for run in map(json.loads, endpoint.values) if run["flow"] == flow]


def await_runs(endpoint, more):
    count = len(runs(endpoint)) + more
    eventually(lambda: len(runs(endpoint)) >= count)


def owner_first(endpoint, workers):
    def look():
        before = [worker.handled("tick") for worker in workers]
        await_runs(endpoint, 2)
        busy = [w for w, count in zip(workers, before, strict=True) if w.handled("tick") > count]
        return len(busy) == 1 and sorted(workers, key=lambda worker: worker not in busy)

    return eventually(look)


def assert_each_once(found, repeats):
    """A run that was cut off comes again, as the same message."""
    ids = defaultdict(set)
    for run in found:
        ids[run["at"]].add(run["id"])
    assert sorted(ids) == [*range(min(ids), max(ids) + 1, SECOND)] and min(ids) % SECOND == 0
    assert {len(its) for its in ids.values()} == {1} and len(found) - len(ids) <= repeats


def write_zone(file, change, offset, shift):
    """A time zone whose clocks change by `shift` at the second `change`."""
    counts = struct.pack(">6l", 0, 0, 0, 1, 2, 4)
    kinds = struct.pack(">lBBlBB", offset, 0, 0, offset + shift, 0, 0)
    file.write_bytes(
        b"TZif" + bytes(16) + counts + struct.pack(">lB", change, 1) + kinds + b"ZZZ\0"
    )


@pytest.mark.slow
@pytest.mark.installed  # The zones' folder is read when Python starts.
def test_two_workers_fire_each_time_once_through_a_kill_and_both_changes_of_the_clocks(
    kafka, endpoint, app, monkeypatch
):
    monkeypatch.setenv("PYTHONTZPATH", str(app.folder))
    began = int(time.time())
    two = began + 8  # When it would be 02:00.
    offset = (7200 - two + 43_200) % 86_400 - 43_200
    write_zone(app.folder / "Forward", two, offset, 3600)
    write_zone(app.folder / "Back", two + 1, offset, -3)
    schedules = {"tick": calling(endpoint, every="1s")}
    for zone, cron in (("Forward", "30 2 * * *"), ("Back", "0 2 * * *")):
        schedules[zone] = calling(endpoint, cron=cron) | {"time-zone": zone}
        # They have run before, so it does not matter how long the workers take to start.
        topic = kafka.topic(name=f"{app.id}-schedule-{zone}")
        kafka.send(topic, None, headers={"metroline_begun": f"{began}000 {cron} in {zone}"})
    app.with_tables().config["schedules"] = schedules
    workers = [app.start(ready=False), app.start(ready=False)]
    for worker in workers:
        worker.await_ready()
    eventually(lambda: runs(endpoint) and runs(endpoint)[-1]["at"] > (two + 3) * SECOND)
    owner, other = owner_first(endpoint, workers)
    owner.kill()
    before = other.handled("tick")
    eventually(lambda: other.handled("tick") > before + 5)
    assert_each_once(runs(endpoint), repeats=1)
    assert runs(endpoint)[0]["at"] > began * SECOND
    for zone in ("Forward", "Back"):
        assert [run["at"] for run in runs(endpoint, zone)] == [two * SECOND]


@pytest.mark.slow
def test_a_frozen_owner_doubles_nothing_and_after_no_worker_only_the_last_time_runs(
    kafka, endpoint, app
):
    app.with_tables().config["schedules"] = {"tick": calling(endpoint, every="1s")}
    topic, workers = f"{app.id}-schedule-tick", [app.start(), app.start()]
    owner, other = owner_first(endpoint, workers)
    owner.process.suspend()
    before = other.handled("tick")
    eventually(lambda: other.handled("tick") > before + 2)
    owner.process.resume()
    for late in kafka.read(topic)[-3:]:  # As if its producer had still held them.
        kafka.send(topic, late.value, key=late.key, headers=late.headers)
    await_runs(endpoint, 2)
    for worker in workers:
        worker.stop()
    stopped = time.time()
    eventually(lambda: time.time() > stopped + 3)
    worker, started = app.start(), stopped + 3
    eventually(lambda: runs(endpoint)[-1]["at"] > (started + 1) * SECOND)
    times = [run["at"] for run in runs(endpoint)]
    gaps = [index for index, (one, then) in enumerate(pairwise(times)) if then - one > SECOND]
    assert len(gaps) == 1 and times[gaps[0] + 1] > (started - 1) * SECOND
    assert_each_once(runs(endpoint)[: gaps[0] + 1], repeats=1)
    assert "tick has missed its times" in worker.log


@pytest.mark.core
def test_the_manuals_schedule_is_shown_makes_up_for_one_day_and_has_dead_letters(
    kafka, endpoint, app
):
    text = examples("yaml", pages=[ROOT / "docs/schedules.md"])[0].text
    report = YAML(typ="safe").load(text)["schedules"]["morning-report"]
    report["steps"][0]["publish"]["topic"] = requests = kafka.topic()
    app.config["schedules"] = {"morning-report": report}
    del app.config["bpms"]
    topic, inventory = f"{app.id}-schedule-morning-report", app.inventory()
    assert {"DescribeConfigs", "Read", "Write"} == set(
        next(acl["operations"] for acl in inventory["acls"] if acl["name"] == topic)
    )
    kafka.create_all(inventory["topics"])
    assert (kafka.partitions(topic), kafka.settings(topic)["retention.ms"]) == (1, "-1")
    checked = metroline("check", "-c", app.file())
    assert checked.returncode == 0 and "Europe/Warsaw) is next due at " in checked.stdout
    long_ago = f"{int(time.time()) - 30 * 86_400}000 0 6 * * 1-5 in Europe/Warsaw"
    kafka.send(topic, "{}", headers={"metroline_due": long_ago})
    worker = app.start()
    [request] = kafka.await_records(requests)
    assert 0 < time.time() - json.loads(request.value)["at"] / SECOND < 4 * 86_400
    assert request.headers == []
    shown = worker.flow("morning-report")
    assert shown["kind"] == "schedule" and shown["next-due"][11:19] in ("04:00:00", "05:00:00")
    assert "morning-report is next due at" in worker.cli("status").stdout
    assert 'next_due_timestamp_seconds{flow="morning-report"}' in worker.get("/metrics").text
    assert worker.post("/api/flows/morning-report/pause", {"note": "wait"}).ok
    kafka.send(topic, "not JSON")
    eventually(lambda: worker.flow("morning-report")["lag"] == 1)
    assert worker.flow("morning-report")["state"] == "paused"
    assert worker.post("/api/flows/morning-report/resume", {"note": "go"}).ok
    assert worker.await_letters(1)[0]["consumer"] == "morning-report"
    worker.stop()


@pytest.mark.slow
def test_reprocessing_counts_and_runs_each_due_time_once_and_a_letter_is_replayed(
    kafka, endpoint, app
):
    app.with_tables().config["schedules"] = {"tick": calling(endpoint, cron="0 0 29 2 *")}
    topic, hour = f"{app.id}-schedule-tick", int(time.time()) // 3600 * 3600 * SECOND
    kafka.create_all(app.inventory()["topics"])
    times = [hour - 2 * SECOND, hour - SECOND]
    for at in (*times, times[-1]):  # The last was written twice.
        kafka.send(topic, "{}", headers={"metroline_due": f"{at} every 1s"}, timestamp=at)
    worker = app.start()
    kafka.await_records(topic, 4)  # From when the new times hold.
    assert "tick had the times every 1s until" in worker.log
    order = {"since": "2020-01-01T00:00:00Z"}
    assert worker.post("/api/flows/tick/reprocess", order).json()["count"] == 2
    eventually(lambda: len(runs(endpoint)) == 2 and worker.items("/api/jobs") == [])
    assert sorted(run["at"] for run in runs(endpoint)) == times
    note = {"id": f"{topic}/0/4/{hour}", "flow": "tick", "at": hour}
    endpoint.fail(json.dumps(note, separators=(",", ":")), times=3)
    kafka.send(topic, "{}", timestamp=hour)
    worker.cli("dlt", "replay", worker.await_letters(1)[0]["id"], check=True)
    eventually(lambda: len(endpoint.done) == 3)
    assert runs(endpoint)[2:] == [note] * 4


@pytest.mark.slow
def test_a_schedule_goes_on_after_kafka_was_down_and_stops_while_it_is(tmp_path, spare, endpoint):
    with closing(Deployment(tmp_path, spare, endpoint)) as app:
        worker = app.with_tables().start(schedules={"tick": calling(endpoint, every="1s")})
        await_runs(endpoint, 2)
        spare.server.child.kill()
        spare.server.start()
        spare.server.wait()
        back = time.time()
        eventually(lambda: runs(endpoint)[-1]["at"] > (back + 2) * SECOND, 120)
        found = runs(endpoint)
        assert len({run["id"] for run in found}) == len({run["at"] for run in found})
        spare.server.child.kill()
        eventually(lambda: not worker.get("/readyz").ok)
        worker.stop()


def test_missed_times_run_or_are_reported_also_where_old_timestamps_are_refused(
    kafka, endpoint, app
):
    day = 86_400 * SECOND
    today = int(time.time()) * SECOND // day * day
    schedules = {one: calling(endpoint, cron="@daily", missed=one) for one in ("all", "last")}
    for name in schedules:
        topic = kafka.topic(name=f"{app.id}-schedule-{name}", settings=RECENT_ONLY)
        kafka.send(topic, "{}", headers={"metroline_due": f"{today - 3 * day} @daily in UTC"})
    worker = app.with_tables().start(schedules=schedules)
    eventually(lambda: len(runs(endpoint, "all")) >= 3 and runs(endpoint, "last"))
    assert [run["at"] for run in runs(endpoint, "all")][:3] == [today - n * day for n in (2, 1, 0)]
    [latest] = [run["at"] for run in runs(endpoint, "last")][:1]
    assert latest >= today and f"({(latest - today) // day + 2} in all)" in worker.log
    assert "all has missed" not in worker.log
    metrics = worker.get("/metrics").text
    skipped = re.findall(r'last_skipped_timestamp_seconds{flow="(\w+)"} (\S+)', metrics)
    assert [(name, float(at) * SECOND) for name, at in skipped] == [("last", latest - day)]
