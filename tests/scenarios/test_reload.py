"""SIGHUP takes up changed flows, and leaves the others alone."""

import itertools
import json
import signal
import threading
from collections import Counter

import pytest
from aiohttp import web

from harness.waiting import eventually


def calling(topic, path, **settings):
    steps = [{"name": "call", "http": {"service": "crm", "path": path}}]
    return {"topic": topic, "steps": steps, **settings}


def save(worker, config):
    file = worker.child.log.with_suffix(".yaml")
    file.write_text(config if isinstance(config, str) else json.dumps(config))


def reload(workers, config, said="Reloaded: "):
    for worker in workers:
        save(worker, config)
        count = worker.log.count(said)
        worker.process.send_signal(signal.SIGHUP)
        eventually(lambda: worker.log.count(said) > count)  # noqa: B023


@pytest.mark.slow
def test_flows_are_changed_added_and_removed_under_load_on_two_workers(kafka, endpoint, app):
    names = ("same", "strict", "changed", "durable", "added", "removed", "paused")
    topics = {name: kafka.family(2) for name in names}
    app.with_tables().config["services"] = {"crm": {"url": endpoint.url, "outage": False}}
    app.config["triggers"] = {
        "strict": calling(topics["strict"], "/1", **{"wait-for-transfer": True})
    }

    def flows(path, *others):
        retry = {"keep-order": True, "initial-interval": "1h", "max-interval": "1h"}
        return {
            "same": calling(topics["same"], "/1"),
            "changed": calling(topics["changed"], path, retry=retry),
            "durable": calling(topics["durable"], path, durable=True),
            "paused": calling(topics["paused"], path),
            **{name: calling(topics[name], "/1") for name in others},
        }

    app.broker["offset-reset"] = "earliest"
    first = app.config | {"consumers": flows("/1", "removed")}
    second = app.config | {"consumers": flows("/2", "added")}
    workers = [app.start(ready=False, consumers=first["consumers"]) for _ in range(2)]
    for worker in workers:
        worker.await_ready()
    version = workers[0].flow("changed")["version"]
    assert workers[0].post("/api/flows/paused/pause", {}).ok
    kafka.send(topics["paused"], "paused")
    endpoint.fail("held", times=1)
    kafka.send(topics["changed"], "held", "behind", key="stuck")
    eventually(lambda: endpoint.calls_of("held"))
    sent, stop, loaded = [], threading.Event(), list(names[:-1])

    def load():
        for number in itertools.count():
            for name in list(loaded):
                kafka.send(topics[name], value := f"{name} {number}", key=f"k{number % 7}")
                sent.append(value)
            if stop.wait(0.03):
                return

    def await_calls(name, path):
        """Of each key, and so on both workers."""
        start = len(endpoint.calls)

        def keys():
            calls = [one.value.split() for one in endpoint.calls[start:] if one.path == path]
            return {int(value[1]) % 7 for value in calls if value[0] == name}

        eventually(lambda: len(keys()) == 7)

    (sender := threading.Thread(target=load)).start()
    try:
        await_calls("durable", "/1")
        await_calls("strict", "/1")
        began = len(endpoint.calls)
        reload(workers, second)
        for name, path in (("changed", "/2"), ("durable", "/2"), ("added", "/1")):
            await_calls(name, path)
        assert workers[1].flow("changed")["version"] != version
        assert "removed" not in [one["name"] for one in workers[0].items("/api/flows")]

        reload(workers, json.dumps(first).replace('"steps"', '"stepz"', 1), "was refused")
        assert "stepz" in str(workers[0].get("/readyz").json()["warnings"])
        assert "stepz" in str(workers[0].get("/api/flows").json()["notices"])
        reload(workers[:1], first | {"id": "other"}, "Only a restart can change id.")
        await_calls("changed", "/2")
        eventually(lambda: not kafka.owners(app.id, topics["removed"]) and kafka.members(app.id))
        loaded.remove("added")
        app.drain(topics["added"])

        reload(workers, first)
        for name in ("changed", "durable", "removed"):
            await_calls(name, "/1")
        eventually(lambda: not kafka.owners(app.id, topics["added"]) and kafka.members(app.id))
        await_calls("strict", "/1")
    finally:
        stop.set()
        sender.join()
    for name in ("same", "strict"):
        times = [one.started for one in endpoint.calls[began:] if one.value.startswith(name)]
        print(name, "waited at most", max(b - a for a, b in itertools.pairwise(times)))

    assert workers[0].flow("changed")["version"] == version
    assert "refused" not in str(workers[0].get("/readyz").json()["warnings"])
    assert not {"paused", "held", "behind"} & set(endpoint.done)
    assert workers[0].post("/api/flows/paused/resume", {}).ok
    assert workers[0].post("/api/flows/changed/retry", {"all": True}).ok
    expected = Counter([*sent, "paused", "held", "behind"])
    eventually(lambda: not expected - Counter(endpoint.done))
    assert Counter(endpoint.done) == expected
    assert f"went from the version {version}" in str(workers[0].items("/api/audit"))
    for worker in workers:
        worker.process.send_signal(signal.SIGTERM)
        worker.process.send_signal(signal.SIGHUP)
    for worker in workers:
        worker.stop()


