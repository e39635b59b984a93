"""A call that may have arrived is never sent again unasked, and any other is simply retried."""

import pytest

from metroline.local.process import free_port

from harness import eventually, never
from harness.databases import Postgresql
from harness.ledger import DROP, HANG, Ledger
from harness.oauth import OAuthServer

ONCE = {"at-most-once": True}
OUTAGE = {"after": 2, "probe-every": "300ms"}
SCRIPT = """function callService(context) {
    const ask = (step, method) => api.service('ledger').request(
        {method, path: '/post', query: {step, key: context.getMessage().key}});
    ask('look', 'GET');
    try { ask('pay', 'POST'); } catch (error) { ask('pay', 'POST'); }
    ask('tell', 'POST');
}"""
PYTHON = """from metroline import MessageNotReadyToProcessException
from urllib.request import urlopen

def pay(message):
    if message.attempt == 1:
        raise MessageNotReadyToProcessException("not yet")
    urlopen(f"%s/post?step=pay&key={message.key}")
"""


@pytest.fixture(scope="module")
def ledger(shared_app):
    app, ledger = shared_app, Ledger(shared_app, timeout="1s", outage=OUTAGE)
    tell = ledger.call("tell", query={"of": "{{ vars.paid.json.id }}"})
    url = f"{app.endpoint.url}/post"
    ledger.flow("service", {"try": [ledger.pay()], "catch": [ledger.call("caught")]}, tell)
    ledger.flow("url", ledger.pay(url=url, timeout="1s"), tell, {"name": "nap", "sleep": "1h"})
    ledger.flow("get", ledger.pay(url=url, method="GET"), ledger.call("tell", url=url))
    ledger.flow("nowhere", ledger.pay(url=f"http://127.0.0.1:{free_port()}/"))
    ledger.flow("script", {"name": "pay", "script": app.write("pay.js", SCRIPT)} | ONCE)
    app.write("paying.py", PYTHON % app.endpoint.url)
    ledger.flow("python", {"name": "pay", "python": "paying:pay"} | ONCE)
    with OAuthServer() as oauth:
        app.config["services"]["login"] = {"url": app.endpoint.url, "oauth2": oauth.settings}
        ledger.flow("login", ledger.pay(service="login"))
        ledger.start()
        yield ledger


def test_a_call_that_may_have_arrived_leaves_its_run_in_doubt(ledger):
    answers = {f"{f} {a}": (f, a) for f in ("service", "url") for a in (DROP, HANG, 500, 504, 303)}
    answers |= {"get": ("get", DROP), "login": ("login", DROP)}
    for key, (flow, answer) in answers.items():
        ledger.send(flow, key, pay=[answer])

    for key in answers:
        assert ledger.ends(key, "in-doubt", "pay")["step"] == "pay"
    ledger.send("service", "after them")
    ledger.ends("after them", "done", "pay", "tell")
    assert all(ledger.steps(key) == ["pay"] for key in answers)
    assert {call.headers["Connection"] for key in answers for call in ledger.calls(key)} == {
        "close"
    }


def test_a_call_that_was_refused_or_cannot_have_arrived_is_retried(ledger):
    ledger.send("url", "busy", pay=[503, 409])
    ledger.send("service", "rejected", pay=[422])
    ledger.send("login", "old token", pay=[401])
    ledger.send("login", "old token, then lost", pay=[401, DROP])
    ledger.send("nowhere", "unconnected")
    ledger.send("get", "done by GET", tell=[500])

    ledger.ends("busy", "sleeping", "pay", "pay", "pay", "tell")
    ledger.ends("rejected", "failed", "pay", "caught")
    ledger.ends("old token", "done", "pay", "pay")
    ledger.ends("old token, then lost", "in-doubt", "pay", "pay")
    ledger.ends("unconnected", "failed")
    ledger.ends("done by GET", "done", "pay", "tell", "tell")


def test_an_operator_gives_its_result_sends_it_again_or_cancels(ledger):
    for key in ("skipped", "again", "cancelled"):
        ledger.send("url", key, pay=[500, 500])
    for key in ("skipped", "again", "cancelled"):
        ledger.await_run(key, "in-doubt")

    ledger.act("skipped", "resume", skip=True, result='{"id": "by hand"}')
    ledger.act("again", "resume", again=True)
    ledger.act("cancelled", "cancel")

    ledger.ends("cancelled", "cancelled", "pay")
    ledger.await_steps("again", "pay", "pay")
    ledger.ends("again", "in-doubt", "pay", "pay")
    ledger.ends("skipped", "sleeping", "pay", "tell")
    ledger.act("skipped", "cancel")
    ledger.ends("skipped", "cancelled", "pay", "tell", "refund")
    assert [call.message["of"] for call in ledger.calls("skipped")[1:]] == ["by hand"] * 2


