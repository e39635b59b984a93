"""Operators see where each run stands, and cancel or resume it."""

import json
import os
import subprocess
from contextlib import closing

import pytest

from harness import eventually
from harness.collector import Collector
from harness.loans import Loans
from harness.manual import ROOT, examples
from harness.worker import BIN, metroline


def states(worker, **query):
    runs = worker.items("/api/runs", **query)
    return {run["business-key"]: (run["state"], run["step"]) for run in runs}


def await_states(worker, **expected):
    eventually(lambda: expected.items() <= states(worker).items())


def whole(worker, loan):
    [run] = worker.items("/api/runs", key=loan)
    return worker.get(f"/api/runs/{run['id']}").json()


@pytest.mark.slow
def test_runs_are_listed_counted_and_shown_with_their_steps(app):
    loans = Loans(app)
    loans.flow["steps"] = [loans.reserve, loans.wait, loans.book]
    loans.flow["history"] = {"values": True}
    worker = app.start()
    loans.apply_for("booked", reserve=[503])
    loans.apply_for("rejected", book=[422])
    loans.apply_for("unanswered", key=" K 7 ")
    loans.answer("booked")
    loans.answer("rejected")
    [letter] = worker.await_letters(1)
    await_states(
        worker, booked=("done", None), rejected=("failed", "book"), unanswered=("waiting", "answer")
    )

    for query in (
        {"key": "K 7"},
        {"key": " unanswered\t"},
        {"state": "waiting"},
        {"step": "answer"},
    ):
        assert list(states(worker, flow="payout", **query)) == ["unanswered"]
    assert states(worker, flow="other") == states(worker, key="booked", state="failed") == {}
    paged = worker.items("/api/runs", limit=1)
    assert len(paged) == 3 and paged == worker.items("/api/runs")
    assert [(c["state"], c["step"], c["count"]) for c in worker.items("/api/runs/counts")] == [
        ("done", None, 1),
        ("failed", "book", 1),
        ("waiting", "answer", 1),
    ]
    steps = whole(worker, "booked")["steps"]
    assert [(one["step"], one["attempts"], one["outcome"]) for one in steps] == [
        ("reserve", 2, "done"),
        ("answer", 1, "done"),
        ("book", 1, "done"),
    ]
    assert "503" in steps[0]["error"]
    [call] = steps[0]["calls"]
    assert (call["status"], call["got"]) == (200, '{"id": "R-booked"}')
    assert "approved" in steps[1]["calls"][0]["got"]
    assert whole(worker, "booked")["message"]["value"] == {"text": '{"loan": "booked"}'}
    assert "approved" in json.loads(whole(worker, "booked")["vars"]["fraud"])["value"]
    waiting = whole(worker, "unanswered")
    assert json.loads(waiting["vars"]["reservation"])["status"] == 200
    assert waiting["waits-for"] == {"line": "fraud", "correlation": "unanswered"}
    assert waiting["until"] > waiting["changed-at"]
    eventually(lambda: whole(worker, "rejected")["letter"] == letter["id"])
    assert "422" in whole(worker, "rejected")["error"]["message"]
    assert worker.get(f"/api/runs/{'0' * 32}").status_code == 404

    def found(key):
        answer = worker.get("/api/find", params={"key": key}).json()
        assert answer["complete"], answer
        own = (one for one in answer["items"] if one["flow"] == "payout")
        return sorted((one["state"], one.get("run-state")) for one in own)

    app.drain(loans.payouts)
    assert found(" K 7 ") == found("unanswered") == [("run", "waiting")]
    assert found("rejected") == [("dead-letter", None), ("run", "failed")]
    flow = worker.flow("payout")
    assert flow["runs"] == {"done": 1, "failed": 1, "waiting": 1}
    assert "payout has 1 failed run" in [notice["text"] for notice in flow["notices"]]
    assert 'metroline_runs{flow="payout",state="waiting"} 1.0' in worker.get("/metrics").text
    [wait] = worker.items("/api/metro/fraud")
    assert (wait["kind"], wait["run"], wait["to"]) == ("run", waiting["id"], None)


