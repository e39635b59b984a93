"""Workers of an earlier release and of today share a deployment, one replaced at a time."""

import pytest

from harness import eventually
from harness.metro import Metro
from harness.release import LAST_RELEASE, RELEASES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "count"),
    [(LAST_RELEASE, 1), *((one, 2) for one in RELEASES)],
)
def test_an_upgrade_under_load_and_the_way_back_lose_nothing(kafka, app, release, count):
    metro = Metro(app, line={"ttl": "3s"})
    metro.start_load()
    workers = [app.start(released=release) for _ in range(count)]
    for released in (None, release):
        for _ in range(count):  # As a platform does it: the next is ready before one stops.
            workers.append(app.start(released=released))
            workers.pop(0).stop()
            metro.await_progress()
    metro.check()


@pytest.mark.slow
def test_keys_land_on_the_same_partitions(kafka, app):
    topic, out = kafka.family(), kafka.topic(7)
    app.config["consumers"] = {"flow": {"topic": topic, "steps": [{"publish": {"topic": out}}]}}
    keys = [b"\xff\x00", "żółć".encode(), *(b"k" * n for n in range(40))]
    for released in (*RELEASES, None):
        for key in keys:
            kafka.send(topic, "x", key=key)
        worker = app.start(released=released)
        app.drain(topic)
        worker.stop()
    records = eventually(lambda: kafka.read(out))
    assert len(records) == (len(RELEASES) + 1) * len(keys)
    assert len({(record.key, record.partition) for record in records}) == len(keys)
