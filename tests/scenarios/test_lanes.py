"""Offsets and rebalances."""

from collections import defaultdict
from itertools import pairwise

import pytest
from confluent_kafka import TopicPartition

from harness import eventually, never


@pytest.mark.slow
@pytest.mark.parametrize("group", ["new", "new at the latest", "has committed"])
def test_a_slow_first_record_survives_a_kill(kafka, endpoint, app, group):
    topic, first = kafka.family(), 0 if group == "new" else 5
    kafka.send(topic, *["before"] * first)
    settings = {"offset-reset": "latest" if group == "new at the latest" else "earliest"}
    worker = app.consume(topic, **settings)
    eventually(lambda: kafka.offsets(app.id, topic) == [first])
    endpoint.held.add("slow")
    kafka.send(topic, "slow", *["quick"] * 9)
    eventually(lambda: endpoint.done.count("quick") == 9)
    never(lambda: app.committed(topic) > first)
    worker.kill()
    endpoint.held.clear()
    app.consume(topic, **settings)
    app.drain(topic)
    assert (endpoint.values.count("slow"), endpoint.values.count("quick")) == (2, 9)


@pytest.mark.parametrize("ordering", ["key", pytest.param("partition", marks=pytest.mark.slow)])
@pytest.mark.core
def test_going_from_one_worker_to_two_and_back_repeats_nothing(kafka, endpoint, app, ordering):
    topic, sent = kafka.family(4), []
    endpoint.delay = 0.02

    def under_load(look):
        def keep_loading():
            if len(sent) - len(endpoint.calls) < 300:
                values = [str(len(sent) + n) for n in range(200)]
                kafka.send(topic, *values, keys=37)
                sent.extend(values)
            return look()

        eventually(keep_loading)
        before = len(endpoint.calls)
        look = lambda: len(endpoint.calls) > before + 100  # noqa: E731
        eventually(keep_loading)

    app.consume(topic, ordering=ordering, concurrency=8)
    under_load(lambda: endpoint.calls)
    second = app.consume(topic, ordering=ordering, concurrency=8, ready=False)
    under_load(lambda: kafka.members(app.id) == [6, 6])
    second.stop()
    under_load(lambda: kafka.members(app.id) == [12])
    app.drain(topic)

    assert sorted(endpoint.values) == sorted(sent)
    lines = defaultdict(list)
    for call in endpoint.calls:
        lines[call.message[ordering]].append(call)
    for calls in lines.values():
        for earlier, later in pairwise(calls):
            assert earlier.message["offset"] < later.message["offset"]
            assert earlier.ended <= later.started


def test_a_blocked_partition_starves_nothing_and_its_backlog_costs_no_memory(kafka, endpoint, app):
    topic = kafka.family(2)
    endpoint.held.add("blocker")
    script = """function callService(context) {
        api.process.v1.byInstanceId('p').correlateMessage(context.getMessage().key);
    }"""
    worker = app.consume(
        topic, ordering="partition", concurrency=4, script=app.write("key.js", script)
    )
    kafka.send(topic, "", key="blocker", partition=0)
    eventually(lambda: endpoint.calls)
    before = worker.megabytes
    kafka.send(topic, *["x" * 50_000] * 2000, key="behind", partition=0)
    kafka.send(topic, *[""] * 300, key="beside", partition=1)
    eventually(lambda: kafka.offsets(app.id, topic) == [0, 300])
    assert "behind" not in endpoint.values
    assert worker.megabytes - before < 30


@pytest.mark.core
def test_aborted_records_are_never_handled_and_a_restart_repeats_none(kafka, endpoint, app):
    topic = kafka.family()
    producer = kafka.new_producer(**{"transactional.id": topic})
    producer.init_transactions()
    for value in ["aborted", "first", "aborted", "second", "aborted"]:
        producer.begin_transaction()
        kafka.send(topic, *[value] * 3, producer=producer)
        (producer.abort_transaction if value == "aborted" else producer.commit_transaction)()
    worker = app.consume(topic)
    eventually(lambda: app.committed(topic) == 20)
    worker.stop()
    kafka.send(topic, "last")
    app.consume(topic)
    app.drain(topic)
    assert sorted(endpoint.values) == ["first"] * 3 + ["last"] + ["second"] * 3


