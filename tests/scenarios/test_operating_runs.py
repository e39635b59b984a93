"""Operators see where each run stands, and cancel or resume it."""

from harness import eventually
from harness.loans import Loans


def states(worker, **query):
    runs = worker.items("/api/runs", **query)
    return {run["business-key"]: (run["state"], run["step"]) for run in runs}


def await_states(worker, **expected):
    eventually(lambda: expected.items() <= states(worker).items())


def whole(worker, loan):
    [run] = worker.items("/api/runs", key=loan)
    return worker.get(f"/api/runs/{run['id']}").json()


def test_runs_are_listed_counted_and_shown_with_their_steps(app):
    loans = Loans(app)
    loans.flow["steps"] = [loans.reserve, loans.wait, loans.book]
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
    waiting = whole(worker, "unanswered")
    assert waiting["waits-for"] == {"line": "fraud", "correlation": "unanswered"}
    assert waiting["until"] > waiting["changed-at"]
    eventually(lambda: whole(worker, "rejected")["letter"] == letter["id"])
    assert "422" in whole(worker, "rejected")["error"]["message"]
    assert worker.get(f"/api/runs/{'0' * 32}").status_code == 404