def steer(worker, action, loan, **body):
    return worker.post(f"/api/runs/{whole(worker, loan)['id']}/{action}", body)


def refusal(reply):
    assert reply.status_code == 409, reply.text
    return reply.json()["detail"]


def await_letter(worker, loan, state):
    """The newest of that loan."""
    return eventually(lambda: worker.items("/api/dead-letters", q=loan, state=state))[0]


def test_an_operator_cancels_and_resumes_runs_and_is_told_what_took_effect(app):
    loans = Loans(app)
    loans.reserve["at-most-once"] = True
    nap = {"name": "nap", "when": "json.loan == 'sleepy'", "sleep": "1d"}
    loans.flow["steps"] = [loans.reserve, nap, loans.wait, loans.book]
    worker = app.start()
    for loan in ("idle-1", "idle-2", "sleepy"):
        loans.apply_for(loan)
    for loan in ("arrived", "lost"):
        loans.apply_for(loan, reserve=[500])
    waits, doubts = ("waiting", "answer"), ("in-doubt", "reserve")
    await_states(worker, sleepy=("sleeping", "nap"), arrived=doubts, lost=doubts)
    await_states(worker, **{"idle-1": waits, "idle-2": waits})

    assert worker.flow("payout")["status"] == "in-doubt"
    assert "`skip`" in refusal(steer(worker, "resume", "lost"))
    assert "waits for an answer" in refusal(steer(worker, "resume", "idle-1"))
    assert "changed meanwhile" in refusal(steer(worker, "cancel", "idle-1", version=99))
    assert "no step nowhere" in refusal(steer(worker, "resume", "sleepy", **{"from": "nowhere"}))
    assert steer(worker, "resume", "lost", skip=True, again=True).status_code == 400
    assert worker.post("/api/runs/resume", {"filter": {}}).json()["count"] == 0

    everything = worker.post("/api/runs/cancel", {"filter": {}, "dry-run": True}).json()
    assert (everything["count"], everything["refused"]) == (3, 2)
    assert "in doubt" in everything["refusal"]
    assert "3 runs" in refusal(worker.post("/api/runs/cancel", {"filter": {}, "at-most": 2}))
    body = {"filter": {"step": "answer"}, "note": "Withdrawn"}
    assert worker.post("/api/runs/cancel", body).json()["count"] == 2
    await_states(worker, **dict.fromkeys(["idle-1", "idle-2"], ("cancelled", None)))
    assert loans.paths("idle-1") == ["reserve", "release"]
    cancelled = whole(worker, "idle-1")
    assert cancelled["reason"].endswith(": Withdrawn")
    assert [one["step"] for one in cancelled["steps"] if one["is-undo"]] == ["release"]
    for action in ("cancel", "resume"):
        assert "has been cancelled" in refusal(steer(worker, action, "idle-1"))

    named = {"ids": [whole(worker, "sleepy")["id"]], "filter": {"flow": "payout"}}
    assert worker.post("/api/runs/resume", named).json()["count"] == 1
    assert steer(worker, "resume", "lost", again=True).ok
    assert steer(worker, "resume", "arrived", skip=True, result='{"id": "by-hand"}').ok
    await_states(worker, sleepy=waits, lost=waits, arrived=waits)
    assert loans.paths("lost") == ["reserve", "reserve"]
    assert steer(worker, "cancel", "arrived").json()["reason"].startswith("cancelled by")
    loans.await_paths("arrived", "reserve", "release")
    assert loans.calls[-1].message["reservation"] == "by-hand"
    eventually(lambda: len(worker.items("/api/audit")) == 5)
    assert worker.items("/api/audit")[-1]["what"] == "cancelled 2 runs of payout"


