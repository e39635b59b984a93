"""Plays the example project's scenes, and checks each outcome."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from metroline.core.errors import CommandFailed
from metroline.local.demo import consumers, instalments, letters, loans, metro, triggers
from metroline.local.demo.stage import DemoStage


def play(stay: bool, web_port: int | None) -> None:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="metroline-demo-")))
        stage = DemoStage(folder, cleanup, web_port)
        stage.open()
        for part in (consumers, triggers, instalments, metro, loans, letters):
            for scene in part.SCENES:
                scene(stage)
        stage.scene("Every outcome was as promised.")
        if stay:
            stage.say(f"Console {stage.url}")
            stage.say(f"Log     {stage.worker.log}")
            stage.say(f"Kafka   {stage.kafka.address}")
            stage.say(f"Engine  {stage.engine.url}")
            stage.say("Ctrl-C stops all of it.")
            raise CommandFailed(f"The worker has ended, with status {stage.worker.process.wait()}.")
