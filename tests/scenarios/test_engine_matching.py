"""Business keys, correlation keys, tenants and types, against the real process engine."""

import json
from contextlib import closing
from datetime import datetime

import pytest

from harness import eventually, processes
from harness.engine_proxy import EngineProxy
from harness.kafka import unique
from harness.manual import ROOT, save_files
from harness.project import check_kind

pytestmark = pytest.mark.xdist_group("engine")

#: With `once`, every message is delivered a second time after all its calls have succeeded.
OBEY = """const process = api.process.v1, typed = Variables.typed;
function callService(context) {
    const message = context.getMessage();
    eval(message.value);
    if (message.attempt < %d) throw new Error('again');
}"""


@pytest.fixture(scope="module")
def tenants(engine):
    bpms = engine.user()
    return bpms, processes.tenant_of(engine, bpms), processes.tenant_of(engine, bpms)


@pytest.fixture(scope="module", params=["once", pytest.param("direct", marks=pytest.mark.slow)])
def run(request, shared_app, kafka, tenants):
    """Run a piece of a script as a message, and return the error that it ends with, or None."""
    deliveries = 2 if request.param == "once" else 1
    topic, endpoint = kafka.family(retries=deliveries - 1), shared_app.endpoint
    script = shared_app.write("obey.js", OBEY % deliveries)
    report = {"url": endpoint.url + "/{{ key }}"}
    consumer = {
        "topic": topic,
        "steps": [{"script": script}, {"http": report | {"body": None}}],
        "on-failure": [{"http": report | {"body": "{{ error.message }}"}}],
        "retry": {"max-attempts": deliveries, "initial-interval": 1},
    }
    bpms = tenants[0] | {"delivery": request.param}
    worker = shared_app.start(consumers={"flow": consumer}, bpms=bpms)

    def run(code):
        kafka.send(topic, code, key=(key := unique("key")))
        [call] = eventually(lambda: [one for one in endpoint.calls if one.path == f"/{key}"])
        return call.value or None

    run.worker = worker
    yield run
    worker.stop()


def wake(case, rest="", among="null"):
    return f"process.byBusinessKey('{case}', {among}).correlateMessage('offer', {rest});"


def banks(*names):
    info = {"objectTypeName": "java.util.ArrayList", "serializationDataFormat": "application/json"}
    return {"banks": {"type": "Object", "value": json.dumps(names), "valueInfo": info}}


def still_waiting(engine, instance):
    query = {"processInstanceIdIn": instance, "variableName": "bank", "maxResults": 50}
    return sorted(one["value"] for one in engine.call("GET", "variable-instance", params=query))


def test_a_business_key_wakes_its_instance_once(run, engine):
    key, case = processes.define(engine, loop=True), unique("wniosek/ż %_")
    meant, other = (engine.begin(key, businessKey=one) for one in (case, case + "0"))
    code = f"if (process.byBusinessKey('{case}').getProcessInfo().id() !== '{meant}') throw 'who?'"
    assert run(wake(case, "{a: 1}") + code) is None
    assert (engine.times_woken(meant), engine.times_woken(other)) == (1, 0)
    assert engine.variables(meant) == {"a": ("Integer", 1)}


def test_a_repeat_does_not_wake_the_next_instance_with_that_business_key(run, engine):
    key, case = processes.define(engine), unique("case")
    engine.begin(key, businessKey=case)
    assert run(wake(case) + f"process.startProcess('{key}', {{businessKey: '{case}'}})") is None
    assert sorted(one["state"] for one in engine.instances(key)) == ["ACTIVE", "COMPLETED"]


def test_a_business_key_that_fits_none_or_several_wakes_none_and_says_why(run, engine):
    key, case = engine.define("offer", prepare=True), unique("case")
    assert "UnknownProcess" in run(wake(case))
    first = engine.begin(key, businessKey=case)
    assert "MessageNotReadyToProcessException" in run(wake(case))
    engine.complete_task(first)
    second = engine.begin(key, businessKey=case)
    assert "there are several process instances" in run(wake(case))
    assert "there are several" in run(f"process.byBusinessKey('{case}').getProcessInfo()")
    engine.complete_task(second)
    assert "not clear which one to wake" in run(wake(case))
    assert (engine.times_woken(first), engine.times_woken(second)) == (0, 0)
    engine.call("DELETE", f"process-instance/{second}")
    engine.call("PUT", f"process-instance/{first}/suspended", json={"suspended": True})
    assert "ProcessSuspended" in run(wake(case))
    engine.call("DELETE", f"process-instance/{first}")
    assert "ProcessFinished" in run(wake(case))
    assert case not in run.worker.log


