"""A request that is not answered may have had its effect, or may have it much later."""

import random

import pytest

from harness import eventually
from harness.kafka_proxy import Api
from harness.metro import Metro

#: Makes an exit of several transactions, each of several batches.
PARCELS = [random.Random(n).randbytes(20_000) for n in range(300)]


@pytest.fixture
def metro(app, kafka_proxy):
    metro = Metro(app, partitions=(1, 1))
    app.config["tables"]["partitions"] = 1
    app.kafka.topic(2, metro.taken)
    app.start()
    metro.put(*PARCELS, keys=50)
    metro.settle()
    return metro


def exit_through(metro, *rules):
    metro.kafka.send(metro.exits, "")
    eventually(lambda: not metro.parked())
    metro.check()
    assert all(rule.answered for rule in rules)


@pytest.mark.slow
def test_an_end_that_arrives_in_the_middle_of_a_later_transaction_loses_nothing(metro, kafka_proxy):
    late = kafka_proxy.deliver_late(Api.END_TXN, metro.changelog, after=(Api.PRODUCE, metro.taken))
    exit_through(metro, late)


@pytest.mark.slow
def test_an_exit_whose_replies_are_dropped_or_late_lets_every_message_out_once(metro, kafka_proxy):
    exit_through(
        metro,
        kafka_proxy.drop_reply(Api.PRODUCE, metro.commands),
        kafka_proxy.drop_reply(Api.PRODUCE, metro.taken),
        kafka_proxy.deliver_late(Api.PRODUCE, metro.taken, after=(Api.END_TXN, metro.changelog)),
        kafka_proxy.delay_reply(Api.END_TXN, 0.5, metro.changelog),
        kafka_proxy.drop_reply(Api.END_TXN, metro.changelog),
    )


def test_a_trigger_keeps_its_order_and_repeats_nothing_when_replies_are_dropped(
    kafka, app, kafka_proxy
):
    source, copies, values = kafka.topic(), kafka.topic(), [b"%d" % n for n in range(6)]
    app.start(triggers={"flow": {"topic": source, "steps": [{"publish": {"topic": copies}}]}})
    kafka.send(source, values[0])
    app.drain(source)
    rules = [
        kafka_proxy.drop_reply(Api.PRODUCE, copies),
        kafka_proxy.deliver_late(Api.PRODUCE, copies, after=(Api.OFFSET_COMMIT, app.id)),
        kafka_proxy.drop_reply(Api.OFFSET_COMMIT, app.id),
    ]
    kafka.send(source, *values[1:])
    app.drain(source)
    assert [record.value for record in kafka.read(copies)] == values
    assert all(rule.answered for rule in rules)


@pytest.mark.slow
def test_a_worker_that_was_cut_off_goes_on(kafka, endpoint, app, kafka_proxy):
    source = kafka.family()
    app.consume(source)
    kafka.send(source, "before")
    app.drain(source)
    with kafka_proxy.cut_off():
        kafka.send(source, "meanwhile")
        eventually(lambda: not kafka.members(app.id))
        assert endpoint.values == ["before"]
    app.drain(source)
    assert endpoint.values == ["before", "meanwhile"]
    assert kafka_proxy.requests[Api.OFFSET_COMMIT] >= 2


@pytest.mark.slow
def test_tables_and_held_keys_go_on_where_every_end_is_slow(kafka, endpoint, app, kafka_proxy):
    kafka_proxy.slow[Api.END_TXN] = 0.8
    topic, retry = kafka.topic(), {"keep-order": True, "max-attempts": 2}
    endpoint.fail("bad")
    kafka.send(topic, "bad", "behind", key="a")
    worker = app.with_tables().consume(topic, retry=retry)
    worker.await_letters(1)
    eventually(lambda: endpoint.done == ["behind"])