@pytest.mark.slow
def test_a_waiting_retry_holds_up_no_rebalance_and_no_stop(kafka, endpoint, app):
    topic = kafka.family(2)
    endpoint.fail("bad")
    kafka.send(topic, *["bad"] * 10, keys=10)
    retry = {"initial-interval": "1h", "max-interval": "2h"}
    first = app.consume(topic, retry=retry)
    app.drain(topic)
    never(lambda: first.log.count("Reading 6 partitions") > 1, seconds=5)  # Outlasts the session.
    second = app.consume(topic, retry=retry)
    first.stop()
    eventually(lambda: kafka.members(app.id) == [6])
    second.stop()
    assert "cut off" not in first.log + second.log
    assert len(endpoint.calls) == 10 and app.committed(f"{topic}-retry-0") == 0


@pytest.mark.slow
def test_a_stop_lets_running_work_finish_and_cuts_off_what_hangs(kafka, endpoint, app):
    topic = kafka.family()
    endpoint.held |= {"slow", "hung"}
    kafka.send(topic, "slow", "hung")
    worker = app.consume(topic)
    eventually(lambda: len(endpoint.calls) == 2)
    worker.process.terminate()
    eventually(lambda: "Stopping" in worker.log)
    endpoint.held.remove("slow")
    worker.stop()
    assert app.committed(topic) == 1
    assert "unfinished work was cut off" in worker.log
    assert kafka.read(f"{topic}-retry-0") == []


@pytest.mark.slow
def test_workers_with_different_flows_share_a_group(kafka, endpoint, app):
    kept, added = kafka.family(2), kafka.family(2)
    flows = {topic: {"topic": topic, "script": "call.js"} for topic in (kept, added)}
    app.start(consumers={kept: flows[kept]})  # So that the leader is the one that knows less.
    app.start(consumers=flows)
    for topic in flows:
        kafka.send(topic, *["x"] * 10, keys=10)
    app.drain(kept, added)
    assert len(endpoint.calls) == 20


@pytest.mark.slow
def test_a_second_worker_costs_one_rebalance(kafka, app):
    topic = kafka.family(2)
    first = app.consume(topic)
    app.consume(topic)
    never(lambda: first.log.count("Reading") > 2)
    assert kafka.members(app.id) == [3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("successor", ["stays", "has left"])
def test_an_evicted_worker_cannot_move_the_offset_back(kafka, endpoint, app, successor):
    topic = kafka.family()
    endpoint.held.add("first")
    kafka.send(topic, "first")
    frozen = app.consume(topic)
    eventually(lambda: endpoint.calls)
    frozen.process.suspend()
    endpoint.held.clear()
    kafka.send(topic, *["later"] * 10)
    other = app.consume(topic)
    app.drain(topic)
    if successor == "has left":
        other.stop()
    kafka.send(topic, "last")
    frozen.process.resume()
    eventually(lambda: app.committed(topic) < 11 or frozen.log.count("Reading") > 1)
    never(lambda: app.committed(topic) < 11)
    app.drain(topic)


@pytest.mark.core
def test_latest_skips_what_was_there_but_nothing_of_a_partition_added_later(kafka, endpoint, app):
    topic = kafka.family(2)
    kafka.send(topic, *["old"] * 10, keys=10)
    worker = app.consume(topic, **{"offset-reset": "latest"})
    app.drain(topic)
    worker.stop()
    kafka.grow(topic, 3)
    kafka.send(topic, "new", partition=2)
    app.consume(topic, **{"offset-reset": "latest"})
    app.drain(topic)
    assert endpoint.values == ["new"]


@pytest.mark.slow
@pytest.mark.parametrize("reset", ["earliest", "latest"])
def test_records_that_were_deleted_unread_are_reported(kafka, endpoint, app, reset):
    topic = kafka.family()
    kafka.send(topic, *map(str, range(10)))
    kafka.set_committed(app.id, topic, 2)
    for deletion in kafka.admin.delete_records([TopicPartition(topic, 0, 6)]).values():
        deletion.result()
    worker = app.consume(topic, **{"offset-reset": reset})
    app.drain(topic)
    assert sorted(endpoint.values) == ["6", "7", "8", "9"]
    assert "offset 2 is out of range, because records were deleted" in worker.log


@pytest.mark.core
def test_a_topic_that_is_created_anew_is_read_from_its_start(kafka, endpoint, app):
    topic = kafka.family()
    kafka.send(topic, *["old"] * 50)
    app.consume(topic)
    app.drain(topic)
    kafka.delete(topic)
    kafka.topic(name=topic)
    kafka.send(topic, *["new"] * 5)
    eventually(lambda: endpoint.done.count("new") == 5)
    app.drain(topic)
