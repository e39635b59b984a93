"""Services that are down, limited, or behind a login."""

from collections import Counter

import pytest
from aiohttp import web

from harness import eventually, never
from harness.engine import Engine
from harness.oauth import OAuthServer
from harness.worker import metroline

DOWN = (503, {})


def numbers(count):
    return [str(n) for n in range(count)]


def used_no_attempt(kafka, topic):
    return kafka.ends(f"{topic}-retry-0") + kafka.ends(f"{topic}-dlt") == [0] * (
        2 * kafka.partitions(topic)
    )


def test_an_outage_through_a_restart_uses_no_attempt_and_spares_other_flows(kafka, endpoint, app):
    topic, other, out = kafka.family(2), kafka.family(), kafka.topic()
    app.call_service(topic).config["consumers"]["other"] = {
        "topic": other,
        "steps": [{"publish": {"topic": out}}],
    }
    endpoint.refusal = DOWN
    kafka.send(topic, *numbers(2000), keys=500)
    for is_restarted in (False, True):
        before, worker = len(endpoint.calls), app.start()
        eventually(lambda: worker.service("crm")["state"] == "down")  # noqa: B023
        eventually(lambda: len(endpoint.calls) >= before + 64 + 4)  # noqa: B023
        assert worker.get("/readyz").ok
        if not is_restarted:
            worker.stop()
            assert "cut off" not in worker.log
    assert worker.flow("flow")["reason"] == "The service crm is down: it answers 503."
    kafka.send(other, "passes")
    kafka.await_records(out)
    assert len(endpoint.calls) < 250 and len(set(endpoint.values[-3:])) == 3
    endpoint.refusal = None
    app.drain(topic)
    assert sorted(endpoint.done) == sorted(numbers(2000)) and used_no_attempt(kafka, topic)
    for key in range(500):
        assert [n for n in map(int, endpoint.done) if n % 500 == key] == [*range(key, 2000, 500)]
    assert worker.service("crm")["state"] == "up"


def test_the_steps_before_the_call_run_once_and_a_trigger_waits_too(kafka, endpoint, app):
    topic, strict, out = kafka.family(retries=0), kafka.topic(), kafka.topic()
    steps = [{"publish": {"topic": out}}, {"http": {"service": "crm"}}]
    flow = {"steps": steps, "retry": {"max-attempts": 1}, "concurrency": 2}
    app.call_service(topic, flow=flow).config["triggers"] = {"t": {"topic": strict, "steps": steps}}
    endpoint.refusal = DOWN
    worker = app.start()
    kafka.send(topic, *numbers(20))
    eventually(lambda: worker.service("crm")["state"] == "down")
    kafka.send(strict, "a", "b")
    eventually(lambda: "a" in endpoint.values)
    assert worker.flow("t")["state"] == "waiting"
    endpoint.refusal = None
    app.drain(topic, strict)
    assert sorted(r.value.decode() for r in kafka.read(out)) == sorted([*numbers(20), "a", "b"])
    assert kafka.read(f"{topic}-dlt") == []


@pytest.mark.parametrize("count", [1, 8], ids=["one", "enough for an outage"])
def test_bad_messages_end_in_the_dlt_and_do_not_stop_their_flow(kafka, endpoint, app, count):
    topic, bad = kafka.family(), [f"bad {n}" for n in range(count)]
    for value in bad:
        endpoint.fail(value)
    worker = app.call_service(topic).start()
    kafka.send(topic, *bad)
    if count > 1:
        eventually(lambda: worker.service("crm")["state"] == "down")
        kafka.send(topic, "good")
    assert sorted(r.value.decode() for r in kafka.await_records(f"{topic}-dlt", count)) == bad
    assert worker.log.count("crm is down") == (count > 1)


def test_a_rejected_status_is_not_retried_and_the_reply_has_its_headers(kafka, endpoint, app):
    async def answer(request, call):
        return web.Response(status=int(call.value), headers={"ETag": request.query["q"]})

    endpoint.routes["/api/a b"] = answer
    topic, out = kafka.family(), kafka.topic()
    call = {"service": "crm", "path": "/{{ key }}", "query": {"q": "x&{{ key }}"}, "save-as": "r"}
    steps = [{"http": call}, {"publish": {"topic": out, "value": "{{ vars.r.headers.etag }}"}}]
    service = {"url": f"{endpoint.url}/api", "reject": [422], "token": "t", "headers": {"x-a": "1"}}
    app.call_service(topic, service, {"steps": steps}).start()
    kafka.send(topic, "422", "200", key="a b")
    assert [r.value for r in kafka.await_records(out)] == [b"x&a b"]
    assert "crm answers 422" in kafka.await_records(f"{topic}-dlt")[0].error
    assert [(c.headers["Authorization"], c.headers["X-A"]) for c in endpoint.calls] == [
        ("Bearer t", "1")
    ] * 2


@pytest.mark.slow
def test_workers_share_a_rate_while_one_joins_and_dies(kafka, endpoint, app):
    topic = kafka.family(2)
    kafka.send(topic, *numbers(2000), keys=500)
    first = app.call_service(topic, {"rate": "20/s", "concurrency": 4}).start()
    second = app.start()
    eventually(lambda: min(first.handled("flow"), second.handled("flow")) > 30)
    second.kill()
    before = len(endpoint.calls)
    eventually(lambda: len(endpoint.calls) > before + 60)
    calls = list(endpoint.calls)
    # A busy machine can bunch calls on their way, but never add to them.
    assert len(calls) <= 20 * (calls[-1].started - calls[0].started) + 8
    assert endpoint.most_at_once() <= 8 and used_no_attempt(kafka, topic)


