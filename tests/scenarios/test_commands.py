"""`check`, `send` and `tail` on a real broker, and scripts that reload."""

import json

import pytest

from metroline.local.process import free_port

from harness import eventually
from harness.worker import metroline


@pytest.mark.core
def test_check_lists_every_outside_problem_and_changes_nothing(kafka, app):
    topic = kafka.topic()
    kafka.send(topic, "a", "b")
    file = app.file(
        brokers={"main": app.broker, "other": {"servers": f"127.0.0.1:{free_port()}"}},
        bpms={"url": f"http://127.0.0.1:{free_port()}"},
        consumers={"flow": {"topic": topic, "broker": "main", "script": "call.js"}},
        triggers={"far": {"topic": "t", "broker": "other", "steps": [{"log": "x"}]}},
    )
    ended = metroline("check", "-c", file)
    assert ended.returncode == 1
    for expected in (
        f"✗ {topic}-retry-1 on main",
        f"✗ {topic}-dlt on main",
        f"flow reads {topic} from its start, as the group {app.id} is new there: 2 records",
        "✗ Cannot reach other: nothing listens at",
        "✗ The engine is down",
    ):
        assert expected in ended.stdout
    assert f"{topic}-dlt" not in kafka.topics()


@pytest.mark.slow
def test_check_warns_of_springs_groups_and_of_retries_that_nobody_would_run(kafka, engine, app):
    topic = kafka.family()
    kafka.send(f"{topic}-retry-0", "x", headers={"kafka_dlt-original-consumer-group": "old"})
    kafka.set_committed(f"{app.id}-retry-1", f"{topic}-retry-1", 0)
    consumers = {"flow": {"topic": topic, "script": "call.js"}}
    file = app.file(consumers=consumers, bpms=engine.bpms)
    ended = metroline("check", "--json", "-c", file)
    warnings = [f["text"] for f in json.loads(ended.stdout)["findings"] if f["level"] == "warning"]
    assert ended.returncode == 0
    assert any("belong to the group old" in text for text in warnings)
    assert any("retry-groups: suffixed" in text for text in warnings)


@pytest.mark.core
def test_send_takes_arguments_or_lines_as_windows_saves_them(kafka, app):
    topic, file = kafka.topic(), app.file()
    metroline("send", topic, "żółw", "-k", "k", "-H", "a=b=c", "-c", file, check=True)
    metroline("send", topic, "-c", file, input="\ufeffone\r\n\r\ntwo", check=True)
    assert [record[:3] for record in kafka.read(topic)] == [
        (b"k", "żółw".encode(), [("a", b"b=c")]),
        (None, b"one", []),
        (None, b"two", []),
    ]
    ended = metroline("send", "no-such-topic", "x", "-c", file)
    assert ended.returncode == 1 and "the topic does not exist" in ended.stderr


@pytest.mark.core
def test_tail_shows_springs_headers_as_numbers_and_times_and_no_escapes(kafka, app):
    topic = kafka.topic()
    headers = {
        "retry_topic-attempts": (2).to_bytes(4),
        "retry_topic-backoff-timestamp": (1_893_456_000_000).to_bytes(6),
    }
    kafka.send(topic, "\x1b[2Jwiped", headers=headers)
    shown = metroline("tail", topic, "--exit", "-c", app.file(), check=True).stdout
    assert "retry_topic-attempts: 2\n" in shown
    assert "retry_topic-backoff-timestamp: 2030-01-01T00:00:00" in shown
    assert "wiped" in shown and "\x1b" not in shown


def test_a_changed_script_is_loaded_and_a_broken_one_leaves_the_old(kafka, endpoint, app):
    def script(word):
        call = f"api.process.v1.byInstanceId('p').correlateMessage('{word}')"
        app.write("call.js", f"function callService() {{ {call} }}")

    topic = kafka.family()
    script("first")
    app.config["reload-scripts"] = True
    worker = app.consume(topic)
    script("it's broken")
    eventually(lambda: "The reload was refused" in worker.log and "call.js:1" in worker.log)
    kafka.send(topic, "x")
    eventually(lambda: endpoint.done == ["first"])
    script("second")
    eventually(lambda: "Reloaded: flow" in worker.log)
    kafka.send(topic, "x")
    eventually(lambda: endpoint.done == ["first", "second"])
