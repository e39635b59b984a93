"""An engine that hides or forbids things: `delivery: once` holds, or says that it cannot."""

import json
from contextlib import closing

import pytest
from aiohttp import web

from harness import eventually
from harness.engine import RIGHTS, Engine
from harness.engine_proxy import EngineProxy
from harness.manual import ROOT
from harness.project import check_kind
from harness.worker import metroline

ALL_CALLS = """function callService(context) {
    const process = api.process.v1.byInstanceId(api.process.v1.startProcess('p'));
    process.getUserTaskInfo();
    process.correlateMessage('m');
}"""
#: It fails after the call, so the call is repeated.
WAKE_AND_FAIL = """function callService(context) {
    const process = api.process.v1.byInstanceId(context.getMessage().value);
    process.correlateMessage('get-notification');
    throw new Error('woke ' + process.getProcessInfo().name());
}"""


def findings(app, bpms, script=ALL_CALLS, level="problem"):
    consumers = {"flow": {"topic": "t", "script": app.write("calls.js", script)}}
    file = app.file(consumers=consumers, bpms=bpms)
    return [one.text for one in check_kind(file, "bpms") if one.level == level]


def start(app, kafka, bpms):
    topic = kafka.family(retries=1)
    app.config["bpms"] = bpms
    script = app.write("wake.js", WAKE_AND_FAIL)
    return topic, app.with_tables().consume(topic, script=script, retry={"max-attempts": 2})


def warnings(worker):
    ready = eventually(lambda: (answer := worker.get("/readyz")).ok and answer)
    return " ".join(ready.json()["warnings"])


def test_the_manuals_rights_are_enough_and_check_names_each_that_is_missing(engine, app):
    key = engine.define()
    engine.begin(key, variables={"a": {"value": 1}})
    manual = (ROOT / "docs/engine.md").read_text()
    assert findings(app, engine.user(key=key)) == []
    for right in (*RIGHTS, "CREATE"):
        assert f"`{right}`" in manual
        [problem] = findings(app, engine.user(without=[right], key=key))
        where = "ProcessInstance *" if right == "CREATE" else f"ProcessDefinition {key}"
        assert f"lacks {right} on {where}" in problem


def test_check_asks_only_for_the_rights_that_are_used(engine, app):
    key = engine.define()
    waker = engine.user(set(RIGHTS) - {"READ", "UPDATE_INSTANCE"}, key) | {"delivery": "direct"}
    assert findings(app, waker, WAKE_AND_FAIL) == []
    [problem] = findings(app, waker | {"password": "wrong"})
    assert "refuses our credentials (401)" in problem


@pytest.mark.slow
def test_check_fails_on_a_right_that_is_revoked_for_one_process(kafka, engine, app):
    key, bpms = engine.define(), engine.user()
    engine.grant(bpms, ["READ_HISTORY"], key, revoke=True)
    consumers = {"flow": {"topic": kafka.family(), "script": "call.js"}}
    ended = metroline("check", "--json", "-c", app.file(consumers=consumers, bpms=bpms))
    [problem] = [f["text"] for f in json.loads(ended.stdout)["findings"] if f["level"] == "problem"]
    assert ended.returncode == 1 and f"lacks READ_HISTORY on ProcessDefinition {key}." in problem


def test_a_worker_names_missing_rights_and_goes_on(kafka, engine, app):
    key, fixed, hidden = engine.define(loop=True), engine.define(), engine.define()
    bpms = engine.user(["READ_HISTORY"], key)
    engine.grant(bpms, ["READ_INSTANCE", "READ_HISTORY"], fixed)
    engine.grant(bpms, ["UPDATE_INSTANCE", "READ_HISTORY"], hidden)
    topic, worker = start(app, kafka, bpms)
    said = f"lacks READ_HISTORY on ProcessDefinition {key}"
    eventually(lambda: said in warnings(worker))
    assert said in worker.log and said in str(worker.get("/api/flows").json()["problems"])

    instances = [engine.begin(one) for one in (key, fixed, hidden)]
    kafka.send(topic, *instances)
    errors = {r.value.decode(): r.error for r in kafka.await_records(f"{topic}-dlt", 3)}
    woken, forbidden, unseen = map(errors.get, instances)
    assert "woke Test case" in woken and engine.times_woken(instances[0]) == 1
    assert f"UPDATE_INSTANCE on ProcessDefinition {fixed}" in forbidden
    assert "password" not in forbidden
    assert f"Grant READ_INSTANCE on ProcessDefinition {hidden}" in unseen


