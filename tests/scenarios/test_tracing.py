"""The spans of a real worker, as a collector gets them."""

import os
import ssl
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from metroline.local.process import free_port

from harness import eventually
from harness.collector import Collector
from harness.kafka import unique
from harness.worker import metroline

TRACE, PARENT = "4b" * 16, "0f" * 8
SCRIPT = """function callService(context) {
    const body = context.getMessage().value;
    api.service('crm').request({path: '/by-script', body: 'script'});
    api.process.v1.byInstanceId('7').correlateMessage('woken', null);
    if (body.includes('throw')) throw Object.assign(new Error(body), {name: body});
}"""


@pytest.fixture
def collector(app):
    with closing(Collector()) as collector:
        app.config["tracing"] = {"endpoint": collector.url}
        yield collector


def calling(app, topic, **settings):
    return {"topic": topic, "steps": [{"http": {"url": app.endpoint.url}}], **settings}


def test_a_trace_goes_on_through_every_way_out_and_holds_no_payload(
    kafka, endpoint, app, collector
):
    topic, out = kafka.family(), kafka.topic()
    steps = [
        {"http": {"url": f"{endpoint.url}/by-step/{{{{ key }}}}"}},
        {"script": app.write("both.js", SCRIPT)},
        {"split": {"lines": True, "steps": [{"publish": {"topic": out}}]}},
    ]
    flow = {"topic": topic, "steps": steps, "on-failure": [{"log": "over"}]}
    endpoint.fail("secret", times=1)
    worker = app.start(consumers={"flow": flow}, services={"crm": {"url": endpoint.url}})
    theirs = [("traceparent", f"00-{TRACE}-{PARENT}-01"), ("tracestate", "bank=1"), ("a", "secret")]
    kafka.send(topic, "secret", key="secret", headers=theirs)
    [first], [retry] = collector.named("flow"), collector.named("flow retry")
    assert {span.trace for span in collector.spans} == {TRACE}
    assert (first.parent, retry.parent) == (PARENT, PARENT)
    assert [one.attributes["metroline.outcome"] for one in (first, retry)] == ["failed", "handled"]
    assert (first.attributes["error.type"], retry.attributes["metroline.attempt"]) == (
        "HttpRefused",
        2,
    )
    [failed, http], [script], [split], [publish] = map(
        collector.named, ("http", "script", "split", "split publish")
    )
    assert (failed.parent, failed.attributes["http.response.status_code"]) == (first.id, 503)
    assert [s.parent for s in (http, script, split, publish)] == [*[retry.id] * 3, split.id]
    assert [call.path for call in endpoint.calls][2:] == ["/by-script", "/message"]
    for span, call in zip((failed, http, script, script), endpoint.calls, strict=True):
        assert span.is_named_by(call.headers["traceparent"])
        assert call.headers["tracestate"] == "bank=1"
    [record] = kafka.read(out)
    names = [name for name, _ in record.headers]
    assert names == ["a", "traceparent", "tracestate", "metroline_message-id"]
    assert publish.is_named_by(record.header("traceparent"))

    kafka.send(topic, "throw secret", headers=[("traceparent", b"\xffsecret")])
    kafka.await_records(f"{topic}-dlt")
    worker.stop()  # It sends what is left.
    theirs = [span for span in collector.spans if span.trace != TRACE]
    assert len({span.trace for span in theirs}) == 1
    roots = [span.name for span in theirs if not span.parent]
    assert roots == ["flow", "flow retry", "flow retry", "flow on-failure"]
    assert not any(b"secret" in call.body for call in collector.calls)


def test_each_wait_in_metro_is_a_span_and_a_merge_links_its_parts(
    kafka, app, collector, monkeypatch
):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "loans")
    parts, asks, to = unique(), unique(), unique()
    put = {"line": "offers", "correlation": "{{ key }}"}
    merge = put | {"expect": 1, "wait": "1m", "to": to, "failure": to}
    flows = {
        "park": {"topic": parts, "steps": [{"put-metro": put}]},
        "ask": {"topic": asks, "steps": [{"merge-metro": merge}]},
    }
    app.with_tables().start(triggers=flows, metro={"lines": {"offers": {}}})
    kafka.send(parts, "part", key="k")
    [parked] = collector.named("put-metro")
    kafka.send(asks, "asker", key="k")
    [asked], [waited] = collector.named("merge-metro"), collector.named("wait in offers")
    assert (waited.trace, waited.parent, waited.links) == (parked.trace, parked.id, [asked.trace])
    assert waited.attributes["messaging.destination.name"] == to and waited.seconds > 0
    assert waited.service == "loans"
    [result] = kafka.await_records(to)
    assert asked.is_named_by(result.header("traceparent")) and asked.trace != parked.trace


@pytest.mark.slow
def test_a_held_key_keeps_its_traces_on_another_worker(kafka, endpoint, app, collector):
    topic, retry = kafka.topic(), {"keep-order": True, "initial-interval": "1h"}
    app.config["consumers"] = {"flow": calling(app, topic, retry=retry | {"max-interval": "1h"})}
    endpoint.fail("head", times=1)
    worker = app.with_tables().start()
    kafka.send(topic, "head", key="a")
    kafka.send(topic, "behind", key="a", headers=[("traceparent", f"00-{TRACE}-{PARENT}-01")])
    app.drain(topic)
    worker.stop()
    worker = app.start()
    eventually(lambda: worker.post("/api/flows/flow/retry", {"partition": 0, "offset": 0}).ok)
    [first, behind], [again] = collector.named("flow", 2), collector.named("flow retry")
    assert (again.trace, behind.trace, behind.parent) == (first.trace, TRACE, PARENT)


