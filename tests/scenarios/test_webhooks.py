"""Webhooks, through real workers."""

import hmac
import json
import socket
import threading
from base64 import b64encode
from contextlib import suppress

import pytest
import requests
import trustme

from metroline.local.process import free_port
from metroline.sources import listener, webhook

from harness import eventually, never
from harness.doors import await_state, example, source_of

SECRET = "the partner's secret"


def post(url, body=b"{}", headers={}, **options):  # noqa: B006
    with requests.Session() as http:
        http.trust_env = False
        return http.post(url, body, headers=headers, timeout=30, **options)


def signed(body, form=bytes.hex):
    return {"X-Signature": form(hmac.digest(SECRET.encode(), body, "sha256"))}


def partner(app, port):
    replacing = {"8443": port, "${file:secrets/hook}": SECRET}
    calls, _ = example(
        app, "webhooks.md", "X-Signature", ["partner-calls", "partner-orders"], replacing
    )
    return app.kafka.topic(2, calls), f"http://127.0.0.1:{port}/hooks/partner"


def plain(app, **http):
    port, topic = free_port(), app.kafka.topic(2)
    hook = {"http": {"listen": f"127.0.0.1:{port}", **http}, "to": topic}
    app.with_tables().config["sources"] = {"hook": hook}
    return topic, f"http://127.0.0.1:{port}"


def answer_to(port, sent):
    with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
        connection.sendall(sent)
        with suppress(ConnectionResetError):
            return connection.recv(1000)
    return b""


def test_the_manuals_webhook_responds_and_refuses_what_is_not_right(kafka, app, shorten):
    shorten(webhook, STALL_SECONDS=0.3)
    shorten(listener, STALL_SECONDS=0.3)
    calls, url = partner(app, port := free_port())
    worker, body = app.start(), b'{"order": "A-1"}'
    forms = (bytes.hex, b64encode, lambda digest: f"sha256={digest.hex().upper()}")
    eventually(lambda: len(kafka.members(app.id)) == 1)
    for form in forms:
        reply = post(url, body, signed(body, form) | {"Cookie": "a=b"})
        assert (reply.status_code, reply.json()) == (201, {"order": "A-1"})

    large = b"x" * 1_000_001
    assert post(url, body, signed(b"another")).status_code == 401
    assert post(url, body).status_code == 401
    assert post(url, large, signed(large)).status_code == 413
    assert post(url, iter([large]), signed(large)).status_code == 413
    assert post(url, b"Kowalska", signed(b"Kowalska")).status_code == 422
    for path in ("/api/flows", "/", "/metrics", "/internal/ask"):
        assert post(f"http://127.0.0.1:{port}{path}").status_code == 404
    head = b"POST /hooks/partner HTTP/1.1\r\nHost: a\r\nX-Signature: 0\r\n"
    assert answer_to(port, head + b"Content-Length: 9\r\n\r\n{").startswith(b"HTTP/1.1 408")
    assert answer_to(port, head) == b""
    assert b"100 Continue" in answer_to(
        port, head + b"Expect: 100-continue\r\nContent-Length: 9\r\n\r\n"
    )

    records = kafka.await_records(calls, 3)
    assert {(one.key, one.value) for one in records} == {(b"A-1", body)}
    assert [name for name, _ in records[0].headers] == ["metroline_reply-to"]
    assert (source_of(worker)["written"], source_of(worker)["state"]) == (3, "running")

    assert worker.cli("flow", "pause", "partner").returncode == 0
    assert post(url, body, signed(body)).status_code == 503
    assert "The source partner is paused" in worker.cli("status").stdout
    worker.post("/api/flows/partner/resume", {})
    assert post(url, body, signed(body)).status_code == 201
    assert 'metroline_source_written_total{source="partner"} 4.0' in worker.get("/metrics").text
    worker.stop()
    assert "Kowalska" not in worker.log


