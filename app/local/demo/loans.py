"""The demo's scenes about a durable flow: loans wait for a fraud check."""

from metroline.local.demo.stage import DemoStage


def apply_for(stage: DemoStage, loan: str) -> None:
    stage.send("loans", {"loan": loan, "amount": 9000})


def answer(stage: DemoStage, loan: str, decision: str) -> None:
    stage.send("fraud-answers", {"loan": loan, "decision": decision})


def runs(stage: DemoStage, loan: str, state: str) -> list[dict[str, str]]:
    query = {"flow": "loan", "key": loan, "state": state}
    found: list[dict[str, str]] = stage.ask("GET", "/api/runs", params=query).json()["items"]
    return found


def a_loan_outlasts_its_worker(stage: DemoStage) -> None:
    stage.scene("A loan waits for its fraud check, and its worker is replaced")
    apply_for(stage, "L-1")
    stage.check("Its funds are reserved, and it waits.", lambda: runs(stage, "L-1", "waiting"))
    stage.say("The worker stops, and a new one starts.")
    stage.worker.stop()
    stage.start_worker()
    answer(stage, "L-1", "approved")
    stage.check("The run goes on where it stood, and ends.", lambda: runs(stage, "L-1", "done"))
    stage.check(
        "It was reserved once, and booked once.",
        lambda: stage.ledger.loans["L-1"] == ["/reserve", "/book"],
    )


def a_refused_loan_is_undone(stage: DemoStage) -> None:
    stage.scene("The fraud check refuses a loan, even before it is asked")
    answer(stage, "L-2", "refused")
    stage.check(
        "The answer is parked.",
        lambda: stage.ask("GET", "/api/metro/fraud?correlation=L-2").json()["items"],
    )
    apply_for(stage, "L-2")
    [run] = stage.check(
        "The run takes it, and is cancelled.", lambda: runs(stage, "L-2", "cancelled")
    )
    stage.say(stage.ask("GET", f"/api/runs/{run['id']}").json()["reason"])
    stage.check(
        "Its funds were released, and nothing was booked.",
        lambda: stage.ledger.loans["L-2"] == ["/reserve", "/release/R-L-2"],
    )


def a_loan_stays_waiting(stage: DemoStage) -> None:
    stage.scene("One more loan gets no answer")
    apply_for(stage, "L-3")
    stage.check("It waits for two hours, for you to try.", lambda: runs(stage, "L-3", "waiting"))


SCENES = (a_loan_outlasts_its_worker, a_refused_loan_is_undone, a_loan_stays_waiting)
