"""Scripts against the real process engine."""

import json
import secrets

import pytest
from aiohttp import web

from harness import eventually
from harness.kafka import unique

pytestmark = pytest.mark.xdist_group("engine")

EXIMEE = """function callService(context) {
    const reply = JSON.parse(context.getMessage().value);
    api.process.v1.byInstanceId(reply.processInstanceId).correlateMessage('get-notification', null);
}"""
OBEY = "const process = api.process.v1; function callService(c) { eval(c.getMessage().value) }"


def reply(instance):
    return json.dumps({"processInstanceId": instance})


@pytest.fixture(scope="module", params=["once", "direct"])
def run(request, shared_app, kafka, engine):
    """Run a piece of a script as a message, and return its dead letter's error, or None."""
    topic = kafka.family(retries=0)
    consumer = {
        "topic": topic,
        "script": shared_app.write("obey.js", OBEY),
        "retry": {"max-attempts": 1},
    }
    bpms = engine.bpms | {"delivery": request.param}
    worker = shared_app.start(consumers={"flow": consumer}, bpms=bpms)

    def run(code):
        kafka.send(topic, code, key=code)
        shared_app.drain(topic)
        errors = [r.error for r in kafka.read(f"{topic}-dlt") if r.key == code.encode()]
        return errors[0] if errors else None

    yield run
    worker.stop()


def wake(instance, variables="null", name="get-notification"):
    return f"process.byInstanceId('{instance}').correlateMessage('{name}', {variables});"


def test_variables_keep_their_types(run, engine):
    instance = engine.begin(engine.define())
    variables = "{s: 'Zażółć 🙂 C:\\\\new', i: 7, l: 2**40, d: 1.5, b: true, n: null, o: {a: [1]}}"
    assert run(wake(instance, variables)) is None
    assert engine.variables(instance) == {
        "s": ("String", "Zażółć 🙂 C:\\new"),
        "i": ("Integer", 7),
        "l": ("Long", 2**40),
        "d": ("Double", 1.5),
        "b": ("Boolean", True),
        "n": ("Null", None),
        "o": ("String", '{"a":[1]}'),
    }


@pytest.mark.slow
def test_a_failure_says_which_case_it_was(run, engine):
    early = engine.begin(engine.define(prepare=True))
    finished, suspended, waiting = (engine.begin(engine.define()) for _ in range(3))
    engine.call("PUT", f"process-instance/{suspended}/suspended", json={"suspended": True})
    assert "MessageNotReadyToProcessException" in run(wake(early))
    assert "ProcessFinished" in run(wake(finished) + wake(finished))
    assert "ProcessSuspended" in run(wake(suspended))
    assert "UnknownProcess" in run(wake("no such id?"))
    assert "the variable long is 4,002 characters" in run(
        wake(waiting, "{long: '🙂'.repeat(2001)}")
    )
    assert "write api.process.v1.byInstanceId" in run(
        "process.correlateMessage('get-notification')"
    )
    assert "but got undefined" in run("process.byInstanceId(undefined).correlateMessage('x')")
    assert "no process definition nope" in run("process.startProcess('nope')")
    assert engine.times_woken(waiting) == 0


def test_a_process_is_started_and_asked_about(run, engine):
    key = engine.define("a/b ż?", prepare=True)
    code = f"""
        const id = process.startProcess('{key}', {{businessKey: 'case-1', variables: {{a: 'b'}}}});
        const p = process.byInstanceId(id).getProcessInfo();
        const t = process.byInstanceId(id).getUserTaskInfo();
        throw [p.id() === id, p.definitionKey(), p.name(), p.businessKey(),
               t.definitionKey(), t.name()].join()"""
    assert run(code).endswith(f"true,{key},Test case,case-1,prepare,Prepare")
    [instance] = [found["id"] for found in engine.instances(key)]
    assert engine.variables(instance) == {"a": ("String", "b")}
    engine.complete_task(instance)
    assert run(wake(instance, name="a/b ż?")) is None
    assert engine.times_woken(instance) == 1


