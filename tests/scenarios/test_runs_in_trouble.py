"""Runs together with pauses, outages, cancels, other kinds of step, and changes of their flow."""

import json

import pytest

from harness import eventually, never
from harness.ledger import HANG, Ledger

NAP = {"name": "nap", "sleep": "1h"}
TWO_CALLS = """function callService(context) {
    for (const step of ['first', 'second']) api.service('slow').request(
        {method: 'POST', path: '/post', query: {step, key: context.getMessage().key}});
}"""


@pytest.fixture(scope="module")
def ledger(shared_app):
    app, ledger = shared_app, Ledger(shared_app)
    call, pay, url = ledger.call, ledger.pay(), app.endpoint.url
    ledger.parked, ledger.taken = app.kafka.topic(), app.kafka.topic()
    app.config["metro"] = {"lines": {"line": {}}}
    app.config["services"] |= {
        "slow": {"url": url, "rate": "2/s"},
        "crawling": {"url": url, "rate": "1/h"},
        "shaky": {"url": url, "outage": {"after": 2, "probe-every": "300ms"}},
    }
    ledger.flow("plain", pay, call("tell"))
    ledger.flow("paused", pay, NAP, call("tell"))
    ledger.flow("crawling", pay, call("tell", service="crawling"))
    ledger.flow("rated", ledger.pay(service="slow"))
    ledger.flow("shaky", ledger.pay(service="shaky"), retry={"max-attempts": 1})
    script = {"name": "both", "script": app.write("both.js", TWO_CALLS), "undo": [call("refund")]}
    ledger.flow("script", script, call("tell"))
    hold = call("hold", {"undo": [call("free"), call("note")]})
    ledger.flow("undoing", pay, hold, {"cancel": "no"}, **{"on-failure": [call("alarm")]})
    alarm = call("alarm", query={"of": "{{ vars.paid.json.id }}", "at": "{{ error.step }}"})
    patient = call("tell", {"retry": {"max-attempts": 5, "initial-interval": 10}})
    ledger.flow("failing", pay, patient, call("last"), **{"on-failure": [alarm]})
    grow = {"set": {"blob": "{{ json.text * 3 }}"}}
    ledger.flow("large", pay, grow, call("tell", body="{{ vars.blob | length }}"))
    where = {"line": "line", "correlation": "{{ key }}"}
    get = {"name": "get", "get-metro": where | {"to": ledger.taken, "failure": ledger.parked}}
    ledger.flow("metro", {"name": "put", "put-metro": where}, call("tell"), get)
    tick = [call("tick", query={"key": "{{ id }}"}), {"name": "nap", "sleep": "100ms"}]
    tick.append(call("tock", query={"key": "{{ id }}"}))
    app.config["schedules"] = {"clock": {"every": "2s", "durable": True, "steps": tick}}
    ledger.start()
    return ledger


def test_a_call_that_goes_through_after_its_run_is_cancelled_is_undone(ledger):
    ledger.send("plain", "http", pay=[HANG])
    ledger.send("script", "script", first=[HANG])
    for key in ("http", "script"):
        eventually(lambda: ledger.steps(key))  # noqa: B023
        ledger.act(key, "cancel")
    ledger.send("rated", "takes the rate")
    ledger.await_run("takes the rate", "done")
    ledger.release()

    ledger.ends("http", "cancelled", "pay", "refund")
    ledger.ends("script", "cancelled", "first", "second", "refund")


def test_a_cancel_ends_the_wait_for_a_rate(ledger):
    ledger.send("crawling", "has the turn")
    ledger.await_run("has the turn", "done")
    ledger.send("crawling", "waits")
    ledger.await_steps("waits", "pay")
    ledger.act("waits", "cancel")
    ledger.ends("waits", "cancelled", "pay", "refund")


def test_a_paused_flows_runs_neither_start_nor_wake(ledger):
    ledger.send("paused", "asleep")
    ledger.await_run("asleep", "sleeping")
    assert ledger.worker.post("/api/flows/paused/pause", {}).ok
    ledger.act("asleep", "resume")
    ledger.send("paused", "new")
    ledger.send("plain", "of another flow")
    ledger.await_run("of another flow", "done")
    assert (ledger.steps("asleep"), ledger.steps("new")) == (["pay"], [])

    assert ledger.worker.post("/api/flows/paused/resume", {}).ok
    ledger.ends("asleep", "done", "pay", "tell")
    ledger.ends("new", "sleeping", "pay")


def test_an_outage_uses_no_attempt_and_stops_no_other_flow(ledger):
    keys = [f"outage {n}" for n in range(20)]
    for key in keys:
        ledger.send("shaky", key, pay=[503] * 1000)
    eventually(lambda: ledger.worker.service("shaky")["state"] == "down")
    ledger.send("plain", "beside the outage")
    ledger.ends("beside the outage", "done", "pay", "tell")

    for key in keys:
        ledger.answers["pay", key].clear()
    for key in keys:
        ledger.await_run(key, "done")
        assert [call.status for call in ledger.calls(key)].count(200) == 1


def test_an_undo_that_fails_is_a_letter_from_which_the_undoing_goes_on(ledger):
    ledger.send("undoing", "undone", note=[500, 422])
    before = ["pay", "hold", "free", "note", "note", "alarm"]
    ledger.await_steps("undone", *before)
    ledger.replay("undoing")
    ledger.ends("undone", "cancelled", *before, "note", "refund")


