"""How late retries start, and what a backlog or waiting retries cost in memory."""

import time
from collections.abc import Iterator
from typing import Any

from probes.rig import PARTITIONS, STAMP, Rig, spread, wait_for
from workloads import value_of

WAITING = 100_000
DUE_PER_SECOND = 2000


def retries(count: int, first_due: float) -> Iterator[dict[str, Any]]:
    for n in range(count):
        due = int((first_due + n / DUE_PER_SECOND) * 1000)
        headers = {"retry_topic-backoff-timestamp": due.to_bytes(6), "due": str(due)}
        yield {"value": value_of(n), "headers": headers, "partition": n % PARTITIONS}


def measure(rig: Rig) -> dict[str, Any]:
    source, output = rig.topic("in", "-retry-0"), rig.topic("out")
    rig.launch(
        consumers={"flow": {"topic": source, "steps": [STAMP, {"publish": {"topic": output}}]}}
    )
    rig.await_ready()
    rig.send(f"{source}-retry-0", retries(WAITING, time.time() + 10))
    wait_for(lambda: rig.count(output) == WAITING, pause=1)
    lateness = [float(r.value()) - int(dict(r.headers())["due"]) / 1000 for r in rig.read(output)]
    figures = {"lateness_ms": spread(lateness), "mb_with_100k_waiting": rig.peak_mb()}
    rig.send(f"{source}-retry-0", retries(10 * WAITING, time.time() + 3600))
    time.sleep(5)
    figures["mb_with_1m_waiting"] = rig.peak_mb()
    rig.stop()
    return figures | blocked_backlog(rig)


def blocked_backlog(rig: Rig) -> dict[str, Any]:
    source, figures = rig.topic("backlog"), {}
    rig.launch(triggers={"flow": {"topic": source, "steps": [{"log": "{{ json.missing }}"}]}})
    rig.await_ready()
    for name, more in (("100k", 100_000), ("1m", 900_000)):
        rig.send(source, ({"value": value_of(n)} for n in range(more)))
        time.sleep(5)
        figures[f"mb_with_backlog_of_{name}"] = rig.peak_mb()
    return figures