def test_eximees_script_wakes_a_process_and_an_early_reply_is_retried(kafka, engine, app):
    topic = kafka.family()
    waiting, early = (
        engine.begin(engine.define()),
        engine.begin(engine.define(prepare=True, loop=True)),
    )
    app.config["bpms"] = engine.bpms
    retry = {"max-attempts": 100, "multiplier": 1}
    script = app.write("email-status.js", EXIMEE)
    worker = app.with_tables().consume(topic, script=script, retry=retry)
    kafka.send(topic, reply(waiting), reply(early))
    eventually(lambda: kafka.read(f"{topic}-retry-0"))
    engine.complete_task(early)
    eventually(lambda: "succeeded" in worker.log)
    app.drain(topic, f"{topic}-retry-0")
    assert (engine.times_woken(waiting), engine.times_woken(early)) == (1, 1)
    assert "WARNING" not in worker.log


def test_a_repeated_message_takes_effect_once_and_starts_nothing_by_accident(kafka, engine, app):
    topic, name = kafka.family(), unique("message")
    looping, started = engine.begin(engine.define(loop=True)), engine.define()
    with_start_event = engine.define(name, prepare=True, starts=True)
    unready = engine.begin(with_start_event)
    app.config["bpms"] = engine.bpms
    app.consume(topic, script=app.write("obey.js", OBEY))
    code = f"{wake(looping) * 2} throw process.startProcess('{started}')"
    kafka.send(topic, code, wake(unready, name=name))
    kafka.await_records(f"{topic}-dlt", 2)
    [instance] = engine.instances(started)
    for suffix in ("retry-0", "dlt"):
        assert sum(r.error.endswith(instance["id"]) for r in kafka.read(f"{topic}-{suffix}")) == 1
    assert engine.times_woken(looping) == 2
    assert len(engine.instances(with_start_event)) == 1


@pytest.mark.slow
def test_a_process_that_clears_its_variables_is_started_and_woken_once(kafka, engine, app):
    topic, looping = kafka.family(), engine.begin(engine.define(loop=True, clears=True))
    keys = [engine.define(clears=True), engine.define(clears=True, later=True)]
    app.config["bpms"] = engine.bpms
    worker = app.consume(topic, script=app.write("obey.js", OBEY))
    by_key = engine.begin(engine.define(loop=True, clears=True), businessKey=topic)
    calls = [
        wake(looping),
        f"process.byBusinessKey('{topic}').correlateMessage('get-notification')",
    ]
    calls += [f"process.startProcess('{key}')" for key in keys]
    kafka.send(topic, *(f"{call}; throw 'again'" for call in calls))
    assert all(r.error.endswith("again") for r in kafka.await_records(f"{topic}-dlt", 4))
    assert [len(engine.instances(key)) for key in keys] == [1, 1]
    assert [engine.times_woken(one) for one in (looping, by_key)] == [1, 1]
    assert engine.call("GET", f"process-instance/{looping}/variables") == {}
    assert "cannot hold" not in worker.log


@pytest.mark.slow
def test_a_start_is_recognised_without_the_history_while_its_process_runs(kafka, engine, app):
    topic, key = kafka.family(), engine.define()
    app.config["bpms"] = engine.user(["READ_HISTORY"], key)
    app.consume(topic, script=app.write("obey.js", OBEY))
    kafka.send(topic, f"throw process.startProcess('{key}')")
    [letter] = kafka.await_records(f"{topic}-dlt")
    [instance] = engine.instances(key)
    assert letter.error.endswith(instance["id"])


