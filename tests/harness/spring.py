"""What Spring Kafka leaves behind in each of its ways to name topics, and taking that over.

`RECORD_SPRING=1 make slow ARGS='-k each_way'` writes the recording anew.
"""

import json
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import NewTopic

from harness.waiting import eventually
from harness.worker import metroline

RECORDING = Path(__file__).with_name("spring-ways.json")
PREFIX = "PREFIX"
#: As in SpringWays.java.
RETRYING = [
    "delay",
    "delayshared",
    "index",
    "indexshared",
    "single",
    "fixed",
    "reused",
    "repeated",
    "custom",
    "routed",
]
WAYS = [*RETRYING, "recoverer", "dotted"]


def group_of(prefix, way):
    return prefix if way.endswith("shared") else f"{prefix}-{way}-g"


def record(kafka, prefix):
    """By topic, its records and its groups' offsets. Header values are Latin-1."""
    groups = kafka.admin.list_consumer_groups().result().valid
    offsets = {}
    for group in sorted(one.group_id for one in groups if one.group_id.startswith(prefix)):
        request = [ConsumerGroupTopicPartitions(group)]
        for at in kafka.admin.list_consumer_group_offsets(request)[group].result().topic_partitions:
            offsets.setdefault(at.topic, {})[group] = at.offset
    found = {
        topic: {"offsets": offsets.get(topic, {}), "records": list(map(_kept, kafka.read(topic)))}
        for topic in sorted(kafka.topics())
        if topic.startswith(prefix)
    }
    return json.loads(json.dumps(found).replace(prefix, PREFIX))


def _kept(record):
    """Of a stack trace, only the start."""
    headers = [
        [name, (value[:40] if name.endswith("stacktrace") else value).decode("latin-1")]
        for name, value in record.headers
    ]
    return {"value": record.value.decode(), "timestamp": record.timestamp, "headers": headers}


def save(recording):
    lines = (f"{json.dumps(topic)}: {json.dumps(held)}" for topic, held in recording.items())
    RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def load(prefix=PREFIX):
    return json.loads(RECORDING.read_text().replace(PREFIX, prefix))


def replay(kafka, prefix):
    recording = load(prefix)
    # The recorded timestamps grow old.
    topics = [NewTopic(topic, 1, 1, config={"retention.ms": "-1"}) for topic in recording]
    for created in kafka.admin.create_topics(topics).values():
        created.result()
    eventually(lambda: recording.keys() <= kafka.topics().keys())
    for topic, held in recording.items():
        for one in held["records"]:
            headers = [(name, value.encode("latin-1")) for name, value in one["headers"]]
            kafka.producer.produce(topic, one["value"], headers=headers, timestamp=one["timestamp"])
    assert kafka.producer.flush(60) == 0
    for topic, held in recording.items():
        for group, offset in held["offsets"].items():
            kafka.set_committed(group, topic, offset)


def take_over(app, endpoint, prefix):
    """Only the custom names need a setting, which `check` names."""
    consumers = {
        way: {"topic": f"{prefix}-{way}", "group": group_of(prefix, way), "script": "call.js"}
        for way in WAYS
    }
    app.with_tables()
    checked = metroline("check", "--json", "-c", app.file(consumers=consumers, bpms=None))
    findings = json.loads(checked.stdout)["findings"]
    custom, routed = f"{prefix}-custom", f"{prefix}-routed"
    assert [one["text"] for one in findings if "take-over" in one["text"]] == [
        f"Retries of custom are stranded on {custom}.again-1000, which it does not read. "
        "Add it to consumers.custom.take-over.retry-topics.",
        *(
            f"{topic} holds failed messages of {way}, which does not read it. Add it to "
            f"consumers.{way}.take-over.dlts or, if it is a retry topic, to retry-topics."
            for way, topic in (("custom", f"{custom}.dead"), ("routed", f"{routed}-illegal-dlt"))
        ),
    ]
    consumers["custom"]["take-over"] = {
        "retry-topics": [f"{custom}.again-1000"],
        "dlts": [f"{custom}.dead"],
    }
    consumers["routed"]["take-over"] = {"dlts": [f"{routed}-illegal-dlt"]}
    worker = app.start(consumers=consumers)
    letters = worker.await_letters(len(WAYS))
    assert sorted(letter["origin"]["topic"] for letter in letters) == sorted(
        one["topic"] for one in consumers.values()
    )

    def is_drained():
        flows = worker.get("/api/flows").json()["items"]
        stages = [stage for flow in flows for stage in flow["stages"] if stage["role"] != "dlt"]
        return all(stage["count"] == 0 for stage in stages)

    eventually(lambda: len(endpoint.calls) >= len(RETRYING) and is_drained())
    ran = sorted((call.value, call.message["attempt"]) for call in endpoint.calls)
    assert ran == sorted((f"{way} hangs 3", 3) for way in RETRYING)
    # A request that a busy broker let time out is a warning too, until the next look.
    eventually(lambda: worker.get("/readyz").json()["warnings"] == [], 120)
