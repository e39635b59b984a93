"""What Metro's steps do, on a real broker."""

import random
import time

import pytest

from harness import eventually, never
from harness.metro import Metro


def reasons(records):
    return [(record.value, record.header("metro.reason")) for record in records]


@pytest.mark.core
def test_topics_with_different_partitions_and_producers_meet(kafka, app):
    metro = Metro(app, ask={"wait": "5m"}, partitions=(5, 2))
    app.start()
    other = kafka.new_producer(partitioner="fnv1a")
    metro.get(*["?"] * 50, keys=50, producer=other, headers=[("asker", b"1")])
    metro.settle()
    metro.put(*[None, b"\xff"] * 25, keys=50, headers=[("null", None)])
    results = kafka.await_records(metro.taken, 50)
    assert {r.key: r.value for r in results} == {
        b"key%d" % n: b"\xff" if n % 2 else None for n in range(50)
    }
    for r in results:
        ours = [("metro.line", b"a"), ("metro.correlation", r.key)]
        assert r.headers == [("null", None), ("asker", b"1"), *ours]
    assert kafka.settings(metro.changelog)["cleanup.policy"] == "compact"


@pytest.mark.slow
def test_a_repeated_step_has_no_second_effect(kafka, endpoint, app):
    metro = Metro(app, partitions=(1, 1))
    metro.flows[metro.puts]["steps"].append({"http": {"url": endpoint.url}})
    endpoint.fail("first", times=2)
    worker = app.start()
    metro.put("first", "second")
    eventually(lambda: len(endpoint.done) == 2)
    metro.get()
    metro.settle()
    worker.stop()
    kafka.set_committed(app.id, metro.gets, 0)
    app.start()
    metro.settle()
    assert (metro.values(metro.taken), metro.parked()) == ([b"first"], [b"second"])
    assert metro.values(metro.failure) == []


def test_nothing_ends_early_and_nothing_needs_a_command_to_end(kafka, app):
    metro = Metro(app, line={"ttl": "2s"}, ask={"wait": "1s", "expect": 2})
    app.start()
    began = time.time() * 1000
    metro.put("part")
    metro.get("asker")
    [expired], [asker] = kafka.await_records(metro.expired), kafka.await_records(metro.failure)
    assert reasons([expired, asker]) == [(b"part", b"expired"), (b"asker", b"not-found")]
    assert expired.timestamp >= began + 1999 and asker.timestamp >= began + 999


@pytest.mark.slow
def test_a_get_sent_in_time_finds_its_message_after_a_long_outage(kafka, app):
    metro = Metro(app, line={"ttl": "8s"})
    metro.flows[metro.gets]["steps"].insert(0, {"python": "slow:f"})
    app.write("slow.py", "import time\ndef f(message): time.sleep(1)")
    worker = app.start()
    began = time.time()
    metro.put("wanted", "unwanted")
    app.drain(metro.puts)
    parked = time.time()
    worker.stop()
    metro.get("in time", timestamp=int(began * 1000) + 4000)
    eventually(lambda: time.time() > parked + 8.5)
    metro.get("too late")
    app.start()
    assert kafka.await_records(metro.expired)[0].value == b"unwanted"
    metro.settle()
    assert (metro.values(metro.taken), metro.values(metro.failure)) == ([b"wanted"], [b"too late"])


def test_a_missing_correlation_fails_the_step_and_is_named(kafka, app):
    metro = Metro(app)
    metro.flows[metro.puts]["steps"] = [{"put-metro": {"line": "a", "correlation-attribute": "no"}}]
    app.start()
    metro.put("x")
    metro.get(key=None)
    [put], [get] = (kafka.await_records(f"{topic}-dlt") for topic in (metro.puts, metro.gets))
    assert 'step put-metro: the correlation is missing: the attribute "no"' in put.error
    assert "step get-metro: the correlation is missing: key is null" in get.error


@pytest.mark.slow
def test_a_merge_that_is_too_large_takes_nothing_and_stalls_nothing(kafka, app):
    metro, large = Metro(app, ask={"expect": 1}), [random.randbytes(1500) for _ in range(2)]
    kafka.topic(1, metro.taken, {"max.message.bytes": 2500})
    worker = app.start()
    metro.put(*large, key="large")
    metro.put(*(random.randbytes(1000) for _ in range(20)), keys=20)
    metro.settle()
    metro.get("asker", key="large")
    metro.get(*["?"] * 20, keys=20)
    kafka.await_records(metro.taken, 20)
    assert reasons(kafka.await_records(metro.failure)) == [(b"asker", b"too-large")]
    assert metro.parked() == large and "larger than the topic's max.message.bytes" in worker.log


@pytest.mark.slow
def test_missing_topics_and_nonsense_lose_nothing_and_stall_nothing(kafka, app):
    metro = Metro(app, ask={"to": "{{ topic }}-{{ value }}", "failure": "{{ topic }}-failure"})
    good = kafka.topic(1, f"{metro.gets}-good")
    worker = app.start()
    metro.put("x", "y")
    metro.settle()
    kafka.send(metro.commands, None, "nonsense", "{}", partition=0)
    metro.get("missing", "good")
    assert kafka.await_records(good)[0].value == b"x" and metro.parked() == [b"y"]
    eventually(lambda: "A command of Metro cannot be read" in worker.log)
    assert f"to {metro.gets}-missing: the topic does not exist" in worker.log
    failure = kafka.topic(1, f"{metro.gets}-failure")
    assert reasons(kafka.await_records(failure)) == [(b"missing", b"undeliverable")]


@pytest.mark.slow
def test_an_exit_takes_everything_in_chunks(kafka, app):
    metro = Metro(app)
    app.start()
    metro.put(*map(str, range(5000)), keys=7)
    metro.settle()
    kafka.send(metro.exits, "")
    kafka.await_records(metro.taken, 5000)
    metro.check()


@pytest.mark.slow
@pytest.mark.core
def test_an_exit_that_its_topic_refuses_holds_up_nothing_and_goes_on_later(kafka, app):
    metro = Metro(app, ask={"to": f"{app.id}-other"})
    kafka.topic(1, metro.taken)
    worker = app.start()
    metro.put(*map(str, range(1000)), keys=7)
    metro.settle()
    with kafka.denied("write", metro.taken):
        kafka.send(metro.exits, "")
        eventually(lambda: f"An exit from the line a to {metro.taken} has stopped" in worker.log)
        metro.settle()
        metro.put("later")
        metro.settle()
        metro.get()
        assert kafka.await_records(f"{app.id}-other")[0].value == b"later"
        metro.settle()

        def rests_for_a_second():  # Between two tries of the topic, which are 3 s apart.
            written = kafka.ends(metro.changelog)
            time.sleep(1)
            return kafka.ends(metro.changelog) == written

        eventually(rests_for_a_second)
    assert len({record.value for record in kafka.await_records(metro.taken, 1000)}) == 1000


@pytest.mark.slow
def test_internal_topics_that_do_not_fit_are_refused(kafka, app):
    metro = Metro(app)
    kafka.topic(3, metro.commands)
    kafka.topic(2, metro.changelog)
    worker = app.start(ready=False)
    eventually(lambda: "it has 3 partitions, and tables.partitions is 2" in worker.reasons)
    metro.put("x")
    never(lambda: sum(kafka.ends(metro.commands)), seconds=1)
    kafka.delete(metro.commands)
    eventually(lambda: "cleanup.policy=delete, Kafka would delete" in worker.reasons)
    kafka.alter(metro.changelog, "cleanup.policy", "compact")
    metro.check()
