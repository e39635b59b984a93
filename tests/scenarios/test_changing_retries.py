"""Retries that wait while Spring is replaced, or while the configuration changes."""

import json
import time

import pytest

from metroline.delivery import stranded
from metroline.kafka import retry_headers
from metroline.kafka.retry_headers import Origin
from metroline.topology import watch

from harness import eventually, spring
from harness.kafka import unique
from harness.worker import metroline


def springs(topic, group, due):
    headers = retry_headers.write(Origin(topic, 0, 0, 1), 2, int(due * 1000), group)
    kind = b"org.springframework.kafka.listener.ListenerExecutionFailedException"
    return [*headers, (retry_headers.ERROR_TYPE, kind)]


def warnings_of_check(app, **blocks):
    ended = metroline("check", "--json", "-c", app.file(bpms=None, **blocks))
    return [f["text"] for f in json.loads(ended.stdout)["findings"] if f["level"] == "warning"]


@pytest.mark.slow
def test_only_what_spring_left_runs_however_it_named_topics_and_groups(kafka, endpoint, app):
    prefix = unique("spring")
    spring.replay(kafka, prefix)
    spring.take_over(app, endpoint, prefix)


@pytest.mark.slow
def test_check_and_the_console_name_what_a_change_strands(kafka, endpoint, app, shorten):
    shorten(watch, FIRST_PAUSE_SECONDS=0.5)
    shorten(stranded, LONGEST_PAUSE_SECONDS=0.5)
    names = ("triggered", "regrouped", "removed", "drained", "shared", "suffixed")
    topics = {name: kafka.family(retries=1) for name in names}
    old, live = unique("old"), unique("live")
    groups = dict.fromkeys(names, app.id) | {"regrouped": old, "shared": live}
    for name, topic in topics.items():
        due = 1 if name == "suffixed" else time.time() + 3600
        kafka.send(f"{topic}-retry-0", name, headers=springs(topic, groups[name], due))
    kafka.set_committed(app.id, topics["removed"], 0)
    kafka.set_committed(app.id, f"{topics['drained']}-retry-0", 1)
    kafka.set_committed(app.id, f"{topics['suffixed']}-retry-0", 1)
    kafka.send(kafka.topic(name=f"{topics['regrouped']}-retry"), "another team's")

    def flow(name, **more):
        return {"topic": topics[name], "script": "call.js", **more}

    once = {"retry": {"max-attempts": 2}}
    blocks = {
        "consumers": {
            "regrouped": flow("regrouped", **once),
            "shared": flow("shared", **once),
            "sharer": flow("shared", group=live, **once),
            "suffixed": flow("suffixed", **once, **{"retry-groups": "suffixed"}),
        },
        "triggers": {name: flow(name) for name in ("triggered", "drained")},
    }
    expected = [
        f"stranded on {topics['triggered']}-retry-0, as triggered is a trigger",
        f"stranded on {topics['removed']}-retry-0, as no consumer reads {topics['removed']}",
        f"{topics['regrouped']}-retry-0 belong to the group {old}, and regrouped will skip them",
    ]

    def are_named(texts):
        texts = [text for text in texts if "stranded" in text]
        return len(texts) == 3 and all(any(part in text for text in texts) for part in expected)

    assert are_named(warnings_of_check(app, **blocks))
    # Another deployment runs the group that shares a retry topic.
    sharer = blocks["consumers"].pop("sharer")
    app.start(id=unique("other"), consumers={"sharer": sharer}, ready=False)
    worker = app.start(**blocks)
    eventually(lambda: are_named(worker.get("/readyz").json()["warnings"]))
    assert are_named(worker.get("/api/flows").json()["problems"])
    kafka.set_committed(old, f"{topics['regrouped']}-retry-0", 1)
    eventually(lambda: old not in str(worker.get("/readyz").json()["warnings"]))
    assert kafka.committed(f"{app.id}-retry-0", f"{topics['suffixed']}-retry-0") == 1
    assert endpoint.values == []


@pytest.mark.slow
def test_a_shorter_delay_holds_for_new_retries_and_springs_keep_their_time(kafka, endpoint, app):
    topic = kafka.family()
    retries = f"{topic}-retry-0"
    for value in ("old", "new"):
        endpoint.fail(value, times=1)
    worker = app.consume(topic, retry={"initial-interval": "1h", "max-interval": "1h"})
    kafka.send(topic, "old")
    kafka.await_records(retries)
    worker.stop()
    in_an_hour = springs(topic, app.id, time.time() + 3600)
    kafka.send(retries, "Spring's", headers=in_an_hour)
    worker = app.consume(topic)
    kafka.send(topic, "new")
    eventually(lambda: sorted(endpoint.done) == ["new", "old"])
    assert "the next is in 0.2 s" in worker.log and "now get this topic's, 0.2 s" in worker.log
    first, second = endpoint.calls_of("new")
    assert second.started >= first.ended + 0.2
    eventually(lambda: app.committed(retries) == 3)
    [moved] = kafka.read(retries)[3:]
    assert (moved.value, moved.headers) == (b"Spring's", in_an_hour)
    assert not endpoint.calls_of("Spring's")