@pytest.mark.slow
def test_a_reply_comes_back_from_another_worker(kafka, app):
    ports = [free_port(), free_port()]
    calls, url = partner(app, ports[0])
    first = app.start()
    app.config["sources"]["partner"]["http"]["listen"] = f"127.0.0.1:{ports[1]}"
    second = app.start()
    eventually(lambda: len(set(kafka.owners(app.id, calls).values())) == 2)

    def all_are_answered():
        bodies = [json.dumps({"order": f"A-{n}"}).encode() for n in range(10)]
        return all(post(url, one, signed(one)).content == one.replace(b" ", b"") for one in bodies)

    eventually(all_are_answered)
    assert first.handled("partner-call") and second.handled("partner-call")


@pytest.mark.slow
def test_a_repeat_with_the_same_key_runs_a_durable_flow_once(kafka, app, endpoint):
    users = [{"name": name, "token": f"{name}'s token"} for name in ("bank", "shop")]
    topic, url = plain(app, users=users)
    steps = [{"name": "pay", "http": {"url": f"{endpoint.url}/pay"}}]
    app.start(consumers={"pay": {"topic": topic, "durable": True, "steps": steps}})
    key = {"Idempotency-Key": "7"}
    assert post(url, b"wrong", key, auth=("bank", "shop's token")).status_code == 401
    for _ in range(5):
        assert post(url, b"bank", key, auth=("bank", "bank's token")).status_code == 202
    assert post(url, b"shop", key | {"Authorization": "Bearer shop's token"}).status_code == 202
    app.drain(topic)
    eventually(lambda: len(endpoint.done) == 2)
    never(lambda: len(endpoint.done) > 2)
    assert sorted(endpoint.done) == ["bank", "shop"]
    assert {one.header("http.user") for one in kafka.await_records(topic, 6)} == {b"bank", b"shop"}


@pytest.mark.slow
def test_it_shares_its_port_with_no_program_and_lets_in_only_a_known_certificate(kafka, app):
    ours, other = trustme.CA(), trustme.CA()
    files = {"ca": ours.cert_pem}
    for name, issuer in (("server", ours), ("good", ours), ("bad", other)):
        files[name] = issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    for name, pem in files.items():
        pem.write_to_path(app.folder / name)
    topic, url = plain(app, tls={"cert-file": "server", "ca-file": "ca"})
    with socket.create_server(("127.0.0.1", int(url.rpartition(":")[2])), reuse_port=True):
        worker = app.start(ready=False)
        eventually(lambda: "cannot listen" in worker.reasons)
    worker.await_ready()
    url, trust = url.replace("http", "https"), str(app.folder / "ca")
    assert post(url, verify=trust, cert=str(app.folder / "good")).status_code == 202
    for certificate in (None, str(app.folder / "bad")):
        with pytest.raises(requests.ConnectionError):
            post(url, verify=trust, cert=certificate)
    kafka.await_records(topic, 1)


@pytest.mark.slow
def test_every_request_that_got_202_is_on_the_topic_through_kills(app, spare):
    app.kafka, app.broker["servers"] = spare, spare.address
    topic, url = plain(app)
    worker, accepted, statuses, is_over = app.start(), [], set(), threading.Event()
    assert post(url, headers={"Origin": "https://site.example"}).status_code == 403

    def send(sender):
        for number in range(10**9):
            with suppress(requests.ConnectionError):
                statuses.add(status := post(url, body := f"{sender} {number}".encode()).status_code)
                accepted.extend([body] * (status == 202))
            if is_over.wait(0.002):
                return

    def await_more():
        count = len(accepted)
        eventually(lambda: len(accepted) > count + 200)

    senders = [threading.Thread(target=send, args=[n]) for n in range(4)]
    try:
        for one in senders:
            one.start()
        await_more()
        worker.kill()
        worker = app.start()
        await_more()
        statuses.clear()
        spare.server.child.kill()
        eventually(lambda: 503 in statuses)
        spare.server.start()
        await_more()
        await_state(worker, "running")
        worker.stop()
    finally:
        is_over.set()
        for one in senders:
            one.join()
    assert statuses == {202, 503}
    assert set(accepted) <= {one.value for one in spare.read(topic)}
