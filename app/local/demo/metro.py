"""The demo's scenes about Metro."""

import json
import shutil

from metroline.kafka.records import Record
from metroline.local.demo.consumers import GROUP
from metroline.local.demo.stage import DemoStage
from metroline.message import as_text

DECLARATION = '<?xml version="1.0"?>'


def show(stage: DemoStage, topic: str, record: Record) -> None:
    stage.say(f"{topic} -> {as_text(record.value)}")


def an_order_is_merged_after_a_crash(stage: DemoStage) -> None:
    stage.scene("An order waits in Metro for two quotes")
    order, first, second = [{"order": 7}, {"order": 7, "rate": 5.1}, {"order": 7, "rate": 4.9}]
    stage.send("orders", order)
    stage.send("quotes", first)
    stage.check(
        "The order and the first quote are in Metro.",
        lambda: all(stage.committed(GROUP, topic) for topic in ("orders", "quotes")),
    )
    stage.say("The worker is killed, and its disk is deleted. A new one starts.")
    stage.worker.kill()
    shutil.rmtree(stage.data_dir)
    stage.start_worker()
    stage.send("quotes", second)
    [offer] = stage.check(
        "All three leave as one JSON array.",
        lambda: [
            record
            for record in stage.records("offers")
            if json.loads(record.value or b"null") == [first, second, order]
        ],
    )
    show(stage, "offers", offer)


def documents_are_merged_as_xml(stage: DemoStage) -> None:
    stage.scene("XML documents are collected into a dossier")
    parts = [f'<{kind} application="7"/>' for kind in ("income", "valuation", "closing")]
    for part in parts:
        stage.send("documents", DECLARATION + part, key="7")
    expected = f"<dossier>{''.join(parts)}</dossier>".encode()
    [dossier] = stage.check(
        "They leave as one document.",
        lambda: [record for record in stage.records("dossiers") if record.value == expected],
    )
    show(stage, "dossiers", dossier)


def a_message_is_taken_once(stage: DemoStage) -> None:
    stage.scene("A parked document is asked for twice")
    for kind in ("income", "withdrawal", "withdrawal"):
        stage.send("documents", f'<{kind} application="8"/>', key="8")
    stage.check(
        "The second get finds nothing, and goes to its failure topic.",
        lambda: (
            [dict(r.headers)["metro.reason"] for r in stage.records("unmatched")] == [b"not-found"]
        ),
    )
    stage.check("The first has taken it.", lambda: len(stage.records("withdrawn")) == 1)


def errors_are_funnelled(stage: DemoStage) -> None:
    stage.scene("Two flows fail, and one exit collects their errors")
    stage.send("orders", {"odrer": 9})
    stage.send("quotes", "no quote today")
    errors = stage.check(
        "Both errors reach one topic.",
        lambda: found if len(found := stage.records("all-errors")) == 2 else None,
    )
    for error in errors:
        show(stage, "all-errors", error)


def a_document_stays_parked(stage: DemoStage) -> None:
    stage.scene("One more document stays parked")
    stage.send("documents", '<income application="9"/>', key="9")
    stage.check(
        "The API shows it on its line.",
        lambda: stage.ask("GET", "/api/metro/documents?correlation=9").json()["items"],
    )


SCENES = (
    an_order_is_merged_after_a_crash,
    documents_are_merged_as_xml,
    a_message_is_taken_once,
    errors_are_funnelled,
    a_document_stays_parked,
)
