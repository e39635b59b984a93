"""The two promises that are times. They need a quiet machine, so `make timed` runs them alone."""

import time
from contextlib import closing

import psutil
import pytest

from harness import eventually
from harness.metro import Metro
from harness.worker import Deployment

pytestmark = pytest.mark.timed


def test_a_killed_workers_partitions_move_within_the_session_timeout_plus_5_s(kafka, app):
    metro = Metro(app, ask={"wait": "1m"})
    first, _ = app.start(), app.start()
    eventually(lambda: kafka.members(f"{app.id}-metro-table") == [1, 1])
    first.kill()
    killed = time.monotonic()
    metro.put(*["x"] * 30, keys=30)
    metro.get(*["?"] * 30, keys=30)
    kafka.await_records(metro.taken, 30)
    print(f"moved in {time.monotonic() - killed:.1f} s, with a session timeout of 4 s")
    assert time.monotonic() - killed < 4 + 5


@pytest.mark.parametrize("fault", ["kill", "suspend"])
def test_a_stop_takes_under_15_s_with_kafka_down(tmp_path, spare, endpoint, fault):
    with closing(Deployment(tmp_path, spare, endpoint)) as app:
        metro = Metro(app)
        metro.start_load()
        worker = app.start()
        metro.await_progress()
        getattr(psutil.Process(spare.server.child.process.pid), fault)()
        told = time.monotonic()
        worker.stop()
        print(f"stopped in {time.monotonic() - told:.1f} s")
        assert time.monotonic() - told < 15
        metro.abandon_load()
