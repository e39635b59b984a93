"""Where a key's messages are."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually

LATER = {"initial-interval": "1h", "max-interval": "1h"}


def find(worker, key, **query):
    reply = worker.get("/api/find", params={"key": key, **query})
    assert reply.ok, reply.text
    return reply.json()


def states(found):
    return Counter((one["flow"] or one["line"], one["state"]) for one in found["items"])


def await_states(worker, key, wanted):
    def look():
        found = find(worker, key)
        print(states(found), found["problems"])
        return states(found) == wanted and found["complete"] and found

    return eventually(look)


def calling(app, topic, **settings):
    return {"topic": topic, "steps": [{"http": {"url": app.endpoint.url}}], **settings}


def test_a_key_is_found_wherever_its_messages_are_from_either_worker(kafka, endpoint, app):
    names = ("retries", "dies", "holds", "blocks", "parks")
    topics = {name: kafka.topic(2) for name in names}
    park = {"put-metro": {"line": "waits", "correlation": "{{ value }}"}}
    app.with_tables().config |= {
        "metro": {"lines": {"waits": {}}},
        "consumers": {
            "retries": calling(app, topics["retries"], retry=LATER),
            "dies": calling(app, topics["dies"], retry={"max-attempts": 2}),
            "holds": calling(app, topics["holds"], retry=LATER | {"keep-order": True}),
            "parks": {"topic": topics["parks"], "steps": [park]},
        },
        "triggers": {"blocks": calling(app, topics["blocks"], ordering="partition")},
    }
    first, second = app.start(ready=False), app.start()
    endpoint.fail("bad")
    endpoint.fail("once", times=1)
    for name in names[:4]:
        kafka.send(topics[name], "good", "bad", "behind", key="order-7", partition=1)
        kafka.send(topics[name], "good", key="order-77", partition=0)
    kafka.send(topics["dies"], "once", key="order-7", partition=0)  # Whatever the partitioner.
    kafka.send(topics["parks"], "case-1", key="order-7")
    kafka.send(topics["parks"], "order-7", key="other")
    wanted = {
        ("retries", "handled"): 2,
        ("retries", "waiting"): 1,
        ("dies", "handled"): 3,
        ("dies", "dead-letter"): 1,
        ("holds", "handled"): 1,
        ("holds", "held"): 2,
        ("blocks", "handled"): 1,
        ("blocks", "waiting"): 1,
        ("blocks", "not-read-yet"): 1,
        ("parks", "handled"): 1,
        ("waits", "parked"): 2,
    }
    [letter] = first.await_letters(1)
    found = await_states(first, " order-7\n", wanted)
    assert (found["key"], found["problems"], found["truncated"]) == ("order-7", [], False)
    items = {(one["flow"], one["state"]): one for one in reversed(found["items"])}
    dead, retry = items["dies", "dead-letter"], items["retries", "waiting"]
    assert (dead["letter"], dead["letter-state"]) == (letter["id"], "open")
    assert dead["message-id"] == letter["message-id"]
    assert (retry["topic"], retry["offset"], retry["attempt"]) == (topics["retries"], 1, 2)
    assert all("503" in one["error"] for one in (dead, retry, items["blocks", "waiting"]))
    assert retry["due"] > retry["time"]
    printed = second.cli("find", "order-7")
    assert printed.returncode == 0 and len(printed.stdout.splitlines()) == 1 + sum(wanted.values())
    assert f"letter {letter['id']} (open)" in printed.stdout
    for query in ({"key": " "}, {"key": "k", "since": "soon"}, {"key": "k", "since": "2999-01-01"}):
        assert first.get("/api/find", params=query).status_code == 400


@pytest.mark.slow
def test_what_has_finished_beyond_a_slow_record_is_handled(kafka, endpoint, app):
    topic = kafka.topic()
    worker = app.with_tables().start(consumers={"flow": calling(app, topic)})
    endpoint.held.add("slow")
    kafka.send(topic, "old", key="b", timestamp=int(time.time() - 2 * 86_400) * 1000)
    kafka.send(topic, "slow", "behind", key="a")
    kafka.send(topic, "quick", key="b")
    await_states(worker, "b", {("flow", "handled"): 1})
    assert kafka.committed(app.id, topic) == 1
    assert states(find(worker, "b", since="3d")) == {("flow", "handled"): 2}
    assert states(find(worker, "a")) == {("flow", "not-read-yet"): 2}
    narrow = find(worker, "a", since="1ms")
    assert not narrow["items"] and "older than `since`" in narrow["problems"][0]


@pytest.mark.slow
def test_searches_are_bounded_in_items_and_in_number(kafka, endpoint, app):
    topic = kafka.topic()
    steps = [{"reject": "no", "when": "value == 'bad'"}]
    worker = app.with_tables().start(consumers={"flow": {"topic": topic, "steps": steps}})
    kafka.send(topic, "bad", *["good"] * 12_000, key="k")
    app.drain(topic)
    worker.await_letters(1)
    found = find(worker, "k")
    assert found["truncated"] and max(one["offset"] for one in found["items"]) == 12_000
    assert states(found) == {("flow", "dead-letter"): 1, ("flow", "handled"): 999}
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda _: worker.get("/api/find?key=k"), range(6))
    assert {reply.status_code for reply in replies} == {200, 429}


@pytest.mark.slow
def test_a_held_message_is_not_called_handled_while_its_worker_is_frozen(kafka, endpoint, app):
    topic = kafka.topic(2)
    app.broker["session-timeout"] = "2m"
    flow = calling(app, topic, retry=LATER | {"keep-order": True})
    app.with_tables().config["consumers"] = {"flow": flow}
    first, second = app.start(), app.start()
    endpoint.fail("bad")
    for partition in (0, 1):
        kafka.send(topic, "bad", key="k", partition=partition)
    app.drain(topic)
    eventually(lambda: 'metroline_held_messages{flow="flow"} 1.0' in second.get("/metrics").text)
    await_states(first, "k", {("flow", "held"): 2})
    second.process.suspend()
    found = find(first, "k")
    assert states(found) == {("flow", "held"): 1} and not found["complete"]
    assert f"The worker at {second.url} does not answer." in found["problems"]
    assert "flow has 1 more of this key's messages" in " ".join(found["problems"])


@pytest.mark.slow
def test_a_broker_that_is_gone_is_named(kafka, kafka_proxy, app):
    topic = kafka.topic()
    steps = [{"reject": "no"}]
    worker = app.with_tables().start(consumers={"flow": {"topic": topic, "steps": steps}})
    kafka.send(topic, "bad", key="k")
    worker.await_letters(1)
    with kafka_proxy.cut_off(silently=True):
        printed = worker.cli("find", "k")
    assert printed.returncode == 1 and "The topics on main were not searched" in printed.stderr
