"""Brokers that lose a record, a leader or a transactional id, and ones that fall silent."""

import asyncio
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewTopic

from metroline.config.brokers import Broker
from metroline.kafka import producer
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS
from metroline.kafka.group.commit_metadata import CommitMetadata
from metroline.kafka.records import TopicPartition
from metroline.local.process import free_port

from harness import eventually, never, servers
from harness.brokers import new_broker
from harness.kafka import Kafka, unique
from harness.kafka_proxy import Api, KafkaProxy
from harness.metro import Metro
from harness.worker import Deployment

FORGETFUL = {
    "transactional.id.expiration.ms": 1000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
}
own_broker = pytest.mark.xdist_group("broker trouble")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = new_broker(tmp_path_factory.mktemp("own"), None, servers.BROKER_SETTINGS | FORGETFUL)
    server.start()
    try:
        server.wait()
        yield server
    finally:
        server.child.kill()


@pytest.fixture
def own(tmp_path, server, endpoint):
    with closing(Deployment(tmp_path, Kafka(server.address), endpoint, forks=True)) as deployment:
        yield deployment


@pytest.mark.slow
@own_broker
def test_a_table_whose_transactional_id_has_expired_goes_on_without_a_word(own):
    metro = Metro(own)
    worker = own.start()
    metro.put("x")
    metro.settle()

    def ids_kept():
        states = {record.key: record.value for record in own.kafka.read("__transaction_state")}
        return [key for key, state in states.items() if state and metro.changelog.encode() in key]

    eventually(lambda: not ids_kept())
    metro.get()
    eventually(lambda: not worker.get("/readyz").ok or metro.values(metro.taken))
    assert metro.values(metro.taken) == [b"x"]
    assert "WARNING" not in worker.log and "ERROR" not in worker.log


@pytest.fixture
def on_spare(tmp_path, spare, endpoint):
    with closing(Deployment(tmp_path, spare, endpoint, forks=True)) as deployment:
        yield deployment


@pytest.mark.slow
def test_a_partition_without_a_leader_delays_no_write_to_another(
    tmp_path, spare, on_spare, shorten
):
    shorten(producer, CONFIRM_SECONDS=12)
    own, kafka, server, source, out = on_spare, spare, spare.server, spare.family(), unique()
    # The first question about a group creates __consumer_offsets, on any one broker. It must not
    # be the one that is stopped, or the worker would lose its coordinator too.
    assert own.committed(source) == 0
    listener = {"listeners": f"PLAINTEXT://127.0.0.1:{(port := free_port())}", "node.id": 2}
    role = {"process.roles": "broker", "log.dirs": tmp_path / "second/logs"}
    second = new_broker(tmp_path / "second", port, server.settings | listener | role)
    second.cluster_id = server.cluster_id
    second.start()
    try:
        second.wait()
        eventually(lambda: len(kafka.admin.list_topics(timeout=20).brokers) == 2)
        topic = NewTopic(out, 2, replica_assignment=[[1], [2]])
        kafka.admin.create_topics([topic])[out].result()
        flow = {"topic": source, "steps": [{"publish": {"topic": out}}]}
        worker = own.start(consumers={"flow": flow})
        second.child.stop()
        eventually(lambda: kafka.topics()[out].partitions[1].leader < 0)
        # By Java's partitioner, the first key goes to partition 1 and the second to 0.
        kafka.send(source, "waits", key="d")
        kafka.send(source, *["passes"] * 50, key="a")
        eventually(lambda: kafka.ends(out, [0]) == [50])
        assert own.committed(source) == 0 and kafka.read(f"{source}-retry-0") == []
        [retry] = kafka.await_records(f"{source}-retry-0")  # Its own failure, and no outage.
        assert retry.value == b"waits" and "is down" not in worker.log
        second.start()
        own.drain(source, f"{source}-retry-0", f"{source}-retry-1")
        assert b"waits" in [record.value for record in kafka.read(out)]
    finally:
        second.child.stop()
        second.child.kill()


@pytest.mark.slow
@own_broker
def test_a_log_that_is_cut_short_goes_on_where_the_logs_part(server, own, endpoint):
    kafka, topic = own.kafka, own.kafka.family()
    segment = server.settings["log.dirs"] / f"{topic}-0" / f"{0:020}.log"
    kafka.send(topic, *["kept"] * 100)
    size = segment.stat().st_size
    kafka.send(topic, "cut")
    worker = own.consume(topic)
    own.drain(topic)
    worker.process.suspend()  # Until the log has grown past its position again.
    server.child.kill()
    with segment.open("r+b") as file:
        file.truncate(size)
    server.start()
    server.wait()
    kafka.send(topic, "new 1", "new 2", producer=kafka.new_producer())
    worker.process.resume()
    eventually(lambda: len(endpoint.done) >= 103)
    own.drain(topic)
    assert sorted(endpoint.done) == ["cut", *["kept"] * 100, "new 1", "new 2"]