@pytest.mark.slow
def test_processes_reload_together_and_one_that_restarts_runs_what_the_others_do(
    kafka, endpoint, app
):
    topic = kafka.family(2)
    app.forks = False
    app.call_service(topic)
    worker = app.start(ready=False, options=["--processes", "2"])
    worker.process.send_signal(signal.SIGHUP)  # The processes are still starting.
    eventually(lambda: worker.log.count("Reloaded: no flow") == 2)
    save(worker, app.config | {"consumers": {"flow": calling(topic, "/2")}})
    worker.process.send_signal(signal.SIGHUP)
    eventually(lambda: worker.log.count("Reloaded: flow") == 2)
    save(worker, "consumers: [")
    children = worker.process.children()
    next(one for one in children if "metroline.processes.child" in one.cmdline()).kill()
    eventually(lambda: worker.log.count("The console is at") == 3)
    worker.await_ready()
    for partition in range(2):
        kafka.send(topic, "x", partition=partition)
    eventually(lambda: len(endpoint.done) == 2)
    assert {one.path for one in endpoint.calls} == {"/2"}
    assert "unlike the others" not in worker.log
    worker.stop()


@pytest.mark.slow
def test_what_waits_or_is_half_done_goes_on_in_the_next_version(kafka, endpoint, app):
    topics = {name: kafka.family(2) for name in ("down", "split", "held", "sleeps", "slow")}
    app.with_tables().config["services"] = {
        "crm": {"url": endpoint.url, "outage": False},
        "erp": {"url": endpoint.url, "outage": {"probe-every": "300ms"}},
    }
    app.broker["offset-reset"] = "earliest"
    is_up = threading.Event()

    async def erp(request, call):
        call.status = 204 if is_up.is_set() else 503
        return web.Response(status=call.status)

    endpoint.routes |= {"/erp/1": erp, "/erp/2": erp}

    def flows(number):
        call = calling("", f"/{number}")["steps"][0]
        late = {"keep-order": True, "initial-interval": "1h", "max-interval": "1h"}
        steps = {
            "down": [{"name": "call", "http": {"service": "erp", "path": f"/erp/{number}"}}],
            "split": [{"split": {"lines": True, "steps": [call]}}],
            "sleeps": [call | {"name": "first"}, {"name": "nap", "sleep": "1h"}, call],
            "held": [call],
            "slow": [call],
        }
        made = {name: {"topic": topics[name], "steps": its} for name, its in steps.items()}
        made["held"]["retry"] = late
        made["sleeps"]["durable"] = made["slow"]["durable"] = True
        return made

    def config(number, *without):
        kept = {name: one for name, one in flows(number).items() if name not in without}
        return app.config | {"consumers": kept}

    worker = app.start(consumers=flows(1))
    endpoint.held |= {"part 2", "slow"}
    endpoint.fail("held", times=1)
    outage = [f"down {number}" for number in range(12)]
    kafka.send(topics["down"], *outage, keys=12)
    kafka.send(topics["split"], "part 1\npart 2\npart 3")
    kafka.send(topics["held"], "held", "behind", key="stuck")
    kafka.send(topics["sleeps"], "run", key="run")
    kafka.send(topics["slow"], "slow", key="slow")
    eventually(lambda: {"part 2", "held", "run", "slow"} <= set(endpoint.values))
    eventually(lambda: worker.service("erp")["state"] == "down")

    # The second signal and another worker come while the first reload waits for a split and a run.
    version = worker.flow("down")["version"]
    save(worker, config(3, "held", "sleeps"))
    worker.process.send_signal(signal.SIGHUP)
    other = app.start(ready=False, consumers=flows(2))
    save(worker, config(2, "held", "sleeps"))
    for _ in range(2):
        worker.process.send_signal(signal.SIGHUP)
    eventually(lambda: len(kafka.members(app.id)) == 2)
    assert worker.flow("down")["version"] == version
    endpoint.held.clear()
    eventually(lambda: worker.flow("down")["version"] == other.flow("down")["version"])
    reload([other], config(2, "held", "sleeps"))
    eventually(lambda: not kafka.owners(app.id, topics["held"]) and kafka.members(app.id))
    for path in ("/api/flows", "/api/runs", "/api/services", "/metrics", "/readyz"):
        assert worker.get(path).ok
    kafka.send(topics["held"], "last", key="stuck")

    reload([worker, other], config(2))
    is_up.set()
    eventually(lambda: set(outage) <= set(endpoint.done))
    assert not {"held", "behind", "last"} & set(endpoint.done)
    assert worker.post("/api/flows/held/retry", {"all": True}).ok
    (run,) = eventually(lambda: worker.items("/api/runs", flow="sleeps"))
    eventually(lambda: worker.post(f"/api/runs/{run['id']}/resume", {}).ok)
    parts = ["part 1", "part 2", "part 3"]
    expected = Counter([*outage, *parts, "held", "behind", "last", "run", "run", "slow"])
    eventually(lambda: not expected - Counter(endpoint.done), 25)
    app.drain(*topics.values())
    assert Counter(endpoint.done) == expected
    in_order = ["held", "behind", "last"]
    assert [one for one in endpoint.done if one in in_order] == in_order
    assert [one.path for one in endpoint.calls_of("run")] == ["/1", "/2"]
    worker.await_letters(0)
    for one in (worker, other):
        one.await_ready()
    for one in (worker, other):
        one.stop()
