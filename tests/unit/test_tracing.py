"""What tracing needs, and what it makes of headers and of Metro's rules."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from metroline.check.checking import check_project
from metroline.config.problems import ConfigError
from metroline.config.project import Project
from metroline.kafka.records import Outgoing
from metroline.tables.metro import keys
from metroline.tables.metro.commands import Put
from metroline.tables.storage.refusals import RefusalCache, WriteRefusal
from metroline.tables.storage.state_store import StateStore
from metroline.tables.storage.transaction import Transaction
from metroline.tracing.metro import TracedLines
from metroline.tracing.spans import Spans, context_of
from metroline.worker import make_app

from harness.project import HEAD, load

GOOD = b"00-" + b"4b" * 16 + b"-" + b"0f" * 8 + b"-01"


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ("{endpoint: 'jaeger:4318'}", "starts with http://"),
        ("{sample: 0.5}", "endpoint"),
        ("{endpoint: 'http://127.0.0.1', sample: 10}", "tracing.sample"),
        ("{endpoint: 'http://127.0.0.1', sample: nan}", "tracing.sample"),
        ("{endpoint: 'http://127.0.0.1', sample: 10%}", "tracing.sample"),
    ],
)
def test_mistakes(tmp_path, block, said):
    with pytest.raises(ConfigError, match=said):
        load(tmp_path, f"tracing: {block}")


def test_a_missing_extra_is_named_with_its_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    monkeypatch.delitem(sys.modules, "metroline.tracing.export")
    monkeypatch.setattr("metroline.core.logs.set_up", lambda *_: None)
    (file := tmp_path / "metroline.yaml").write_text(
        HEAD + "tracing: {endpoint: 'http://127.0.0.1'}"
    )
    [finding], status = check_project(file, lambda _: {}, offline=True)
    assert status == 2
    assert ":3: tracing: needs an extra. Run `pip install 'metroline[tracing]'`" in finding.text
    with pytest.raises(ConfigError, match=r"metroline\[tracing\]"):
        make_app(Project.load(file))


def test_without_tracing_nothing_is_wrapped_or_imported(tmp_path):
    flow = "consumers: {c: {topic: t, steps: [publish: {topic: u}]}}"
    (tmp_path / "metroline.yaml").write_text(HEAD + flow)
    code = "import sys, metroline.app, metroline.check.checking; "
    code += (
        "print([m for m in sys.modules if m.startswith(('opentelemetry', 'metroline.tracing.'))])"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=tmp_path)
    assert ended.stdout == b"[]\n", ended.stderr


@pytest.mark.parametrize("value", [None, b"", b"\xff", GOOD[:-1], GOOD * 100, GOOD.upper()])
def test_a_malformed_traceparent_counts_as_none(value, caplog):
    assert not context_of([("traceparent", value)])
    assert context_of([("Traceparent", GOOD), ("tracestate", value)])


def test_a_wait_ends_only_when_the_message_has_left_and_that_is_committed(tmp_path):
    sent, disk = InMemorySpanExporter(), StateStore(tmp_path, keys.INDEXES)
    spans = Spans("test", 1, SimpleSpanProcessor(sent))
    transaction = Transaction(disk, RefusalCache(), 0, {})
    lines = TracedLines(spans, SimpleNamespace(room=10, dropped=0), transaction)
    put = Put(bytes(12), 0, "a", "k", None, b"x", [(b"traceparent", GOOD)], 0)
    key = keys.entry(keys.PARKED + put.slot, 1, 5000, None, "a")
    lines.add(key, put, put.encode())
    transaction.refusal = lambda topic, _: (
        WriteRefusal(False, False, "no") if topic == "shut" else None
    )
    assert not lines.send("a", "other", Outgoing(None, None))
    assert not lines.turn_away(key, put, put.encode(), "shut", "expired")
    assert lines.turn_away(keys.as_stuck(key, 3), put, put.encode(), "expired", "expired")
    disk.close()
    assert not sent.get_finished_spans()
    transaction.once_committed.pop()()
    [span] = sent.get_finished_spans()
    assert (span.start_time, span.attributes["messaging.destination.name"]) == (5e9, "expired")