@pytest.mark.slow
def test_a_failed_run_and_its_letter_stay_in_step(app):
    loans = Loans(app)
    loans.flow["steps"] = [loans.reserve, loans.book]
    worker, letters = app.start(), "/api/dead-letters"
    for loan in ("resumed", "dropped", "mended"):
        loans.apply_for(loan, book=[422])
    loans.apply_for("undone", book=[422], release=[422])
    ids = {one["key"]["text"]: {"ids": [one["id"]]} for one in worker.await_letters(4)}

    assert steer(worker, "resume", "resumed").ok
    worker.post(f"{letters}/replay", ids["resumed"])
    assert await_letter(worker, "resumed", "replayed")["run"] == whole(worker, "resumed")["id"]
    await_states(worker, resumed=("done", None))

    assert worker.post(f"{letters}/discard", ids["dropped"]).ok
    await_states(worker, dropped=("discarded", "book"))
    assert "Reopen" in refusal(steer(worker, "cancel", "dropped"))
    assert worker.post(f"{letters}/reopen", ids["dropped"]).ok
    await_states(worker, dropped=("failed", "book"))
    assert loans.paths("dropped") == ["reserve", "book"]

    body = ids["mended"] | {"edit": {"value": '{"loan": "other"}'}}
    [plan] = worker.post(f"{letters}/replay", body | {"dry-run": True}).json()["plans"]
    assert (plan["goes-on-at"], plan["taken-for-repeats"]) == ("reserve", ["reserve"])
    assert worker.post(f"{letters}/replay", body).ok
    loans.await_paths("other", "reserve", "book")

    assert steer(worker, "cancel", "undone").ok
    assert "cancelled" in await_letter(worker, "undone", "discarded")["resolved"]["note"]
    assert worker.post(f"{letters}/replay", ids["undone"]).json()["count"] == 0
    assert "cancelled" in refusal(worker.post(f"{letters}/reopen", ids["undone"]))
    of_the_undo = {"ids": [await_letter(worker, "undone", "open")["id"]]}
    assert "undoing" in refusal(worker.post(f"{letters}/replay", of_the_undo | {"from": "start"}))
    assert worker.post(f"{letters}/replay", of_the_undo).ok
    await_states(worker, undone=("cancelled", None))
    assert loans.paths("undone") == ["reserve", "book", "release", "release"]
    assert loans.paths("resumed") == ["reserve", "book", "book"]

    again = {"since": "2020-01-01T00:00:00Z", "key": "resumed"}
    assert "as-new" in worker.post("/api/flows/payout/reprocess", again).json()["detail"]
    assert worker.post("/api/flows/payout/reprocess", again | {"as-new": True}).ok
    loans.await_paths("resumed", "reserve", "book", "book", "reserve", "book")
    assert len(worker.items("/api/runs", key="resumed")) == 2


@pytest.mark.slow
def test_a_run_whose_step_is_gone_is_a_letter_that_check_foretold_and_goes_on_at_another(app):
    loans = Loans(app)
    loans.flow["steps"] = [loans.reserve, loans.wait, loans.book]
    checked = metroline("check", "-c", app.file(brokers={"main": {"servers": app.kafka.address}}))
    [missing] = [line for line in checked.stdout.splitlines() if "-runs-changelog" in line]
    assert checked.returncode and "(for durable runs): it does not exist" in missing
    worker = app.start()
    loans.apply_for("a")
    await_states(worker, a=("waiting", "answer"))
    worker.stop()

    def check(**consumers):
        return metroline("check", "-c", app.file(consumers=consumers)).stdout

    plain = {"topic": loans.payouts, "steps": [loans.book]}
    assert " 1 run " not in check(payout=loans.flow)
    assert "1 run that would never go on, as no consumer" in check(renamed=loans.flow)
    assert "payout has 1 run at the step answer, which" in check(payout=plain)
    loans.wait["name"] = "verdict"
    assert "payout has 1 run at the step answer, which" in check(payout=loans.flow)

    worker = app.start()
    loans.answer("a")
    [letter] = worker.await_letters(1)
    assert "no longer has" in letter["error"]["message"]
    assert "no longer has" in refusal(steer(worker, "resume", "a"))
    assert steer(worker, "resume", "a", **{"from": "verdict"}).ok
    await_states(worker, a=("done", None))
    assert loans.paths("a") == ["reserve", "book"]
    worker.await_letters(0)


