"""Reprocessing runs only what its flow has finished."""

from collections import Counter

import pytest

from harness import eventually

LATER = {"initial-interval": "1h", "max-interval": "1h"}
SINCE = "2020-01-01T00:00:00Z"


@pytest.mark.slow
def test_what_is_held_waiting_or_blocked_is_left_out_and_counted(kafka, endpoint, app):
    topics = {name: kafka.topic() for name in ("retries", "holds", "blocks")}
    flows = {n: {"topic": t, "steps": [{"http": {"url": endpoint.url}}]} for n, t in topics.items()}
    app.with_tables().config |= {
        "consumers": {
            "retries": flows["retries"] | {"retry": LATER},
            "holds": flows["holds"] | {"retry": LATER | {"keep-order": True}},
        },
        "triggers": {"blocks": flows["blocks"]},
    }
    for name, topic in topics.items():
        endpoint.fail(f"{name} fails")
        kafka.send(topic, f"{name} before", f"{name} fails", f"{name} behind", key="a")
        kafka.send(topic, f"{name} beside", key="b")
    worker = app.start()
    app.drain(topics["retries"], topics["holds"])
    eventually(lambda: app.committed(topics["blocks"]) == 1)
    handled = eventually(lambda: len(endpoint.done) == 6 and list(endpoint.done))
    said = worker.cli("flow", "reprocess", "holds", "--since", SINCE, "--dry-run").stdout
    assert "again: 2. Left out, as the flow has not finished them yet: 2." in said
    for name, counts in {"retries": (3, 1), "holds": (2, 2), "blocks": (1, 3)}.items():
        started = worker.post(f"/api/flows/{name}/reprocess", {"since": SINCE}).json()
        assert (started["count"], started["left-out"]) == counts
    eventually(lambda: len(endpoint.done) >= 12 and worker.items("/api/jobs") == [])
    assert Counter(endpoint.done) == dict.fromkeys(handled, 2)
    assert worker.handled("retries") == 6 and len(kafka.read(f"{topics['retries']}-retry-0")) == 1


def test_what_is_unread_at_the_order_runs_once_though_the_job_starts_later(kafka, endpoint, app):
    topic = kafka.topic()
    steps = [{"http": {"url": endpoint.url}}]
    app.with_tables().config["consumers"] = {"flow": {"topic": topic, "steps": steps}}
    worker = app.start()
    kafka.send(topic, "handled")
    app.drain(topic)
    assert worker.post("/api/flows/flow/pause", {}).ok
    kafka.send(topic, "unread")
    started = worker.post("/api/flows/flow/reprocess", {"since": SINCE}).json()
    assert (started["count"], started["left-out"]) == (1, 1)
    eventually(lambda: worker.items("/api/jobs"))
    worker.stop()
    worker = app.start()
    worker.post("/api/flows/flow/resume", {})
    app.drain(topic)
    eventually(lambda: worker.items("/api/jobs") == [])
    assert Counter(endpoint.done) == {"handled": 2, "unread": 1}
