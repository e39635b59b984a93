"""A broker that throttles leaves requests unread, and takes them up long after they were sent."""

import random
import time
from contextlib import closing

import pytest

from harness import eventually
from harness.metro import Metro
from harness.worker import Deployment


@pytest.mark.slow
def test_an_exit_under_a_write_quota_lets_every_message_out_once(tmp_path, spare, endpoint):
    with closing(Deployment(tmp_path, spare, endpoint)) as app:
        metro, chance = Metro(app), random.Random(1)
        app.config["tables"]["partitions"] = 1
        spare.topic(8, metro.taken)
        worker = app.start()
        metro.put(*(chance.randbytes(20_000) for _ in range(2000)), keys=2000)
        metro.settle()
        with spare.quota("producer_byte_rate", 100_000):
            spare.send(metro.exits, "")
            time.sleep(60)  # The fault's length.
        eventually(lambda: [x["count"] for x in worker.items("/api/metro") or ()] == [0], 240)
        metro.check()
        assert len(metro.values(metro.taken)) == 2000


@pytest.mark.timed
def test_a_worker_with_many_partitions_starts_under_a_request_quota(tmp_path, spare, endpoint):
    """While it is past the quota, a connection gets one answer a second, and a fetch nothing.

    The quota is on the time that the broker spends, which includes its waits for a busy CPU. On a
    slower machine even an idle worker exceeds the smallest, so it is raised until the work is done.
    """
    with closing(Deployment(tmp_path, spare, endpoint)) as app:
        topics = [spare.family(partitions=3) for _ in range(8)]
        app.config["consumers"] = {one: {"topic": one, "script": "call.js"} for one in topics}
        app.with_tables().start().stop()
        for topic in topics:
            endpoint.fail(topic, times=1)
            spare.send(topic, topic)
        with spare.quota("request_percentage", 0.5) as raise_to:
            worker = app.start(ready=False)
            eventually(lambda: "A quota on main delays" in worker.log, 120)

            def is_done():
                return set(endpoint.done) == set(topics) and worker.get("/readyz").ok

            for percentage in (1, 2, 4):
                deadline = time.monotonic() + 20
                eventually(lambda: is_done() or time.monotonic() > deadline)  # noqa: B023
                if not is_done():
                    raise_to(percentage)
            eventually(is_done, 180)