@pytest.mark.slow
def test_any_worker_steers_all_runs_in_rounds_and_find_says_when_a_run_is_no_longer_kept(app):
    loans, count = Loans(app), 1300
    loans.flow |= {"steps": [{"name": "nap", "sleep": "1d"}], "history": "1s"}
    first, second = app.start(), app.start()
    app.kafka.send(loans.payouts, *(json.dumps({"loan": f"n{n}"}) for n in range(count - 1)))
    loans.apply_for("last")
    eventually(lambda: second.flow("payout")["runs"] == {"sleeping": count})
    listed = eventually(lambda: first.items("/api/runs", limit=300))
    assert len({run["id"] for run in listed}) == len(listed) == count

    reply = second.post("/api/runs/resume", {"filter": {"state": "sleeping"}}).json()
    assert (reply["count"], reply["refused"], reply["complete"]) == (count, 0, True)
    eventually(lambda: first.flow("payout")["runs"] == {})
    app.drain(loans.payouts)
    found = first.get("/api/find", params={"key": "last"}).json()
    assert [one["state"] for one in found["items"]] == ["no-run"]


@pytest.mark.slow
def test_a_runs_steps_are_spans_of_one_trace_and_waiting_or_cancelling_is_no_error(app):
    loans = Loans(app)
    with closing(Collector()) as collector:
        worker = app.start(tracing={"endpoint": collector.url})
        loans.apply_for("a")
        await_states(worker, a=("waiting", "answer"))
        loans.answer("a", "fraud")
        [first], [second] = collector.named("payout"), collector.named("payout resume")
        [reserve], [release] = collector.named("reserve"), collector.named("release")
        spans = [span for span in collector.spans if span.trace == first.trace]
    assert (reserve.parent, release.parent, second.trace) == (first.id, second.id, first.trace)
    outcomes = [span.attributes["metroline.outcome"] for span in (first, second)]
    assert outcomes == ["waiting", "cancelled"]
    assert first.attributes["metroline.run"] == whole(worker, "a")["id"]
    assert [span.name for span in spans if "error.type" in span.attributes] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", ["operations.md", "api.md"])
def test_the_manuals_commands_for_runs_work_as_they_are_written(app, page):
    loans = Loans(app)
    worker = app.start()
    for loan in ("loan-7", "loan-8"):
        loans.apply_for(loan, reserve=[500])
    await_states(worker, **dict.fromkeys(["loan-7", "loan-8"], ("in-doubt", "reserve")))
    variables = {"METROLINE_URL": worker.url, "RUN": whole(worker, "loan-7")["id"]}
    variables |= {"AUTH": "Accept: */*", "JSON": "Content-Type: application/json"}
    variables["PATH"] = f"{BIN}:{os.environ['PATH']}"
    blocks = examples("sh", pages=[ROOT / "docs" / page])
    lines = [line for block in blocks for line in block.text.splitlines()]
    for line in (one for one in lines if "metroline run " in one or "/api/runs" in one):
        command = ["bash", "-c", line.replace("curl", "curl --silent --fail-with-body")]
        done = subprocess.run(command, env=variables, input="y\n", capture_output=True, text=True)
        print(f"$ {line}\n{done.stdout}{done.stderr}")
        assert done.returncode == 0
    loans.await_paths("loan-7", "reserve", "release")
    assert "R-7" in [call.message.get("reservation") for call in loans.calls]
    eventually(lambda: loans.paths("loan-8")[:2] == ["reserve", "reserve"])
    for command in (["status"], ["find", "loan-7"], ["run", "show", variables["RUN"]]):
        print(shown := worker.cli(*command).stdout)
        assert "cancelled" in shown
