"""`worker --processes`: one command, one port, several workers."""

import json
import socket

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from harness import eventually
from harness.worker import metroline

TWO = ("--processes", "2")


def children(worker):
    found = worker.process.children()
    ours = [one for one in found if "metroline.processes.child" in one.cmdline()]
    return {json.loads(one.cmdline()[-1])["number"]: one for one in ours}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def by_process(worker, name, **labels):
    families = text_string_to_metric_families(worker.get("/metrics").text)
    samples = (s for one in families for s in one.samples if s.name == name)
    return {s.labels["process"]: s.value for s in samples if s.labels.items() >= labels.items()}


def start(app, topic, **options):
    consumer = {"topic": topic, "script": "call.js", "limits": {"timeout": "5m"}}
    worker = app.with_tables().start(consumers={"flow": consumer}, **{"options": TWO} | options)
    worker.http.headers["Connection"] = "close"  # So that any process may get the next request.
    worker.http.close()
    return worker


def test_two_processes_share_the_work_behind_one_port_and_a_stop_drains_both(kafka, endpoint, app):
    topic = kafka.family(partitions=4)
    app.config["web"] = {"users": [{"name": "ola", "token": "secret"}]}
    worker = start(app, topic)
    assert worker.get("/readyz").json().keys() == {"ready"}
    assert worker.get("/metrics").status_code == 401
    assert worker.post("/process/2/internal/anything").status_code == 401
    worker.http.auth = ("ola", "secret")

    def both_have_handled():
        for partition in range(4):
            kafka.send(topic, "x", partition=partition)
        app.drain(topic)
        counts = by_process(worker, "metroline_messages_total", outcome="handled")
        return len(counts) == 2 and all(counts.values())

    eventually(both_have_handled)
    assert worker.handled("flow") == len(endpoint.done)
    assert worker.get("/api/flows").json()["unreachable"] == []
    every = children(worker).values()
    ports = {c.laddr.port for p in every for c in p.net_connections() if c.status == "LISTEN"}
    assert ports == {worker.port}

    endpoint.held.add("slow")
    before = len(endpoint.calls)
    for partition in range(4):
        kafka.send(topic, "slow", partition=partition)
    eventually(lambda: len(endpoint.calls) == before + 4)
    worker.process.terminate()
    eventually(lambda: all(f"(process {n}) Stopping" in worker.log for n in (1, 2)))
    assert not worker.get("/readyz").ok
    endpoint.held.clear()
    assert worker.child.process.wait(60) == 0
    assert kafka.is_drained(app.id, topic)
    assert all(map(has_ended, every))
    assert "Traceback" not in worker.log


@pytest.mark.slow
def test_a_process_that_freezes_or_dies_is_named_and_comes_back_as_itself(kafka, endpoint, app):
    topic = kafka.family(partitions=4)
    token = app.folder / app.write("token", "a token")
    app.config["services"] = {"crm": {"url": endpoint.url, "token": "${file:token}"}}
    single = start(app, topic, options=())
    single.stop()
    rank = (single.data_dir / "rank").read_text()
    worker = start(app, topic, data_dir=single.data_dir)
    files = [worker.data_dir / "rank", worker.data_dir / "process-2/rank"]
    ranks = [file.read_text() for file in files]
    assert ranks[0] == rank != ranks[1]

    first = children(worker)
    first[2].suspend()
    eventually(lambda: first[2].status() == psutil.STATUS_STOPPED)
    assert "Process 2: It does not answer." in worker.reasons
    assert worker.get("/healthz").status_code == 503
    assert by_process(worker, "metroline_process_up") == {"1": 1, "2": 0}

    script = (app.folder / "call.js").read_text()
    app.write("call.js", "function callService( {")
    token.unlink()  # It starts from a copy of the other files, but a secret is never copied.
    first[2].kill()
    eventually(lambda: "It starts again in 2 s" in worker.log)
    assert "Process 2 was ended by signal 9. It starts again in 1 s." in worker.log
    assert "Process 2 cannot start: " in worker.log
    assert not worker.get("/readyz").ok
    eventually(lambda: worker.get("/healthz").ok)
    for partition in range(4):
        kafka.send(topic, "x", partition=partition)
    app.drain(topic)

    app.write("token", "a token")
    worker.await_ready()
    app.write("call.js", script)
    now = children(worker)
    assert now[1] == first[1]
    assert [file.read_text() for file in files] == ranks

    now[2].suspend()
    worker.process.kill()  # The parent alone.
    eventually(lambda: all(map(has_ended, now.values())))
    with pytest.raises(requests.ConnectionError):
        worker.get("/healthz")


@pytest.mark.slow
def test_another_worker_reaches_each_process(kafka, endpoint, app):
    topic = kafka.family(partitions=6)
    app.config["tables"] = {"partitions": 6}
    app.config["web"] = {"users": [{"name": "ola", "token": "secret", "role": "operator"}]}
    workers = [start(app, topic), start(app, topic, options=())]
    endpoint.fail("bad")
    for number in range(30):
        kafka.send(topic, "bad", key=str(number))
    for worker in workers:
        worker.http.auth = ("ola", "secret")
        worker.await_letters(30)
        assert worker.get("/api/flows").json()["unreachable"] == []
    eventually(lambda: all(by_process(workers[0], "metroline_open_dead_letters").values()))
    workers[1].await_letters(30)


def test_a_mistake_ends_the_command_and_is_said_once(app):
    app.write("bad.js", "function callService() {\n  let a b;\n}")
    config = app.file(consumers={"flow": {"topic": "t", "script": "bad.js"}})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ended = metroline("worker", "-c", config, "--web-port", port, *TWO)
    assert ended.returncode == 2
    assert ended.stderr.startswith(f"Cannot listen on 127.0.0.1:{port}: address already in use.")
    ended = metroline("worker", "-c", config, "--web-port", port, *TWO)
    assert ended.returncode == 2
    assert ended.stderr.startswith(f"{config}:1: consumers.flow.script: bad.js:2: SyntaxError")
    assert ended.stderr.count("SyntaxError") == 1
    assert "write auto, or a number" in metroline("worker", "--processes", "0").stderr
