"""Starting and stopping, with and without a broker."""

import os
import socket
import subprocess

import psutil
import pytest

from harness import eventually
from harness.brokers import new_broker
from harness.kafka import Kafka
from harness.worker import BIN, metroline

pytestmark = pytest.mark.installed


def test_faust_runs_the_same_worker_on_loopback_without_its_own_routes(kafka, endpoint, app):
    topic = kafka.family()
    kafka.send(topic, "x")
    worker = app.start(consumers={"flow": {"topic": topic, "script": "call.js"}}, faust=True)
    eventually(lambda: endpoint.done == ["x"])
    listening = [
        c.laddr for c in worker.process.net_connections() if c.status == psutil.CONN_LISTEN
    ]
    assert listening == [("127.0.0.1", worker.port)]
    assert worker.get("/table/").status_code == worker.get("/router/").status_code == 404
    worker.stop()
    assert app.committed(topic) == 1


def test_a_mistake_ends_either_command_with_its_line_and_no_traceback(app):
    app.write("bad.js", "function callService() {\n  let a b;\n}")
    config = app.file(consumers={"flow": {"topic": "t", "script": "bad.js"}})
    environment = os.environ | {"METROLINE_CONFIG": str(config)}
    for command in (["metroline", "worker"], ["faust", "-A", "metroline.app", "worker"]):
        command[0] = BIN / command[0]
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert ended.returncode == 2
        assert ended.stderr.startswith(f"{config}:1: consumers.flow.script: bad.js:2: SyntaxError")


def test_a_port_that_is_taken_is_named(app):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ended = metroline("worker", "-c", app.file(), "--web-port", port)
    assert ended.returncode == 2
    assert ended.stderr.startswith(f"Cannot listen on 127.0.0.1:{port}")


@pytest.mark.slow
def test_an_outage_of_one_cluster_loses_nothing_and_spares_the_other(
    kafka, endpoint, app, tmp_path
):
    broker = new_broker(tmp_path / "spare")
    steady = kafka.family()
    app.config["brokers"]["spare"] = {"servers": broker.address, "create-topics": True}
    consumers = {
        "steady": {"topic": steady, "script": "call.js", "broker": "main"},
        "shaky": {
            "topic": "shaky",
            "script": "call.js",
            "broker": "spare",
            "retry": {"max-attempts": 1},
        },
    }
    worker = app.start(consumers=consumers, ready=False)
    eventually(lambda: f"Cannot reach spare: nothing listens at {broker.address}" in worker.reasons)
    try:
        broker.start()
        worker.await_ready()
        spare = Kafka(broker.address)
        endpoint.held.add("bad")
        endpoint.fail("bad")
        spare.send("shaky", *["good", "bad"] * 20)
        eventually(lambda: len(endpoint.calls) == 40)

        broker.child.kill()
        endpoint.held.clear()
        eventually(lambda: "Cannot reach spare" in worker.reasons)
        kafka.send(steady, "meanwhile")
        app.drain(steady)
        broker.start()
        broker.wait()
        spare = Kafka(broker.address)
        eventually(lambda: spare.is_drained(app.id, "shaky"))
        assert len({r.number("kafka_original-offset") for r in spare.read("shaky-dlt")}) == 20
        worker.await_ready()
    finally:
        broker.child.kill()
    worker.stop()
    assert len([line for line in worker.log.splitlines() if "Attempt" not in line]) < 80