def test_a_step_has_its_own_retries_and_on_failure_sees_the_vars(ledger):
    ledger.send("failing", "retried", tell=[500] * 4, last=[500] * 3)
    ledger.worker.await_letters(1, consumer="failing")
    ledger.ends("retried", "failed", "pay", *["tell"] * 5, *["last"] * 3, "alarm")
    alarm = ledger.calls("retried")[-1].message
    assert (alarm["of"], alarm["at"]) == ("pay-retried", "last")


def test_a_state_past_its_limit_is_a_letter_that_names_the_variable_and_can_be_undone(ledger):
    ledger.send("large", "large", {"text": "x" * 800_000})
    [letter] = ledger.worker.await_letters(1, consumer="large")
    assert "vars.blob" in json.dumps(letter)
    ledger.act("large", "cancel")
    ledger.ends("large", "cancelled", "pay", "refund")


def test_metros_steps_run_once_in_a_run_and_a_schedule_has_runs(ledger):
    ledger.send("metro", "parked", tell=[500])
    ledger.ends("parked", "done", "tell", "tell")
    assert len(ledger.kafka.await_records(ledger.taken)) == 1
    assert ledger.worker.items("/api/metro/line") == []
    tock = eventually(lambda: [call for call in ledger.endpoint.calls if call.path == "tock"])[0]
    assert ledger.steps(tock.value) == ["tick", "tock"]


@pytest.mark.slow
def test_a_step_that_is_under_way_at_a_rebalance_or_a_stop_ends_and_is_stored(app):
    ledger, keys = Ledger(app), "abcdefgh"
    ledger.flow("flow", ledger.pay(), ledger.call("tell"), ledger.call("last"))
    first = ledger.start()
    for key in keys:
        ledger.send("flow", key, pay=[HANG], tell=[HANG])
    eventually(lambda: len(app.endpoint.calls) == len(keys))

    second = ledger.start(ready=False)
    eventually(lambda: len(app.kafka.members(f"{app.id}-runs-table")) == 2)
    never(lambda: len(app.endpoint.calls) > len(keys), 1)
    ledger.release()
    eventually(lambda: len(app.endpoint.calls) == 2 * len(keys))
    first.process.terminate()
    never(lambda: len(app.endpoint.calls) > 2 * len(keys), 1)
    ledger.release()

    for key in keys:
        ledger.ends(key, "done", "pay", "tell", "last")
    assert second.handled("flow") == len(keys)
    first.stop()


@pytest.mark.slow
def test_a_run_wakes_a_process_and_publishes_to_another_cluster_once(app, engine):
    ledger, topic = Ledger(app), app.kafka.topic()
    instance = engine.begin(engine.define(prepare=True, loop=True))
    app.config["bpms"] = engine.bpms
    app.config["brokers"]["other"] = {"servers": app.kafka.address}
    app.config["tables"]["broker"] = "main"
    wake = f"api.process.v1.byInstanceId('{instance}').correlateMessage('get-notification')"
    script = app.write("wake.js", f"function callService() {{ {wake}; }}")
    steps = [{"name": "away", "publish": {"broker": "other", "topic": topic}}]
    steps += [{"name": "wake", "script": script, "at-most-once": True}, ledger.call("tell")]
    ledger.flow("flow", *steps, broker="main", retry={"max-attempts": 100, "multiplier": 1})
    ledger.start()
    ledger.send("flow", "a", tell=[500])
    ledger.await_run("a", "retrying")
    engine.complete_task(instance)

    ledger.ends("a", "done", "tell", "tell")
    assert (engine.times_woken(instance), len(app.kafka.read(topic))) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("keeps_order", [False, True])
def test_a_flow_becomes_durable_and_plain_again_while_its_messages_wait(app, keeps_order):
    def retry_all():
        return ledger.worker.post("/api/flows/flow/retry", {"all": True}).ok

    ledger = Ledger(app)
    retry = {"initial-interval": "1h", "max-interval": "1h", "keep-order": keeps_order}
    flow = ledger.flow("flow", ledger.call("pay"), ledger.call("tell"), retry=retry, durable=False)
    worker = ledger.start()
    ledger.send("flow", "letter", tell=[422])
    ledger.send("flow", "retry", tell=[500])
    ledger.await_steps("retry", "pay", "tell")
    worker.await_letters(1)
    app.drain(flow["topic"])
    worker.stop()

    flow["durable"] = True
    worker = ledger.start()
    eventually(lambda: retry_all() and ledger.runs(key="retry"))
    ledger.replay("flow")
    for key in ("retry", "letter"):
        ledger.ends(key, "done", "pay", "tell", "tell")
        assert len({call.headers["Idempotency-Key"] for call in ledger.calls(key)}) == 2
    ledger.send("flow", "failed run", tell=[422])
    ledger.send("flow", "waiting run", tell=[500])
    ledger.await_run("waiting run", "retrying")
    worker.await_letters(1)
    worker.stop()

    flow["durable"] = False
    ledger.start()
    ledger.replay("flow")
    assert retry_all()
    for key in ("failed run", "waiting run"):
        ledger.ends(key, "done", "pay", "tell", "tell")