@pytest.mark.slow
@own_broker
def test_a_note_calls_no_record_finished_that_has_replaced_a_truncated_one(server, own, endpoint):
    kafka, topic = own.kafka, own.kafka.family()
    segment = server.settings["log.dirs"] / f"{topic}-0" / f"{0:020}.log"
    endpoint.held.add("slow")
    kafka.send(topic, "first", "slow", "kept")
    size = segment.stat().st_size
    kafka.send(topic, *["cut"] * 10)
    worker = own.consume(topic)
    eventually(
        lambda: (
            CommitMetadata.decode(kafka.commits(own.id, topic)[0].metadata).ahead[:2]
            == (13, (1, 2))
        )
    )
    worker.kill()
    server.child.kill()
    with segment.open("r+b") as file:
        file.truncate(size)
    server.start()
    server.wait()
    kafka.send(topic, *["new"] * 12, producer=kafka.new_producer())
    endpoint.held.clear()
    own.consume(topic)
    own.drain(topic)
    assert [endpoint.values.count(value) for value in ("slow", "kept", "new")] == [2, 1, 12]


@pytest.mark.slow
def test_a_passing_error_under_a_get_fails_no_get(app, kafka_proxy):
    metro = Metro(app)
    app.start()
    metro.put(*map(str, range(10)))
    metro.settle()
    for count, api in enumerate((Api.METADATA, Api.PRODUCE), 1):
        rule = kafka_proxy.drop_reply(api, metro.taken)
        metro.get(*["?"] * 5)
        app.kafka.await_records(metro.taken, 5 * count)
        eventually(lambda: rule.struck)  # noqa: B023
    assert metro.values(metro.failure) == []
    metro.check()


@pytest.mark.slow
def test_a_worker_that_is_cut_off_starts_nothing_once_its_session_is_over(
    kafka, endpoint, app, kafka_proxy
):
    topic = kafka.family()
    endpoint.held.add("first")
    kafka.send(topic, "first", *["fetched"] * 20, key="k")
    worker = app.consume(topic)
    eventually(lambda: endpoint.calls)
    with kafka_proxy.cut_off(silently=True):
        eventually(lambda: "Cannot join" in worker.reasons)
        endpoint.held.clear()
        never(lambda: "fetched" in endpoint.values)
    app.drain(topic)
    assert endpoint.done.count("fetched") == 20


ASKS_THROUGH_AN_OUTAGE = """
import asyncio, sys
from metroline.config.brokers import Broker
from metroline.kafka.records import TopicPartition
from confluent_kafka import KafkaException
from metroline.kafka.admin.admin import Admin
async def ask():
    admin = await Admin.connect(Broker(servers=sys.argv[1]))
    for _ in range(2):
        print("ready", flush=True)
        await asyncio.to_thread(input)
        try:
            await admin.members("g")
        except Exception:
            print("failed", flush=True)
    await asyncio.sleep(1)
asyncio.run(ask())
"""


@pytest.mark.slow
def test_a_question_about_a_group_that_outlasts_an_outage_does_not_crash(kafka_proxy):
    command = [sys.executable, "-c", ASKS_THROUGH_AN_OUTAGE, kafka_proxy.address]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as asking:
        assert asking.stdout.readline() == "ready\n"
        with kafka_proxy.cut_off(silently=False):
            print(file=asking.stdin, flush=True)
            assert asking.stdout.readline() == "failed\n"
        asking.communicate("\n", timeout=60)
    assert asking.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("which", ["earliest", 0])
def test_offsets_that_come_too_late_are_an_error_and_no_number(kafka, kafka_proxy, which):
    place = TopicPartition(kafka.topic(), 0)

    async def ask():
        admin = await Admin.connect(Broker(servers=kafka_proxy.address))
        kafka_proxy.slow[Api.LIST_OFFSETS] = 8
        with pytest.raises(KafkaException):
            await admin.offsets([place], which)

    asyncio.run(ask())


@pytest.mark.slow
def test_a_group_can_be_asked_about_after_all_connections_have_broken(kafka):
    """As when a broker ends a login that was renewed too late."""

    async def ask(proxy):
        admin = await Admin.connect(Broker.model_validate({"servers": proxy.address}))
        await admin.members(group)
        with proxy.cut_off():
            for _ in range(2):
                with pytest.raises(BROKER_ERRORS):
                    await admin.list([group])
        await admin.list([group])
        with suppress(*BROKER_ERRORS):
            await admin.members(group)
        return await admin.members(group)

    group = unique("group")
    with closing(KafkaProxy(kafka.address)) as proxy:
        assert asyncio.run(ask(proxy)) == ()
