"""A record's whole way, read back from a real Jaeger."""

from contextlib import closing

import pytest

from harness import eventually
from harness.jaeger import Jaeger
from harness.kafka import unique
from harness.worker import metroline

pytestmark = pytest.mark.slow

WAY = [
    *("offer", "http"),
    *("offer retry", "http"),
    *("offer replay", "http", "put-metro"),
    "wait in offers",
    *("accept", "log"),
]


@pytest.mark.parametrize("trace", ["4b" * 16, None], ids=["continued", "with no traceparent"])
def test_one_trace_shows_an_attempt_its_retry_its_replay_and_its_wait(
    kafka, endpoint, app, tmp_path, trace
):
    offers, taken = unique(), unique()
    steps = [
        {"http": {"url": endpoint.url}},
        {"put-metro": {"line": "offers", "correlation": "{{ key }}"}},
    ]
    app.with_tables().config["metro"] = {"lines": {"offers": {}}}
    app.config["consumers"] = {
        "offer": {"topic": offers, "steps": steps, "retry": {"max-attempts": 2}},
        "accept": {"topic": taken, "steps": [{"log": "accepted"}]},
    }
    with closing(Jaeger(tmp_path)) as jaeger:
        app.config["tracing"] = {"endpoint": jaeger.url}
        worker = app.start()
        endpoint.fail("offer", times=2)
        headers = [("traceparent", f"00-{trace}-{'0f' * 8}-01")] if trace else []
        kafka.send(offers, "offer", key="k", headers=headers)
        [letter] = worker.await_letters(1)
        worker.stop()
        worker = app.start()  # It knows only what Kafka holds.
        eventually(lambda: worker.cli("dlt", "replay", letter["id"]).returncode == 0)
        jaeger.named("put-metro")
        leave = ("metro", "exit", "offers", "--to", taken, "--correlation", "k", "--yes")
        eventually(lambda: worker.cli(*leave).returncode == 0)
        eventually(lambda: sum(map(len, jaeger.traces(app.id))) >= len(WAY))
        [spans] = jaeger.traces(app.id)
    names = [span["operationName"] for span in spans]
    # The wait starts at a whole millisecond, which can be before its put began.
    assert sorted(names) == sorted(WAY) and names[:6] + names[-2:] == WAY[:6] + WAY[-2:]
    by_name = dict(zip(names, spans, strict=True))
    for name in ("wait in offers", "accept"):
        assert by_name[name]["references"][0]["spanID"] == by_name["put-metro"]["spanID"]
    assert trace in (None, spans[0]["traceID"])


def test_check_tells_the_port_for_grpc_from_the_right_one(app, tmp_path):
    with closing(Jaeger(tmp_path)) as jaeger:
        file = app.file(tracing={"endpoint": f"http://127.0.0.1:{jaeger.grpc_port}"})
        assert "OTLP over HTTP, not gRPC" in metroline("check", "-c", file).stdout
