"""What Metroline writes it can read, and whatever it cannot read is named."""

import asyncio
import random
import time
from contextlib import closing, suppress

import confluent_kafka
import pytest
from confluent_kafka import TopicPartition

from metroline.config.brokers import Broker
from metroline.core.health import Health
from metroline.kafka import records
from metroline.kafka.admin.admin import reach
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.group.fetcher import Fetcher
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten, Producer
from metroline.kafka.reader import read_topic
from metroline.kafka.records import Outgoing
from metroline.operations.flows import lags
from metroline.tables.storage.refusals import RefusalCache
from metroline.tables.storage.writer import ChangelogPartition, Refused, Writer

from harness import eventually
from harness.metro import Metro
from harness.worker import metroline

#: The broker repacks what comes in another codec, and its zstd frames do not state their size.
REPACKING = {"compression.type": "zstd"}


def broker_of(kafka, **settings):
    return Broker.model_validate({"servers": [kafka.address], **settings})


class Fetching:
    """A fetcher, and what it has given to its lanes."""

    def __init__(self, broker):
        self.errors = {}
        self.fetcher = Fetcher(broker, "group", self.on_error)
        self.task = asyncio.create_task(self.fetcher.run())

    def on_error(self, lane, error):
        self.errors[lane.topic_partition] = error.name()

    def add(self, topic, partition=0, offset=0, epoch=None):
        place, start = records.TopicPartition(topic, partition), Position(offset, epoch)
        lane, values = (
            Lane(None, place, start, Health().condition()),
            [],
        )

        def accept(fetched):
            lane.taken += fetched.size
            values.extend(record.value for record in fetched.records)

        lane.accept = accept
        self.fetcher.add(lane, start)
        return values

    async def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert not self.task.done() and time.monotonic() < deadline, self.task
            await asyncio.sleep(0.02)


@pytest.mark.slow
def test_a_put_that_the_broker_packs_is_parked_and_rebuilt_whatever_the_limits_become(app):
    metro, value = Metro(app), bytes(28 << 20)
    app.broker |= {"compression": "lz4", "max-batch": "4MB", "topic-settings": REPACKING}
    metro.flows[metro.puts]["limits"] = {"record": "48MB"}
    for topic in (metro.puts, app.kafka.topic(name=metro.taken)):
        app.kafka.alter(topic, "max.message.bytes", 50 << 20)
    worker = app.start()
    metro.put(value)
    metro.settle()
    worker.stop()
    del metro.flows[metro.puts]["limits"]
    app.start()  # With an empty disk.
    metro.get()
    assert [len(one.value) for one in app.kafka.await_records(metro.taken)] == [len(value)]


@pytest.mark.slow
def test_a_command_that_cannot_be_unpacked_holds_its_partition(app, kafka):
    metro = Metro(app)
    app.broker["max-batch"] = "4MB"
    worker = app.start()
    packing = kafka.new_producer(**{"compression.type": "zstd", "message.max.bytes": 300 << 20})
    kafka.send(metro.commands, bytes(100 << 20), partition=0, producer=packing)
    eventually(lambda: "Raise max-batch" in worker.get("/readyz").text)
    assert f"{metro.commands}/0 is held up" in worker.log
    assert kafka.offsets(f"{app.id}-metro-table", metro.commands)[0] <= 0
    worker.stop()
    app.broker["max-batch"] = "128MB"
    app.start()
    eventually(lambda: kafka.is_drained(f"{app.id}-metro-table", metro.commands))
    app.broker["max-batch"] = "4MB"
    assert (
        "It cannot be read"
        in metroline("tail", metro.commands, "--from-start", "--exit", "-c", app.file()).stdout
    )