@pytest.mark.slow
def test_a_sample_has_whole_traces_and_follows_the_sender(kafka, endpoint, app, collector):
    topic, values = kafka.family(), [str(number) for number in range(200)]
    app.config["tracing"]["sample"] = 0.5
    for value in values:
        endpoint.fail(value, times=1)
    worker = app.start(consumers={"flow": calling(app, topic)})
    kafka.send(topic, *["unwanted"] * 20, headers=[("traceparent", f"00-{PARENT * 2}-{PARENT}-00")])
    kafka.send(topic, *["wanted"] * 20, headers=[("traceparent", f"00-{TRACE}-{PARENT}-01")])
    kafka.send(topic, *values)
    eventually(lambda: len(endpoint.done) == 240)
    worker.stop()
    firsts, retries = ([s.trace for s in collector.named(n)] for n in ("flow", "flow retry"))
    assert sorted(firsts) == sorted(retries + [TRACE] * 20) and 50 < len(retries) < 150
    assert endpoint.calls_of("unwanted")[0].headers["traceparent"].endswith("-00")


@pytest.mark.slow
def test_a_traced_script_is_still_reloaded(kafka, app, collector):
    app.config["reload-scripts"] = True
    worker = app.consume(kafka.family())
    app.write("call.js", "function callService() {}")
    eventually(lambda: "Reloaded: flow" in worker.log)


@pytest.mark.slow
def test_a_collector_that_hangs_holds_up_no_flow_and_no_stop(kafka, app, collector, monkeypatch):
    collector.hangs = True
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hush")
    topic, steps = kafka.family(), [{"attributes": {"a": "b"}}] * 4
    worker = app.start(consumers={"flow": {"topic": topic, "steps": steps}})
    kafka.send(topic, *["x"] * 3000)
    app.drain(topic)
    full = worker.megabytes
    kafka.send(topic, *["x"] * 20_000)  # Their 100,000 spans would take over 200 MB.
    app.drain(topic, seconds=300)
    assert worker.megabytes < full + 60
    eventually(lambda: "does not answer within 5 s" in str(worker.get("/readyz").json()))
    assert worker.get("/readyz").ok and collector.calls[0].headers["Authorization"] == "Bearer hush"
    collector.hangs = False
    eventually(
        lambda: "Resolved: The collector" in worker.log and "spans were dropped" in worker.log
    )
    assert worker.log.count("WARNING The collector") == 1 and "hush" not in worker.log
    collector.hangs, sent = True, len(collector.calls)
    kafka.send(topic, *["x"] * 3000)
    eventually(lambda: len(collector.calls) > sent)
    app.drain(topic)
    worker.stop()  # Eight batches of 5 s each would have it killed.


@pytest.mark.slow
def test_check_says_what_is_wrong_with_the_collector(app, collector):
    def said(url):
        file = app.file(tracing={"endpoint": url})
        return metroline("check", "-c", file, env=os.environ | {"no_proxy": "*"}).stdout

    assert f"{collector.url}/v1/traces takes spans" in said(f"{collector.url}/v1/traces/")
    assert "cannot be reached" in said(f"http://127.0.0.1:{free_port()}")
    collector.refusal = (404, {})
    assert "does not know that path" in said(f"{collector.url}/elsewhere")
    collector.refusal = (401, {})
    assert "refuses our login" in said(f"{collector.url}/elsewhere")


@pytest.mark.slow
def test_a_collector_with_a_private_authority_is_trusted_once_that_is_named(app, tmp_path):
    class Taking(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()

    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with HTTPServer(("127.0.0.1", 0), Taking) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        file = app.file(tracing={"endpoint": f"https://127.0.0.1:{server.server_port}"})
        before = metroline("check", "-c", file).stdout
        trust = {"OTEL_EXPORTER_OTLP_CERTIFICATE": str(tmp_path / "ca.pem")}
        after = metroline("check", "-c", file, env=os.environ | trust).stdout
        server.shutdown()
    assert "is not trusted. Set OTEL_EXPORTER_OTLP_CERTIFICATE" in before
    assert "/v1/traces takes spans" in after


@pytest.mark.slow
def test_a_steps_own_header_wins_and_reprocessing_joins_the_trace(kafka, endpoint, app, collector):
    topic, own = kafka.family(), f"00-{TRACE}-{PARENT}-01"
    headers = {"headers": {"traceparent": own}}
    steps = [{"http": {"url": endpoint.url} | headers}, {"publish": {"topic": unique()} | headers}]
    worker = app.with_tables().start(consumers={"flow": {"topic": topic, "steps": steps}})
    kafka.send(topic, "x")
    [record] = kafka.await_records(steps[1]["publish"]["topic"])
    assert endpoint.calls[0].headers.getall("traceparent") == [own]
    assert record.headers == [("traceparent", own.encode())]
    asked = {"since": "2000-01-01T00:00:00Z", "as-new": True}
    eventually(lambda: worker.post("/api/flows/flow/reprocess", asked).ok)
    assert collector.named("flow reprocess")[0].trace == collector.named("flow")[0].trace
