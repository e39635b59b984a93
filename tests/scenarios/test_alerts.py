"""Alerts, to a real SMTP server and a webhook."""

import json
from contextlib import closing

import pytest

from metroline.alerts import news, sender

from harness import eventually, never
from harness.endpoint import Endpoint
from harness.loans import Loans
from harness.smtp import Smtp
from harness.worker import metroline

PAYLOAD = "Żaneta Kowalska"


@pytest.fixture
def hook(shorten):
    shorten(sender, LOOK_SECONDS=0.2, LONGEST_PAUSE_SECONDS=1)
    shorten(news, OVER_AFTER_SECONDS=1)
    with closing(Endpoint()) as hook:
        hook.to = hook.url.replace("http", "json")
        hook.told = lambda words: [
            json.loads(one) for one in hook.done if words in json.loads(one)["message"]
        ]
        yield hook


def picky(kafka, app):
    steps = [{"name": "check", "reject": "{{ value }} is unknown"}]
    app.with_tables().config["consumers"] = {
        "sales": {"topic": (topic := kafka.family(2)), "steps": steps}
    }
    return topic


def test_a_dead_letter_is_told_with_its_cause_and_a_link_and_so_is_its_end(kafka, app, hook):
    topic = picky(kafka, app)
    worker = app.start(alerts=[{"to": hook.to}, {"to": hook.to, "flows": "other-*"}])
    kafka.send(topic, PAYLOAD)
    [alert] = eventually(lambda: hook.told("sales"))
    assert alert["title"] == f"Metroline {app.id}: sales has 1 open dead letter"
    assert alert["message"].splitlines()[1:] == [
        "Cause: step check: MessageRejectedException",
        f"{worker.url}/#/letters?consumer=sales",
    ]
    kafka.send(topic, PAYLOAD)
    worker.await_letters(2)
    worker.post("/api/dead-letters/discard", {"filter": {}})
    eventually(lambda: hook.told("Over: sales has no open dead letter any more."))
    assert len(hook.done) == 2


@pytest.mark.slow
def test_it_is_sent_once_through_a_receivers_outage_a_kill_and_a_restart(kafka, app, hook):
    topic = picky(kafka, app)
    with closing(Smtp()) as smtp:
        mail = f"mailto://127.0.0.1:{smtp.port}?from=metroline@bank.test&to=night@bank.test&format=text"
        app.config["alerts"] = [{"to": mail}, {"to": hook.to, "at-most": "1/2s"}]
        workers = [app.start(), app.start()]
        eventually(lambda: len(kafka.members(f"{app.id}-dead-letters-table")) == 2)
        kafka.send(topic, PAYLOAD)
        eventually(lambda: hook.told("1 open dead letter"))
        eventually(
            lambda: any("alerts[0] cannot be sent" in w.get("/readyz").text for w in workers)
        )
        kafka.send(topic, PAYLOAD)
        eventually(lambda: hook.told("2 open dead letters"))
        smtp.start()
        eventually(lambda: smtp.mails)
        eventually(lambda: all("alerts[0]" not in w.get("/readyz").text for w in workers))
        assert "sales has 2 open dead letters" in smtp.mails[0]["Subject"]

        for worker in workers:
            worker.kill()
        worker = app.start()
        worker.await_letters(2)
        never(lambda: len(smtp.mails) > 1 or len(hook.done) > 2)
        worker.post("/api/dead-letters/discard", {"filter": {}})
        eventually(lambda: len(smtp.mails) == 2 and len(hook.done) == 3)
        assert "Over: sales" in smtp.texts[1]
        assert "Kowalska" not in str([*smtp.texts, *hook.done])


@pytest.mark.slow
def test_each_other_trouble_is_told_and_ends(kafka, app, endpoint, hook):
    loans, (strict, served) = Loans(app), (kafka.family(), kafka.family())
    with closing(Endpoint()) as crm:
        app.config["services"]["crm"] = {"url": crm.url, "outage": {"probe-every": "300ms"}}
        app.config["consumers"]["served"] = {
            "topic": served,
            "steps": [{"http": {"service": "crm"}}],
        }
        call = {"http": {"url": endpoint.url}}
        app.config["triggers"] = {"strict": {"topic": strict, "steps": [call], "max-backoff": 200}}
        worker = app.start(
            alerts=[{"to": hook.to, "behind-for": "2s", "console": "https://ops.test"}]
        )
        crm.refusal = (503, {})
        endpoint.fail(PAYLOAD)
        kafka.send(strict, PAYLOAD)
        kafka.send(served, *[PAYLOAD] * 20, keys=20)
        loans.apply_for("unsure", reserve=[500])
        for words in (
            "strict is blocked on 1 record",
            "crm is down",
            "served is 20 records behind",
        ):
            eventually(lambda words=words: hook.told(words))
        eventually(lambda: hook.told("https://ops.test/#/runs?flow=payout&state=in-doubt"))
        crm.refusal = None
        endpoint.mend(PAYLOAD)
        assert worker.post("/api/runs/resume", {"filter": {}, "again": True}).ok
        for words in (
            "no longer blocked",
            "crm is no longer",
            "served is no longer",
            "no run in doubt",
        ):
            assert len(eventually(lambda words=words: hook.told(words))) == 1
        assert "Kowalska" not in str(hook.done)


def test_a_url_that_apprise_does_not_know_is_refused_and_not_shown(kafka, app):
    picky(kafka, app)
    ended = metroline(
        "check", "--offline", "-c", app.file(alerts=[{"to": "https://teams.test/k3y"}])
    )
    assert "alerts[0].to: must be an Apprise URL" in ended.stdout + ended.stderr
    assert "k3y" not in ended.stdout + ended.stderr