def test_a_batch_that_is_over_the_limit_on_the_wire_is_named_and_read(kafka, caplog):
    topic, other = kafka.topic(settings={"max.message.bytes": 20 << 20}), kafka.topic()
    sent = [b"before", random.Random(1).randbytes(13 << 20), b"behind"]
    for value in sent:
        kafka.send(topic, value)
    kafka.send(other, "beside")
    broker = broker_of(kafka, **{"max-batch": "4MB"})

    async def read():
        fetching = Fetching(broker)
        values, others = fetching.add(topic), fetching.add(other)
        await fetching.until(lambda: len(values) >= 3 and others)
        fetching.task.cancel()
        assert (values == sent, others, fetching.errors) == (True, [b"beside"], {})
        async with reach("main", broker) as admin:
            assert [record.value async for _, record in read_topic(admin, topic)] == sent

    asyncio.run(read())
    assert "which is over max-batch" in caplog.text


def test_a_batch_of_up_to_max_batch_is_unpacked_though_its_frame_states_no_size(kafka):
    topic, sizes = (
        kafka.topic(settings=REPACKING | {"max.message.bytes": 5 << 20}),
        [1_500_000, 2_200_000, 3_100_000, 4_100_000],
    )
    for size in sizes:
        kafka.send(topic, random.Random(1).randbytes(700_000).ljust(size, b"0"))

    async def read():
        async with reach("main", broker_of(kafka, **{"max-batch": "4MB"})) as admin:
            return [len(record.value or b"") async for _, record in read_topic(admin, topic)]

    assert asyncio.run(read()) == sizes


@pytest.mark.slow
def test_lanes_whose_offsets_are_deleted_do_not_stop_a_fetcher_that_is_reading(kafka, monkeypatch):
    class Late(confluent_kafka.Consumer):
        """As on a busy machine, the broker has answered before the fetcher's next call."""

        def incremental_assign(self, partitions):
            super().incremental_assign(partitions)
            time.sleep(0.7)

    monkeypatch.setattr(confluent_kafka, "Consumer", Late)
    busy, old = kafka.topic(), kafka.topic(16)
    kafka.send(busy, "first")
    for partition in range(16):
        kafka.send(old, *"abc", partition=partition)
    deleted = [TopicPartition(old, partition, 2) for partition in range(1, 16)]
    for deletion in kafka.admin.delete_records(deleted).values():
        deletion.result()

    async def read():
        fetching = Fetching(broker_of(kafka))
        values = fetching.add(busy)
        known = [fetching.add(old, partition, 2) for partition in range(16)]
        await fetching.until(lambda: values and all(known))
        kept, *_ = [fetching.add(old, partition, 1, epoch=0) for partition in range(16)]
        await fetching.until(lambda: len(fetching.errors) == 15 and len(kept) >= 2)
        assert set(fetching.errors.values()) == {"_AUTO_OFFSET_RESET"}
        started = [fetching.add(old, partition, 2) for partition in range(1, 16)]
        kafka.send(busy, "second")
        await fetching.until(lambda: all(started) and len(values) >= 2)
        assert values == [b"first", b"second"]
        fetching.task.cancel()
        assert (kept, started) == ([b"b", b"c"], [[b"c"]] * 15)

    asyncio.run(read())


@pytest.mark.parametrize("bad", [{40}, {0, 60}])
@pytest.mark.parametrize("fault", ["no key", "too old"])
def test_invalid_records_fail_alone(kafka, bad, fault):
    settings = {"cleanup.policy": "compact", "message.timestamp.before.max.ms": 3_600_000}
    topic, faulty = kafka.topic(settings=settings), {"key": None}
    if fault == "too old":
        faulty = {"timestamp": 1000}
    fields = [
        {"key": b"%d" % n, "value": b"%d" % n} | (faulty if n in bad else {}) for n in range(100)
    ]

    async def publish():
        producer = Producer("main", broker_of(kafka))
        apart = await producer.send_all(
            {n: (topic, Outgoing(**one)) for n, one in enumerate(fields)}
        )
        ends = await asyncio.gather(*apart.values(), return_exceptions=True)
        await producer.close()
        return {n for n, end in zip(apart, ends, strict=True) if isinstance(end, NotWritten)}

    assert asyncio.run(publish()) == bad
    assert sorted(int(one.value) for one in kafka.read(topic)) == sorted({*range(100)} - bad)