@pytest.mark.slow
def test_retry_after_holds_all_calls_and_one_token_serves_them(kafka, endpoint, app):
    topic = kafka.family()
    with OAuthServer() as oauth:
        worker = app.call_service(topic, {"oauth2": oauth.settings}).start()
        endpoint.refusal = (429, {"Retry-After": "3"})
        kafka.send(topic, *numbers(200))
        eventually(lambda: worker.service("crm")["state"] == "limited")
        endpoint.refusal = None
        app.drain(topic)
    refused = [call for call in endpoint.calls if call.status == 429]
    later = [call for call in endpoint.calls if call.started > refused[0].ended + 2.9]
    assert len(endpoint.calls) - len(later) <= 64 and oauth.requests == 1
    assert sorted(endpoint.done) == sorted(numbers(200)) and used_no_attempt(kafka, topic)


@pytest.mark.slow
def test_tokens_that_end_or_are_revoked_under_load_cost_no_attempt(kafka, endpoint, app):
    topic, seen, revoked = kafka.family(), Counter(), set()

    async def guarded(request, call):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        seen[token] += 1
        call.status = 204 if oauth.is_valid(token) and token not in revoked else 401
        return web.Response(status=call.status)

    endpoint.routes["/events"] = guarded
    with OAuthServer(seconds=2) as oauth:
        app.call_service(topic, {"oauth2": oauth.settings, "rate": "50/s"}).start()
        kafka.send(topic, *numbers(300))
        eventually(lambda: len(seen) == 2)
        revoked.update(seen)
        app.drain(topic)
    assert sorted(endpoint.done) == sorted(numbers(300)) and used_no_attempt(kafka, topic)
    assert 3 <= len(seen) == oauth.requests < 30


@pytest.mark.slow
def test_a_refused_login_is_an_outage_with_its_reason_and_no_secret(kafka, endpoint, app):
    topic = kafka.family()
    with OAuthServer() as oauth:
        app.call_service(topic, {"oauth2": oauth.settings | {"client-secret": "s3cr3t-wrong"}})
        checked, worker = metroline("check", "-c", app.file()), app.start()
        kafka.send(topic, "x")
        eventually(lambda: oauth.requests > 3)
    reason = worker.service("crm")["reason"]
    for text in (reason, worker.log, checked.stdout):
        assert "invalid_client" in text and "s3cr3t" not in text
    assert checked.returncode == 1 and "The service crm: its login fails" in checked.stdout
    assert endpoint.calls_of("x") == [] and used_no_attempt(kafka, topic)


@pytest.mark.slow
def test_an_absurd_retry_after_is_named_holds_up_no_stop_and_ends_on_resume(kafka, endpoint, app):
    topic = kafka.family()
    endpoint.refusal = (503, {"Retry-After": "9" * 400})
    kafka.send(topic, "x")
    for is_resumed in (False, True):
        worker = app.call_service(topic).start()
        eventually(lambda: "Retry-After of more than an hour" in worker.log)  # noqa: B023
        if not is_resumed:
            worker.stop()
    endpoint.refusal = None
    never(lambda: endpoint.done, seconds=1)
    assert worker.cli("flow", "resume", "flow").returncode == 0
    app.drain(topic)
    assert "cut off" not in app.workers[0].log and used_no_attempt(kafka, topic)


@pytest.mark.slow
def test_waiting_for_the_engine_counts_towards_no_timeout_and_no_script_catches_it(
    kafka, endpoint, app
):
    topic = kafka.family()
    script = """function callService(context) {
        try { api.process.v1.byInstanceId('p').correlateMessage(context.getMessage().value); }
        catch (error) { }
    }"""
    app.with_tables().config["bpms"] |= {"rate": "10/s", "outage": {"probe-every": "500ms"}}
    endpoint.refusal = DOWN
    worker = app.consume(topic, script=app.write("own.js", script), limits={"timeout": "2s"})
    kafka.send(topic, *numbers(40))
    eventually(lambda: len(endpoint.calls) > 9 and worker.service("bpms")["state"] == "down")
    endpoint.refusal = None
    app.drain(topic)
    assert sorted(endpoint.done) == sorted(numbers(40)) and used_no_attempt(kafka, topic)


@pytest.mark.slow
def test_the_real_engine_is_stopped_and_started_and_each_process_is_woken_once(
    kafka, app, tmp_path
):
    engine, topic = Engine(folder=tmp_path / "engine", keeps_data=True), kafka.family(2)
    script = """function callService(context) {
        api.process.v1.byInstanceId(context.getMessage().value).correlateMessage('get-notification');
    }"""
    engine.start()
    try:
        engine.wait()
        process = engine.define(loop=True)
        instances = [engine.begin(process) for _ in range(300)]
        app.with_tables().config["bpms"] = engine.bpms | {"outage": {"probe-every": "2s"}}
        worker = app.consume(topic, script=app.write("wake.js", script), concurrency=8)
        kafka.send(topic, *instances, keys=300)
        eventually(lambda: worker.handled("flow") > 20)
        engine.child.stop()
        eventually(lambda: worker.service("bpms")["state"] == "down")
        assert worker.get("/readyz").ok
        engine.start()
        engine.wait()
        app.drain(topic, f"{topic}-retry-0", f"{topic}-retry-1")
        assert kafka.read(f"{topic}-dlt") == []
        assert {engine.times_woken(instance) for instance in instances} == {1}
    finally:
        engine.child.kill()
