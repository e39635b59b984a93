"""A durable flow's runs wait, undo, and never repeat a step that has finished."""

import pytest

from metroline.runs import backlog

from harness import eventually
from harness.loans import Loans


@pytest.mark.core
def test_a_loan_is_booked_or_released_whenever_its_answer_comes(app):
    loans = Loans(app)
    loans.wait["wait-for"]["timeout"] = "4s"
    app.start()
    loans.answer("early")
    app.drain(loans.answers)
    for loan in ("early", "late", "refused", "unanswered"):
        loans.apply_for(loan)
    loans.apply_for("retried", reserve=[503], book=[500, 500])
    loans.apply_for("unbookable", book=[422])
    eventually(lambda: len(loans.loans_on(loans.requests)) == 6)
    for loan in ("late", "retried", "unbookable"):
        loans.answer(loan)
    loans.answer("refused", "fraud")

    loans.await_paths("unanswered", "reserve", "release")
    loans.await_loans(loans.done, "early", "late", "retried")
    assert loans.paths("early") == loans.paths("late") == ["reserve", "book"]
    assert loans.paths("retried") == ["reserve", "reserve", "book", "book", "book"]
    assert loans.paths("refused") == ["reserve", "release"]
    assert loans.paths("unbookable") == ["reserve", "book", "release"]
    released = {call.message["reservation"] for call in loans.calls if call.path == "release"}
    assert released == {"R-refused", "R-unanswered", "R-unbookable"}
    assert len(loans.loans_on(loans.requests)) == 6
    assert app.kafka.read(f"{loans.payouts}-dlt") == []


@pytest.mark.slow
def test_a_waiting_run_goes_on_after_its_worker_and_disk_are_lost_and_its_flow_has_changed(app):
    loans = Loans(app)
    worker = app.start()
    loans.apply_for("a")
    loans.await_loans(loans.requests, "a")
    worker.kill()

    loans.flow["steps"].insert(0, loans.call("note") | {"name": "first"})
    loans.flow["steps"].insert(-1, loans.call("note"))
    loans.answer("a")
    app.start()

    loans.await_loans(loans.done, "a")
    assert loans.paths("a") == ["reserve", "book", "note"]
    assert loans.loans_on(loans.requests) == ["a"]


def test_a_failed_runs_letter_resumes_it_and_a_sleep_is_never_short(app):
    loans = Loans(app)
    nap = {"name": "nap", "sleep": "1s"}
    loans.flow["steps"] = [loans.reserve, nap, loans.book, loans.notify]
    worker = app.start()
    loans.apply_for("a", book=[422])
    [letter] = worker.await_letters(1)
    reserved, booked = loans.calls
    assert booked.started - reserved.started >= 1

    assert worker.post("/api/dead-letters/replay", {"ids": [letter["id"]]}).ok
    loans.await_loans(loans.done, "a")
    assert loans.paths("a") == ["reserve", "book", "book"]


@pytest.mark.parametrize("keeps_order", [False, True])
def test_a_run_that_waits_lets_the_next_of_its_key_begin_unless_the_flow_keeps_order(
    app, keeps_order
):
    loans = Loans(app)
    loans.flow["retry"] = {"keep-order": keeps_order}
    app.start()
    for loan, key in (("a", "k"), ("b", "k"), ("c", "other")):
        loans.apply_for(loan, key)
    loans.await_loans(loans.requests, *("ac" if keeps_order else "abc"))
    loans.answer("b")
    loans.answer("a")

    loans.await_loans(loans.done, "a", "b")
    calls = [f"{call.path} {call.value}" for call in loans.calls if call.value != "c"]
    assert calls[:2] == ["reserve a", "book a" if keeps_order else "reserve b"]


def test_records_with_one_message_id_start_one_run_whatever_their_keys_and_in_their_order(app):
    loans, names = Loans(app), [f"{number:02}" for number in range(12)]
    loans.flow |= {"message-id": "{{ json.loan }}", "steps": [loans.reserve, loans.notify]}
    for loan in names:
        loans.apply_for(loan, "k")
    for key in ("k", "b", "c", "d"):
        loans.apply_for("00", key)
        loans.apply_for(f"last of {key}", key)
    app.start()

    loans.await_loans(loans.done, *names, *(f"last of {key}" for key in "kbcd"))
    assert loans.paths("00") == ["reserve"]
    assert [call.value for call in loans.calls if call.value in names[1:]] == names[1:]


def test_runs_that_cannot_begin_stop_their_source_but_no_answer(app, shorten):
    shorten(backlog, MOST_RUNNING=4)
    loans = Loans(app)
    stuck = {"name": "stuck", "when": "json.loan != 'first'", "http": {"url": app.endpoint.url}}
    loans.flow |= {"concurrency": 2, "steps": [stuck, loans.ask, loans.wait, loans.notify]}
    app.endpoint.held.add('{"loan": "slow"}')
    worker = app.start()
    loans.apply_for("first")
    loans.await_loans(loans.requests, "first")
    for _ in range(8):
        loans.apply_for("slow")
    eventually(lambda: any(b"backlog" in r.key for r in app.kafka.read(f"{app.id}-control")))

    loans.answer("first")
    loans.await_loans(loans.done, "first")
    loans.apply_for("behind")
    eventually(lambda: worker.flow("payout")["lag"] == 1)
    loans.answer("behind")
    app.drain(loans.answers)
    assert app.committed(loans.payouts) == 9

    app.endpoint.held.clear()
    loans.await_loans(loans.done, "first", "behind")


def test_each_part_of_a_split_waits_and_is_undone_last_first(app):
    loans = Loans(app)
    split = {"split": {"json": "json.loans", "steps": [loans.reserve, loans.wait]}}
    loans.flow["steps"] = [split, {"cancel": "the last has come"}]
    app.start()
    loans.apply_for("all", fields={"loans": [{"loan": loan} for loan in "abc"]})
    for loan in "cba":
        loans.answer(loan)

    eventually(lambda: len(loans.calls) == 6)
    assert [call.value for call in loans.calls] == list("abccba")
    assert [call.message["reservation"] for call in loans.calls[3:]] == ["R-c", "R-b", "R-a"]
