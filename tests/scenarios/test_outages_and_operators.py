"""Where an outage meets order, a pause and an operator."""

import pytest

from harness import eventually, never

DOWN = (503, {})
LATER = {"initial-interval": "1h", "max-interval": "1h"}
FIRST = {"partition": 0, "offset": 0}


def numbers(count):
    return [str(n) for n in range(count)]


def as_trigger(app, topic):
    app.call_service(topic)
    app.config["triggers"] = app.config.pop("consumers")
    return app


def test_an_outage_is_seen_by_messages_that_had_failed_among_answers(kafka, endpoint, app):
    topic, retry = kafka.family(retries=1), {"max-attempts": 2} | LATER
    worker = app.call_service(topic, flow={"retry": retry, "concurrency": 1}).start()
    for value in numbers(60)[::3]:
        endpoint.fail(value, times=1)
    kafka.send(topic, *numbers(60))
    kafka.await_records(f"{topic}-retry-0", 20)
    endpoint.refusal = DOWN
    worker.post("/api/flows/flow/retry", {"all": True})
    eventually(lambda: worker.service("crm")["state"] == "down")
    endpoint.refusal = None
    eventually(lambda: len(endpoint.done) == 60)
    assert kafka.read(f"{topic}-dlt") == []


def test_four_keys_with_many_behind_them_show_an_outage(kafka, endpoint, app):
    topic, retry = kafka.topic(), {"keep-order": True, "max-attempts": 1}
    endpoint.refusal = DOWN
    kafka.send(topic, *numbers(400), keys=4)
    worker = app.call_service(topic, flow={"retry": retry}).start()
    eventually(lambda: worker.service("crm")["state"] == "down")
    endpoint.refusal = None
    eventually(lambda: len(endpoint.done) == 400)
    for key in range(4):
        assert [n for n in map(int, endpoint.done) if n % 4 == key] == [*range(key, 400, 4)]
    assert kafka.read(f"{topic}-dlt") == []


def test_nothing_overtakes_a_waiting_trigger_and_its_service_is_shown_failing(kafka, endpoint, app):
    topic = kafka.topic(4)
    endpoint.fail("first")
    worker = as_trigger(app, topic).start()
    assert worker.service("crm")["last-answer"] is None
    kafka.send(topic, "first", partition=0)
    eventually(lambda: endpoint.calls)
    for partition in (1, 2, 3):
        kafka.send(topic, *["later"] * 3, partition=partition)
    eventually(lambda: len(endpoint.calls) >= 3)
    shown = worker.service("crm")
    assert (shown["state"], shown["reason"]) == ("failing", "it answers 503")
    assert set(endpoint.values) == {"first"}
    endpoint.mend("first")
    eventually(lambda: endpoint.done == ["first"] + ["later"] * 9)
    assert worker.service("crm")["state"] == "up" and worker.service("crm")["last-answer"]


@pytest.mark.parametrize("kind", ["trigger", "held key"])
def test_a_skip_takes_effect_at_once_in_an_outage_a_pause_and_after_a_restart(
    kind, kafka, endpoint, app
):
    topic = kafka.topic()
    retry = {"keep-order": True, "max-attempts": "unlimited", "max-interval": "1s"}
    as_trigger(app, topic) if kind == "trigger" else app.call_service(topic, flow={"retry": retry})
    payouts = ["in an outage", "in a pause", "after a restart"]
    endpoint.refusal = (500, {})
    kafka.send(topic, *payouts, "next", key="a")
    worker = app.start()

    def skip(offset):
        answer = worker.post("/api/flows/flow/skip", FIRST | {"offset": offset})
        assert answer.ok, answer.text

    def await_the_failure_of(offset):
        eventually(lambda: len(endpoint.calls_of(payouts[offset])) > 1)

    await_the_failure_of(0)
    endpoint.refusal = (401, {})
    eventually(lambda: worker.service("crm")["state"] == "down")
    skip(0)
    endpoint.refusal = (500, {})
    await_the_failure_of(1)
    worker.post("/api/flows/flow/pause", {})
    skip(1)
    worker.post("/api/flows/flow/resume", {})
    await_the_failure_of(2)
    worker.post("/api/flows/flow/pause", {})
    worker.stop()
    worker = app.start()
    eventually(lambda: worker.flow("flow")["blocked"] or worker.items("/api/flows/flow/waiting"))
    skip(2)
    assert sorted(one["value"]["text"] for one in worker.await_letters(3)) == sorted(payouts)
    endpoint.refusal = None
    worker.post("/api/flows/flow/resume", {})
    eventually(lambda: endpoint.done == ["next"])


def test_a_service_that_no_flow_may_probe_is_shown_as_unknown(kafka, endpoint, app):
    topic = kafka.family()
    endpoint.refusal = DOWN
    kafka.send(topic, *numbers(10))
    worker = app.call_service(topic).start()
    eventually(lambda: worker.service("crm")["state"] == "down")
    worker.post("/api/flows/flow/pause", {})
    endpoint.refusal = None
    eventually(lambda: worker.service("crm")["state"] == "unknown")
    assert "it was down when it was last called (it answers 503)" in worker.service("crm")["reason"]
    worker.post("/api/flows/flow/resume", {})
    eventually(lambda: len(endpoint.done) == 10 and worker.service("crm")["state"] == "up")


def test_a_blocked_trigger_does_not_repeat_a_post_that_was_answered_with_303(kafka, endpoint, app):
    topic = kafka.topic()
    endpoint.refusal = (303, {"Location": "/done"})
    kafka.send(topic, "payout")
    worker = as_trigger(app, topic).start()
    eventually(lambda: worker.flow("flow")["blocked"])
    never(lambda: len(endpoint.calls) > 1)
    endpoint.refusal = None
    assert worker.post("/api/flows/flow/retry", FIRST).ok
    eventually(lambda: endpoint.done == ["payout"])
