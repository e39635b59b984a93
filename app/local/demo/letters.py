"""The demo's last scene: an operator mends a dead letter."""

import json

from metroline.local.demo.consumers import Application
from metroline.local.demo.stage import DemoStage


def a_dead_letter_is_mended_and_replayed(stage: DemoStage) -> None:
    stage.scene("An operator mends the reply that was cut short, and replays it")

    def letters(**query: str) -> list[dict[str, str]]:
        found: list[dict[str, str]] = stage.ask("GET", "/api/dead-letters", params=query).json()[
            "items"
        ]
        return found

    [letter] = stage.check("The console lists it.", lambda: letters(consumer="bank-reply"))
    application = Application(stage).submit()
    edit = {"value": {"text": json.dumps(application.reply("approved"))}}
    body = {"ids": [letter["id"]], "edit": edit, "note": "The bank has confirmed it by phone."}
    stage.say(f"POST /api/dead-letters/replay with the value {edit['value']['text']}")
    stage.ask("POST", "/api/dead-letters/replay", json=body)
    stage.check("Its process is woken.", lambda: application.times_woken() == 1)
    stage.check("The letter is marked as replayed.", lambda: letters(state="replayed"))
    stage.check("Two others are still open, for you to try.", lambda: len(letters()) == 2)


SCENES = (a_dead_letter_is_mended_and_replayed,)