def test_code_is_not_run_again_once_it_may_have_changed_something(ledger):
    ledger.send("script", "js refused", look=[500], pay=[409])
    ledger.send("script", "js lost", pay=[DROP])
    ledger.send("script", "js half", tell=[409])
    ledger.send("python", "py")
    ledger.send("python", "py-lost", pay=[500])

    ledger.ends("js refused", "done", "look", "look", "pay", "pay", "tell")
    ledger.ends("js lost", "in-doubt", "look", "pay")
    ledger.ends("js half", "in-doubt", "look", "pay", "tell")
    ledger.ends("py", "done", "pay")
    ledger.ends("py-lost", "in-doubt", "pay")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_worker_that_ends_leaves_in_doubt_only_the_call_that_was_under_way(app, ending):
    ledger = Ledger(app, outage=OUTAGE | {"probe-every": "1m"})
    slow = {"url": app.endpoint.url, "rate": "1/h"}
    app.config |= {"drain-timeout": "1s"}
    app.config["services"]["slow"] = slow
    ledger.flow("down", ledger.pay())
    ledger.flow("limited", ledger.pay(service="slow"))
    ledger.flow("hanging", ledger.pay(url=f"{app.endpoint.url}/post"))
    worker = ledger.start()
    ledger.send("hanging", "sent", pay=[HANG])
    for key in "ab":
        ledger.send("down", key, pay=[503])
    for key in "xyz":
        ledger.send("limited", key)
    eventually(lambda: worker.service("ledger")["state"] == "down" and ledger.steps("sent"))
    eventually(lambda: len(ledger.runs()) == 6 and len(ledger.runs(state="done")) == 1)

    getattr(worker, ending)()
    del slow["rate"]
    ledger.start()

    for key in "ab":
        ledger.ends(key, "done", "pay", "pay")
    for key in "xyz":
        ledger.ends(key, "done", "pay")
    ledger.ends("sent", "in-doubt", "pay")


@pytest.mark.slow
def test_a_frozen_worker_makes_none_of_the_calls_that_it_was_waiting_to_make(app):
    """A Retry-After holds each inside its step, and has run out by the time it thaws."""
    ledger = Ledger(app)
    app.config["services"]["second"] = ledger.service
    ledger.flow("once", ledger.pay(service="second"))
    ledger.flow("plain", ledger.call("pay"))
    frozen = ledger.start()
    ledger.refusal = 429
    for flow in ledger.flows:
        ledger.send(flow, flow)
    eventually(lambda: all(frozen.service(s)["state"] == "limited" for s in ("ledger", "second")))
    frozen.process.suspend()
    ledger.refusal = None

    ledger.start()
    for flow in ledger.flows:
        ledger.await_run(flow, "done")
    frozen.process.resume()

    frozen.await_ready()
    never(lambda: sum(call.status == 200 for call in app.endpoint.calls) != 2)


@pytest.mark.slow
def test_a_statement_is_in_doubt_only_if_its_commit_got_no_answer(app, postgres):
    ledger, database = Ledger(app), Postgresql(postgres)
    database.execute(
        """CREATE TABLE paid (key text CHECK (key <> 'refused'));
        CREATE SEQUENCE tries;
        CREATE FUNCTION trouble() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.key = TG_ARGV[0] THEN
                IF NEW.key = 'at commit' OR nextval('tries') <= 2 THEN
                    PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5);
                END IF;
            END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER early BEFORE INSERT ON paid FOR EACH ROW EXECUTE FUNCTION trouble('before');
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON paid INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION trouble('at commit')"""
    )
    app.config["databases"] = {"bank": {"url": database.url, "outage": OUTAGE}}
    sql = {"database": "bank", "statement": "INSERT INTO paid VALUES (:key) RETURNING key"}
    sql |= {"params": {"key": "{{ key }}"}, "save-as": "paid"}
    tell = ledger.call("tell", query={"of": "{{ vars.paid.rows[0].key }}"})
    ledger.flow("once", {"name": "pay", "sql": sql} | ONCE, tell)
    ledger.flow("plain", {"name": "pay", "sql": sql})
    ledger.start()
    app.kafka.send(ledger.flows["plain"]["topic"], *["{}"] * 50, keys=50)
    for key in ("good", "refused", "before", "at commit"):
        ledger.send("once", key)

    ledger.ends("good", "done", "tell")
    ledger.ends("before", "done", "tell")
    ledger.ends("refused", "failed")
    ledger.ends("at commit", "in-doubt")
    ledger.act("at commit", "resume", skip=True, result="7")
    eventually(lambda: "list of rows" in str(ledger.show("at commit")))
    ledger.act("at commit", "resume", skip=True, result='[{"key": "by hand"}]')
    ledger.ends("at commit", "done", "tell")
    assert ledger.calls("at commit")[0].message["of"] == "by hand"
    eventually(lambda: len(ledger.runs(flow="plain", state="done")) == 50)
    assert database.execute("SELECT count(*), count(DISTINCT key) FROM paid") == [(52, 52)]
