"""What waits behind slow work, and what repeats when that moves."""

import pytest

from harness import eventually


def leave(worker, endpoint, *held):
    """A graceful stop that finds these running."""
    worker.process.terminate()
    eventually(lambda: "Stopping" in worker.log)
    endpoint.held -= set(held)
    worker.stop()


@pytest.mark.parametrize("successor", ["starts later", "is there"])
def test_a_slow_key_holds_up_no_other_and_a_stop_repeats_none(kafka, endpoint, app, successor):
    topic, quick = kafka.family(), [f"quick {n}" for n in range(2000)]
    slow = [f"slow {n}" for n in range(300)]
    endpoint.held.add(slow[0])
    flow = {"topic": topic, "steps": [{"http": {"url": endpoint.url, "timeout": "5m"}}]}
    app.config["consumers"] = {"flow": flow | {"limits": {"timeout": "5m"}}}
    workers = [app.start() for _ in range(1 + (successor == "is there"))]
    for start in range(0, 300, 100):
        kafka.send(topic, *slow[start : start + 100], key="slow")
        kafka.send(topic, *quick[start * 7 : start * 7 + 700], keys=50)
    eventually(lambda: len(endpoint.done) == len(quick))
    assert app.committed(topic) == 0
    owner = max(workers, key=lambda w: w.handled("flow"))
    leave(owner, endpoint, slow[0])
    if successor == "starts later":
        app.start()
    app.drain(topic)
    assert sorted(endpoint.values) == sorted(quick + slow)
    assert [value for value in endpoint.values if value in slow] == slow


@pytest.mark.slow
def test_the_time_to_drain_is_a_setting(kafka, endpoint, app):
    topic = kafka.family()
    app.config["drain-timeout"] = "2m"
    endpoint.held.add("slow")
    kafka.send(topic, "slow")
    first = app.consume(topic)
    eventually(lambda: endpoint.calls)
    app.config["drain-timeout"] = "100ms"
    first.process.terminate()
    second = app.consume(topic, ready=False)  # It waits for the first, by the first's setting.
    eventually(lambda: "Stopping" in first.log)
    endpoint.held.clear()
    first.stop()
    app.drain(topic)
    assert endpoint.values == ["slow"] and "cut off" not in first.log
    endpoint.held.add("hung")
    kafka.send(topic, "hung")
    eventually(lambda: endpoint.calls_of("hung"))
    second.stop()
    assert "unfinished work was cut off" in second.log and app.committed(topic) == 1


@pytest.mark.slow
def test_a_slow_replay_starves_no_other_and_a_rebalance_repeats_none(kafka, endpoint, app):
    topics = {name: kafka.family(retries=0) for name in ("slow", "quick")}
    values = {name: [f"{name} {n}" for n in range(300)] for name in topics}
    step = {"http": {"url": endpoint.url, "timeout": "5m"}}
    flow = {"steps": [step], "retry": {"max-attempts": 1}, "limits": {"timeout": "5m"}}
    app.with_tables().config["consumers"] = {
        name: flow | {"topic": topic, "concurrency": 8} for name, topic in topics.items()
    }
    for name, topic in topics.items():
        for value in values[name]:
            endpoint.fail(value, times=1)
        kafka.send(topic, *values[name])
    first = app.start()
    first.await_letters(600)
    endpoint.held |= set(values["slow"])
    for name in topics:
        order = {"filter": {"consumer": name}}
        assert first.post("/api/dead-letters/replay", order).json()["count"] == 300
    eventually(lambda: sorted(endpoint.done) == sorted(values["quick"]))
    app.start(ready=False)
    eventually(lambda: len(kafka.members(f"{app.id}-replays")) == 2)
    endpoint.held.clear()
    eventually(lambda: kafka.is_drained(f"{app.id}-replays", f"{app.id}-replays"))
    assert sorted(endpoint.done) == sorted(values["slow"] + values["quick"])