@pytest.mark.parametrize("local", ["null", "{rate: typed(7, 'Double')}"])
def test_correlation_keys_wake_one_of_a_multi_instance_step_once(run, engine, local):
    key = processes.define(engine, for_each_bank=True, loop=True)
    instance = engine.begin(key, variables=banks("a", "b"))

    def offer(keys):
        options = f"{{localCorrelationKeys: {keys}, localVariables: {local}}}"
        return run(f"process.byInstanceId('{instance}').correlateMessage('offer', null, {options})")

    assert "in several places" in offer("null")
    assert "not waiting for offer with these values of bank" in offer("{bank: 'c'}")
    assert "the correlation key bank must be" in offer("{bank: undefined}")
    assert offer("{bank: 'b'}") is None
    assert still_waiting(engine, instance) == ["a"]
    assert offer("{bank: 'a'}") is None  # The step begins again, so a repeat would find a wait.
    assert still_waiting(engine, instance) == ["a", "b"]
    query = {"processInstanceId": instance, "variableName": "rate", "maxResults": 50}
    rates = engine.call("GET", "history/variable-instance", params=query)
    assert [(one["value"], one["activityInstanceId"][:5]) for one in rates] == (
        [] if local == "null" else [(7.0, "wait:")] * 2
    )


def test_two_tenants_with_one_process_key_are_told_apart(run, engine, tenants):
    (_, retail, business), key, case = tenants, unique("process"), unique("case")
    for tenant in (retail, business):
        processes.define(engine, key, tenant=tenant, loop=True)
    assert "Name one in bpms.tenant, or as tenantId" in run(f"process.startProcess('{key}')")
    start = f"process.startProcess('{key}', {{businessKey: '{case}', tenantId}})"
    assert run(f"for (const tenantId of ['{retail}', '{business}']) {start}") is None
    instances = {one["tenantId"]: one["id"] for one in engine.instances(key)}
    assert len(engine.instances(key)) == 2
    assert "not clear which one" in run(wake(case))
    assert run(wake(case, among=f"{{tenantId: '{business}'}}")) is None
    assert [engine.times_woken(instances[tenant]) for tenant in (retail, business)] == [0, 1]


def test_a_variable_has_the_type_that_it_is_given(run, engine):
    key, case = processes.define(engine, loop=True), unique("case")
    instance = engine.begin(key, businessKey=case)
    assert "the variable n is a Long, so it must be" in run(wake(case, "{n: typed(1.5, 'Long')}"))
    variables = """{double: typed(100, 'Double'), long: typed(7, 'Long'), big: 2n ** 62n + 1n,
        int: typed('7', 'Integer'), date: typed(new Date('2030-01-31T12:00:00.5Z'), 'Date'),
        none: typed(null, 'Date'), money: Decimal('90071992547409.93'),
        bytes: typed(new Uint8Array([0, 255]), 'Bytes'), list: typed(['a', 1], 'List'),
        json: typed({long: 'ż'.repeat(5000)}, 'Json')}"""
    assert run(wake(case, variables)) is None
    path = f"process-instance/{instance}/variables"
    found = engine.call("GET", path, params={"deserializeValues": "false"})
    found = {n: (v["type"], v["value"]) for n, v in found.items() if "metroline_" not in n}
    kind, date = found.pop("date")
    assert (kind, datetime.fromisoformat(date).timestamp()) == ("Date", 1896091200.5)
    assert found == {
        "double": ("Double", 100.0),
        "long": ("Long", 7),
        "big": ("Long", 2**62 + 1),
        "int": ("Integer", 7),
        "none": ("Date", None),
        "money": ("String", "90071992547409.93"),
        "bytes": ("Bytes", "AP8="),
        "list": ("Object", '["a",1]'),
        "json": ("Json", '{"long":"' + "ż" * 5000 + '"}'),
    }
    assert engine.times_woken(instance) == 1