@pytest.mark.slow
def test_a_right_that_is_taken_away_later_is_noticed_and_so_is_its_return(kafka, engine, app):
    key = engine.define(loop=True)
    bpms = engine.user(["READ_HISTORY"], key)
    granted = engine.grant(bpms, ["READ_HISTORY"])
    topic, worker = start(app, kafka, bpms)
    kafka.send(topic, engine.begin(key))
    kafka.await_records(f"{topic}-dlt")
    assert warnings(worker) == ""
    engine.call("DELETE", f"authorization/{granted}")
    kafka.send(topic, engine.begin(key))
    eventually(lambda: "lacks READ_HISTORY" in warnings(worker))
    engine.grant(bpms, ["READ_HISTORY"])
    eventually(lambda: warnings(worker) == "")


class Gateway(EngineProxy):
    """It lets through only what is needed to wake a process."""

    async def _answer(self, request):
        if "/authorization" in request.path:
            return web.json_response({"unknown": "route"})
        if "rest/variable-instance" in request.path:
            return web.Response(status=403)
        return await super()._answer(request)


@pytest.mark.slow
def test_a_gateway_that_hides_the_rights_stops_nothing_and_is_warned_of(kafka, engine, app):
    with closing(Gateway(engine)) as gateway:
        bpms = engine.bpms | {"url": f"{gateway.url}/engine-rest"}
        assert findings(app, bpms) == []
        assert "are not known" in findings(app, bpms, level="warning")[0]
        topic, worker = start(app, kafka, bpms)
        kafka.send(topic, instance := engine.begin(engine.define(loop=True)))
        assert "woke Test case" in kafka.await_records(f"{topic}-dlt")[0].error
        assert engine.times_woken(instance) == 1
        eventually(lambda: "not known whether `delivery: once` holds" in warnings(worker))


@pytest.fixture
def other_engine(tmp_path):
    engines = []

    def start(settings, **options):
        engines.append(engine := Engine(folder=tmp_path / "engine", settings=settings, **options))
        engine.start()
        engine.wait()
        return engine

    yield start
    for engine in engines:
        engine.child.kill()


@pytest.mark.slow
@pytest.mark.parametrize("login", [True, False])
def test_a_history_that_keeps_no_variables_is_named(login, other_engine, kafka, app):
    engine = other_engine({"history-level": "activity"}, login=login)
    bpms, key = engine.bpms if login else {"url": engine.url}, engine.define(loop=True)
    assert findings(app, bpms) == []
    assert "history level cannot be told" in findings(app, bpms, level="warning")[0]
    topic, worker = start(app, kafka, bpms)
    kafka.send(topic, instance := engine.begin(key))
    eventually(lambda: "history level is below `audit`" in warnings(worker))
    kafka.await_records(f"{topic}-dlt")
    assert engine.times_woken(instance) == 1
    [problem] = findings(app, bpms)
    assert "history level is below `audit`" in problem
    assert findings(app, bpms | {"delivery": "direct"}) == []


@pytest.mark.slow
def test_an_engine_with_no_history_and_no_rights_is_named(other_engine, kafka, app):
    engine = other_engine({"history-level": "none", "authorization.enabled": "false"})
    bpms = engine.user(without=RIGHTS[1:])
    [problem] = findings(app, bpms)
    assert "history level is `none`" in problem
    topic, worker = start(app, kafka, bpms)
    eventually(lambda: "history level is `none`" in warnings(worker))
    kafka.send(topic, engine.begin(engine.define(loop=True)))
    assert "woke Test case" in kafka.await_records(f"{topic}-dlt")[0].error


@pytest.mark.slow
def test_a_right_of_its_own_for_variables_is_named(other_engine, kafka, app):
    setting = "generic-properties.properties.enforce-specific-variable-permission"
    engine = other_engine({setting: "true"})
    topic, worker = start(app, kafka, engine.bpms)
    kafka.send(topic, engine.begin(engine.define()))
    eventually(lambda: "READ_HISTORY_VARIABLE" in warnings(worker))
