"""The demo's scene about a trigger: payouts reach a ledger in order."""

from metroline.local.demo.consumers import GROUP
from metroline.local.demo.stage import DemoStage

TOPIC = "payouts"


def a_failed_delivery_is_not_overtaken(stage: DemoStage) -> None:
    stage.scene("A trigger delivers two payouts, and the ledger fails twice")
    ledger = stage.ledger
    ledger.failures_to_come = 2
    for amount in (1000, 2000):
        stage.send(TOPIC, {"account": "PL-61", "amount": amount})
    stage.check(
        "The first was delivered until it succeeded, and the second waited for it.",
        lambda: ledger.requests == [(1000, 503), (1000, 503), (1000, 204), (2000, 204)],
    )
    stage.say(", ".join(f"{amount} -> {status}" for amount, status in ledger.requests))
    stage.check("Both offsets are committed.", lambda: stage.committed(GROUP, TOPIC) == 2)


SCENES = (a_failed_delivery_is_not_overtaken,)