@pytest.mark.parametrize("faulty", [{"key": None}, {"timestamp": 1000}])
def test_in_a_transaction_too_only_the_invalid_records_are_refused(kafka, faulty):
    settings = {"cleanup.policy": "compact", "message.timestamp.before.max.ms": 3_600_000}
    topic, changelog = kafka.topic(settings=settings), records.TopicPartition(kafka.topic(), 0)
    fields = [
        {"key": b"k", "value": b"%d" % n} | (faulty if n in (3, 60) else {}) for n in range(100)
    ]
    results, refusals = [Outgoing(**one) for one in fields], RefusalCache()

    async def commit():
        async with reach("main", broker_of(kafka)) as admin:
            for _ in range(5):
                taken = [one for one in results if not refusals.refusal(topic, one)]
                with closing(
                    Writer(lambda: admin, ChangelogPartition(changelog, "g"), refusals)
                ) as writer:
                    await writer.take_over()
                    with suppress(Refused):
                        return await writer.commit({b"k": b"v"}, {topic: taken})
        raise AssertionError("Every transaction was refused.")

    asyncio.run(commit())
    assert [int(one.value) for one in kafka.await_records(topic, 98)] == sorted(
        {*range(100)} - {3, 60}
    )


def test_offsets_that_were_deleted_unread_are_a_metric_and_a_warning(kafka, endpoint, app):
    topic = kafka.family()
    kafka.send(topic, *map(str, range(10)))
    kafka.set_committed(app.id, topic, 2)
    for deletion in kafka.admin.delete_records([TopicPartition(topic, 0, 6)]).values():
        deletion.result()
    worker = app.consume(topic)
    app.drain(topic)
    metrics = worker.get("/metrics").text
    assert f'metroline_deleted_unread_total{{topic="{topic}"}} 4.0' in metrics
    assert f'metroline_deleted_unread_total{{topic="{topic}-retry-0"}} 0.0' in metrics
    warning = f"4 offsets of {topic} were deleted unread."
    assert warning in str(worker.get("/readyz").json()["warnings"]) and warning in worker.log


def test_an_open_transaction_shows_as_lag_with_its_cause(kafka, endpoint, app, shorten):
    shorten(lags, WATCH_SECONDS=0.5)
    topic = kafka.family()
    other = kafka.new_producer(**{"transactional.id": topic, "transaction.timeout.ms": 300_000})
    other.init_transactions(60)
    other.begin_transaction()
    kafka.send(topic, "open", producer=other)
    kafka.send(topic, *["behind"] * 200, key="k")
    worker = app.with_tables().consume(topic)
    flow = eventually(lambda: (flow := worker.flow("flow"))["lag"] and flow)
    assert (flow["lag"], flow["lag-behind-transaction"]) == (201, 201)
    metric = f'metroline_lag_behind_transaction{{flow="flow",topic="{topic}"}} 201.0'
    eventually(lambda: metric in worker.get("/metrics").text)
    assert "open transaction: 201" in worker.cli("status").stdout
    cause = f"An open transaction hides {topic}/0 on main from offset 0 on."
    eventually(lambda: cause in str(worker.get("/readyz").json()["warnings"]))
    assert cause in str(worker.get("/api/flows").json()["problems"])
    found = worker.get("/api/find", params={"key": "k"}).json()
    assert not found["complete"]
    assert f"an open transaction hides {topic}/0 from offset 0 on" in str(found["problems"])
    assert "Nothing was found." not in worker.cli("find", "k").stdout
    other.abort_transaction(60)
    app.drain(topic)
    eventually(lambda: not worker.get("/readyz").json()["warnings"])
    assert endpoint.values == ["behind"] * 200