def test_check_warns_of_a_tenant_that_shows_no_process(engine, app, tenants):
    bpms, retail, _ = tenants
    processes.define(engine, tenant=retail)

    def warnings(tenant):
        file = app.file(bpms=bpms | {"tenant": tenant}, consumers=consumers)
        return [one.text for one in check_kind(file, "bpms") if "tenant" in one.text]

    consumers = {"flow": {"topic": "t", "script": "call.js"}}
    assert warnings(retail) == []
    [warning] = warnings("retial")
    assert "no process of the tenant retial" in warning


@pytest.mark.slow
def test_the_manuals_script_keeps_to_its_tenant_and_takes_effect_once_through_a_kill(
    kafka, engine, app, tenants
):
    (bpms, retail, business), key, names = tenants, unique("process"), ("a", "b", "c")
    cases, instances = [unique("case") for _ in range(12)], {}
    for tenant in (retail, business):
        processes.define(engine, key, tenant=tenant, for_each_bank=True, loop=True)
        path = f"process-definition/key/{key}/tenant-id/{tenant}/start"
        instances[tenant] = [
            engine.call("POST", path, json={"businessKey": case, "variables": banks(*names)})["id"]
            for case in cases
        ]
    save_files(ROOT / "docs/engine.md", app.folder)
    topic, offer = kafka.family(), {"rate": 7, "until": "2030-01-31"}
    offers = [offer | {"application": case, "bank": bank} for case in cases for bank in names]
    kafka.send(topic, *map(json.dumps, offers))
    app.config["bpms"] = bpms | {"tenant": retail}
    # No message gets past the second step, so all are delivered again.
    app.endpoint.held.add("stop")
    steps = [{"script": "scripts/offer.js"}, {"http": {"url": app.endpoint.url, "body": "stop"}}]
    app.config["consumers"] = {"flow": {"topic": topic, "steps": steps}}
    worker = app.start()
    eventually(lambda: len(app.endpoint.calls) >= len(offers) // 2)
    worker.kill()
    assert app.committed(topic) == 0
    app.endpoint.held.clear()
    app.start()
    app.drain(topic, f"{topic}-retry-0", f"{topic}-retry-1")
    assert kafka.read(f"{topic}-dlt") == []
    assert [engine.times_woken(one) for one in instances[retail]] == [3] * len(cases)
    assert [engine.times_woken(one) for one in instances[business]] == [0] * len(cases)
    assert engine.variables(instances[retail][0])["validUntil"][0] == "Date"


class LosesWhatWakes(EngineProxy):
    async def _answer(self, request):
        self.mood = "forgetful" if request.path.endswith(("/trigger", "/message")) else None
        return await super()._answer(request)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["null", "{localVariables: {a: 1}}"])
def test_a_call_whose_answer_is_lost_takes_effect_once(kafka, engine, app, options):
    key, case, topic = processes.define(engine, loop=True), unique("case"), kafka.family()
    instance = engine.begin(key, businessKey=case)
    with closing(LosesWhatWakes(engine)) as proxy:
        app.config["bpms"] = engine.bpms | {"url": f"{proxy.url}/engine-rest"}
        app.consume(topic, script=app.write("obey.js", OBEY % 1))
        kafka.send(topic, wake(case, f"null, {options}"))
        app.drain(topic, f"{topic}-retry-0", f"{topic}-retry-1")
    assert (engine.times_woken(instance), kafka.read(f"{topic}-dlt")) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize("delivery", ["once", "direct"])
def test_offers_that_race_in_one_step_need_no_second_attempt(delivery, kafka, engine, app):
    key, names = processes.define(engine, for_each_bank=True), "abcdef"
    topic, cases = kafka.family(retries=0), [unique("case") for _ in range(8)]
    for case in cases:
        engine.begin(key, businessKey=case, variables=banks(*names))
    save_files(ROOT / "docs/engine.md", app.folder)
    offer = {"rate": 7, "until": None}
    offers = [offer | {"application": case, "bank": bank} for case in cases for bank in names]
    kafka.send(topic, *map(json.dumps, offers))
    app.config["bpms"] = engine.bpms | {"delivery": delivery}
    app.consume(topic, script="scripts/offer.js", retry={"max-attempts": 1})
    app.drain(topic)
    assert [letter.error for letter in kafka.read(f"{topic}-dlt")] == []
    assert [found["state"] for found in engine.instances(key)] == ["COMPLETED"] * len(cases)
