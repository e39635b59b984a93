"""The demo's scenes about a service and about order: instalments are booked in a ledger."""

from metroline.local.demo.stage import DemoStage

TOPIC = "instalments"


def booked(stage: DemoStage) -> list[object]:
    return [amount for amount, status in stage.ledger.requests if status == 204]


def an_outage_ends_by_itself(stage: DemoStage) -> None:
    stage.scene("The ledger is down while instalments arrive")
    stage.ledger.requests.clear()
    stage.ledger.is_down = True
    for number in range(1, 7):
        stage.send(TOPIC, {"amount": number}, key=f"PL-{number}")
    [service] = stage.check(
        "The flow stops, and tries one message a second.",
        lambda: [s for s in stage.ask("GET", "/api/services").json()["items"] if s["reason"]],
    )
    stage.say(f"{service['name']} is {service['state']}: {service['reason']}")
    stage.say("The ledger comes back.")
    stage.ledger.is_down = False
    stage.check("All six are booked, with no person's help.", lambda: len(booked(stage)) == 6)
    stage.check("There is no dead letter.", lambda: not stage.records(f"{TOPIC}-dlt"))


def one_account_waits(stage: DemoStage) -> None:
    stage.scene("The ledger refuses one account for a while")
    stage.ledger.requests.clear()
    stage.ledger.locked_account = "PL-61"
    for account, amount in (("PL-61", 100), ("PL-61", 200), ("PL-27", 300), ("PL-61", 400)):
        stage.send(TOPIC, {"amount": amount}, key=account)

    def held() -> list[dict[str, dict[str, str]]]:
        items = stage.ask("GET", "/api/flows/instalment/waiting").json()["items"]
        return [one for one in items if one["behind"] == 2]

    [head] = stage.check("PL-61 is held, and two instalments wait behind its first.", held)
    stage.say(head["error"]["message"])
    stage.check("PL-27 has gone on.", lambda: booked(stage) == [300])
    stage.say("The account is unlocked.")
    stage.ledger.locked_account = ""
    stage.check("Its three are booked in order.", lambda: booked(stage) == [300, 100, 200, 400])


SCENES = (an_outage_ends_by_itself, one_account_waits)
