"""`check` and the workers on real brokers that are set up to lack something. It needs a JDK."""

import json
import subprocess
from contextlib import ExitStack, closing

import pytest

from metroline.local.java import java_command
from metroline.local.kafka import LocalKafka

from harness import eventually
from harness.brokers import HERE, new_broker
from harness.kafka import Kafka
from harness.metro import Metro
from harness.worker import Deployment, metroline

pytestmark = pytest.mark.slow
HOSTED = {
    "create.topic.policy.class.name": "HostedPolicy",
    "group.min.session.timeout.ms": 6000,
    "offset.metadata.max.bytes": 64,
}


@pytest.fixture
def app_on(tmp_path, endpoint):
    with ExitStack() as cleanup:

        def start(server):
            server.start()
            cleanup.callback(lambda: server.child.kill())
            server.wait()
            app = Deployment(tmp_path, Kafka(server.address), endpoint, forks=True)
            return cleanup.enter_context(closing(app))

        yield start


def complaints(app):
    ended = metroline("check", "--json", "-c", app.file(bpms=None))
    found = (f"{one['level']}: {one['text']}" for one in json.loads(ended.stdout)["findings"])
    return [line for line in found if not line.startswith("ok") and "bpms" not in line]


def assert_named(lines, *parts):
    assert [part for part in parts if not any(part in line for line in lines)] == [], lines


def test_check_names_a_clusters_rules_and_all_works_within_them(tmp_path, app_on, endpoint):
    java = java_command("kafka")
    compile = ["javac", "-proc:none", "-cp", java[-1], "-d", tmp_path, HERE / "HostedPolicy.java"]
    subprocess.run(compile, check=True)
    java[-1] += f":{tmp_path}"
    app = app_on(LocalKafka(tmp_path / "hosted", settings=HOSTED, java=java))
    kafka, metro = app.kafka, Metro(app, ask={"wait": "1m"})
    source = kafka.topic(settings={"max.message.bytes": 2 << 20})
    app.config["consumers"]["c"] = {"topic": source, "script": "call.js"}
    before = set(kafka.topics())
    assert_named(
        complaints(app),
        f"problem: {source}-dlt on main (the DLT of c): it does not exist, and the cluster would "
        "not create it: max.message.bytes is above 2097152. Set `max-message-bytes`",
        f"warning: {app.id}-control on main (for pauses and the backup of offsets): it does not "
        "exist, and the cluster would not create it: segment.bytes is "
        "below 52428800. Set `topic-settings`",
        "problem: main lets nobody join a group with a session-timeout of 4s. Set it to 6s",
        "warning: main has offset.metadata.max.bytes=64",
    )
    app.broker.update({"max-message-bytes": "2MB", "session-timeout": "6s", "heartbeat": "1s"})
    assert_named(complaints(app), "min.compaction.lag.ms is fixed. Set `topic-settings`")
    app.broker["topic-settings"] = {"segment.bytes": 50 << 20, "min.compaction.lag.ms": "default"}
    app.broker["compression"] = "gzip"
    assert [line for line in complaints(app) if "offset.metadata" not in line] == []
    assert {topic for topic in kafka.topics() if topic[:2] != "__"} <= before

    worker = app.start()
    endpoint.fail("bad")
    kafka.send(source, "bad")
    metro.put("x")
    metro.get()
    worker.await_letters(1)
    eventually(lambda: metro.values(metro.taken) == [b"x"])
    app.drain(source)
    assert worker.post("/api/flows/c/pause", {}).ok
    assert [line for line in complaints(app) if "offset.metadata" not in line] == []

    kafka.alter(commands := f"{app.id}-metro-commands", "retention.ms", 3_600_000)
    kafka.alter(commands, "message.timestamp.type", "CreateTime")
    kafka.alter(commands, "min.insync.replicas", 2)
    kafka.alter(metro.changelog, "max.message.bytes", 1_000_000)
    assert_named(
        complaints(app),
        f"{commands} on main: retention.ms is 3600000 (1h), but records wait",
        f"{commands} on main: message.timestamp.type is CreateTime",
        f"{commands} on main: min.insync.replicas is 2 and the replication factor only 1",
        f"{metro.changelog} on main: max.message.bytes is 1000000, not 2097152",
    )


def test_a_cluster_without_transactions_is_named_and_consumers_work(tmp_path, app_on, endpoint):
    lacks = {"transaction.state.log.replication.factor": 3, "transaction.max.timeout.ms": 10_000}
    app = app_on(new_broker(tmp_path / "small", settings=lacks)).with_tables()
    source = app.kafka.family()
    app.config["consumers"] = {"c": {"topic": source, "script": "call.js"}}
    assert_named(
        complaints(app),
        "warning: main starts no transaction: the broker did not confirm it in time",
        "warning: main has transaction.max.timeout.ms=10000. Ask for 40000",
    )
    endpoint.fail("bad")
    app.kafka.send(source, "bad")
    app.start()
    app.kafka.await_records(f"{source}-dlt")
    app.config["consumers"]["c"]["retry"] = {"keep-order": True}
    assert_named(complaints(app), "problem: main starts no transaction")


def test_an_old_protocol_is_named_and_its_upgrade_repeats_nothing(tmp_path, app_on, endpoint):
    old = {"inter.broker.protocol.version": "2.0", "log.cleaner.enable": "false"}
    app = app_on(server := new_broker(tmp_path / "old", settings=old, version="2.8.2"))
    kafka, source = app.with_tables().kafka, app.kafka.family()
    app.config["consumers"] = {"c": {"topic": source, "script": "call.js"}}
    assert_named(complaints(app), "refuses zstd", "gives its topics no ids", "compacts nothing")
    app.broker["compression"] = "lz4"
    kafka.send(source, "before")
    worker = app.start()
    app.drain(source)
    worker.stop()
    server.child.stop()
    server.settings["inter.broker.protocol.version"] = "2.8"
    server.start()
    server.wait()
    eventually(lambda: not any(" no ids" in one or "Cannot" in one for one in complaints(app)))
    kafka.send(source, "after")
    app.start()
    app.drain(source)
    assert endpoint.done == ["before", "after"]