@pytest.mark.slow
def test_a_long_number_keeps_every_digit_or_reaches_no_process(run, engine):
    key, long = engine.define(), 2**53 + 1 + 4 * secrets.randbelow(2**40)
    other = engine.begin(key, businessKey=str(long - 1))
    plain, exact = f"JSON.parse('{long}')", f"JSON.parseExact('{long}')"
    call = "process.byBusinessKey({}).correlateMessage('get-notification', {{id: {}}})"
    assert "lost digits" in run(call.format(plain, 1))
    start = f"""const id = process.startProcess('{key}', {{businessKey: {exact}}});
        throw process.byInstanceId(id).getProcessInfo().businessKey() + ' ' + id"""
    said, instance = run(start).split()[-2:]
    assert said == str(long)
    assert "lost digits" in run(call.format(exact, plain))
    assert run(call.format(exact, exact)) is None
    assert engine.variables(instance) == {"id": ("Long", long)}
    assert engine.times_woken(other) == 0


@pytest.mark.slow
def test_a_kill_under_load_loses_nothing_and_leaves_no_false_dead_letter(kafka, engine, app):
    topic, keys = kafka.family(), [engine.define(), engine.define(loop=True)]
    instances = [engine.begin(keys[n % 2]) for n in range(120)]
    # The first record hangs, so that no commit can spare the others their second delivery.
    script = EXIMEE.replace(
        "api.process", "while (!reply.processInstanceId && Date.now() < reply.until);\n api.process"
    )
    app.config["bpms"] = engine.bpms | {"timeout": "60s"}
    first = app.consume(
        topic,
        script=app.write("hang.js", script),
        concurrency=8,
        limits={"cpu": "5m", "timeout": "5m"},
    )
    kafka.send(topic, json.dumps({"until": 2**50}), *map(reply, instances))
    eventually(lambda: engine.times_woken(instances[40]))
    first.kill()
    assert app.committed(topic) == 0
    script = EXIMEE.replace("api.process", "if (reply.processInstanceId) api.process")
    app.consume(topic, script=app.write("mended.js", script), concurrency=8)
    app.drain(topic, f"{topic}-retry-0", f"{topic}-retry-1")
    assert [engine.times_woken(instance) for instance in instances] == [1] * 120
    assert kafka.read(f"{topic}-dlt") == []


def test_bad_credentials_and_a_wrong_address_are_named(kafka, endpoint, app):
    async def guard(request, call):
        return web.Response(status=401 if call.value == "refused" else 404, text="<html>")

    endpoint.routes["/message"] = guard
    app.config["bpms"] |= {"username": "demo", "password": "hunter2"}
    topic = kafka.family(retries=0)
    kafka.send(topic, "refused", "lost", key="k")
    worker = app.consume(topic, retry={"max-attempts": 1})
    refused, lost = kafka.await_records(f"{topic}-dlt", 2)
    assert "BadCredentials" in refused.error and "Check bpms.url" in lost.error
    assert endpoint.calls[0].headers["Authorization"] == "Basic ZGVtbzpodW50ZXIy"
    assert "hunter2" not in worker.log


@pytest.mark.slow
@pytest.mark.parametrize("delivery", ["once", "direct"])
def test_replies_that_race_in_one_process_need_no_second_attempt(delivery, kafka, engine, app):
    topic, branches = kafka.family(partitions=2, retries=0), ("w", "x", "y", "z")
    key = engine.define_branches(branches)
    instances = [engine.begin(key) for _ in range(10)]
    looping = engine.begin(engine.define(loop=True))
    app.config["bpms"] = engine.bpms | {"delivery": delivery}
    replies = [wake(one, "{same: 1}", branch) for one in instances for branch in branches]
    kafka.send(topic, *replies, *[wake(looping)] * 20, keys=60)
    app.consume(topic, script=app.write("obey.js", OBEY), retry={"max-attempts": 1})
    app.drain(topic)
    assert [letter.error for letter in kafka.read(f"{topic}-dlt")] == []
    assert [found["state"] for found in engine.instances(key)] == ["COMPLETED"] * 10
    assert engine.times_woken(looping) == 20
