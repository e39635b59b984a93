"""The demo's scenes about a consumer: mortgage applications wait for a bank's reply."""

from metroline.kafka import retry_headers
from metroline.kafka.records import Record
from metroline.local.demo.stage import DemoStage

GROUP = "mortgage"
TOPIC = "bank-replies"


class Application:
    """A process instance in the engine."""

    def __init__(self, stage: DemoStage) -> None:
        self._call = stage.engine.call
        self.id: str = self._call("POST", "process-definition/key/mortgage/start", json={})["id"]

    def submit(self) -> "Application":
        [task] = self._call("GET", "task", params={"processInstanceId": self.id})
        self._call("POST", f"task/{task['id']}/complete", json={})
        return self

    def times_woken(self) -> int:
        query = {"processInstanceId": self.id, "activityId": "replied", "finished": "true"}
        return int(self._call("GET", "history/activity-instance/count", params=query)["count"])

    def reply(self, decision: str) -> dict[str, str]:
        return {"application": self.id, "decision": decision}


def error_of(record: Record) -> str:
    return retry_headers.text(dict(record.headers), retry_headers.ERROR_MESSAGE) or ""


def a_reply_wakes_its_process(stage: DemoStage) -> None:
    stage.scene("A bank's reply wakes its process")
    application = Application(stage).submit()
    stage.send(TOPIC, application.reply("approved"))
    stage.check("The engine shows the process as woken.", lambda: application.times_woken() == 1)


def an_early_reply_is_retried(stage: DemoStage) -> None:
    stage.scene("A reply comes before the process is waiting for it")
    application = Application(stage)
    stage.send(TOPIC, application.reply("approved"))
    [retry] = stage.check(
        f"It waits on {TOPIC}-retry-0.", lambda: stage.records(f"{TOPIC}-retry-0")
    )
    stage.say(error_of(retry))
    application.submit()
    stage.check("The process catches up, and a retry wakes it.", application.times_woken)


def a_malformed_reply_ends_in_the_dlt(stage: DemoStage) -> None:
    stage.scene("A reply is cut short")
    stage.send(TOPIC, '{"application": "')
    [letter] = stage.check(
        f"After three attempts it is on {TOPIC}-dlt, with the script's line.",
        lambda: [r for r in stage.records(f"{TOPIC}-dlt") if "bank-reply.js:3" in error_of(r)],
    )
    stage.say(error_of(letter))


def a_repeated_reply_wakes_once(stage: DemoStage) -> None:
    stage.scene("A reply is delivered twice")
    application = Application(stage).submit()
    stage.send(TOPIC, application.reply("pending"))
    stage.check(
        "The process is woken, and waits for the bank's next reply.", application.times_woken
    )
    stage.say("The worker stops, and its offset is set back, as if it had crashed before a commit.")
    stage.worker.stop()
    offset = stage.records(TOPIC)[-1].offset
    retries = len(stage.records(f"{TOPIC}-retry-0"))
    stage.rewind(GROUP, TOPIC, offset)
    stage.start_worker()
    stage.check(
        "The reply is delivered again.", lambda: stage.committed(GROUP, TOPIC) == offset + 1
    )
    stage.check(
        "The process was still woken only once, and nothing was retried.",
        lambda: (application.times_woken(), len(stage.records(f"{TOPIC}-retry-0"))) == (1, retries),
    )


SCENES = (
    a_reply_wakes_its_process,
    an_early_reply_is_retried,
    a_malformed_reply_ends_in_the_dlt,
    a_repeated_reply_wakes_once,
)
