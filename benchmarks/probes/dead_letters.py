"""Paging and searching 100,000 dead letters, and whether flows notice."""

import threading
import time
from typing import Any

from probes.rig import STAMP, Rig, spread, wait_for
from workloads import value_of

HEADERS = {"kafka_exception-fqcn": "EngineDown", "kafka_exception-stacktrace": "at line\n" * 50}


def measure(rig: Rig) -> dict[str, Any]:
    source, output = rig.topic("in", "-dlt"), rig.topic("out")
    rig.launch(
        consumers={"flow": {"topic": source, "steps": [STAMP, {"publish": {"topic": output}}]}}
    )
    rig.await_ready()

    def letters() -> int:
        return sum(one["count"] for one in rig.call("/api/dead-letters/causes").json()["items"])

    def timed(query: str) -> float:
        began = time.monotonic()
        rig.call(f"/api/dead-letters?{query}").raise_for_status()
        return time.monotonic() - began

    def fill(size: int) -> int:
        values = map(value_of, range(letters(), size))
        rig.send(f"{source}-dlt", ({"value": value, "headers": HEADERS} for value in values))
        wait_for(lambda: letters() == size, pause=1)
        return rig.peak_mb()

    figures: dict[str, Any] = {"mb_with_100k": fill(100_000)}
    figures["page_ms"] = spread([timed("limit=50") for _ in range(20)])

    searches, done = [], threading.Event()

    def search() -> None:
        while not done.is_set():
            searches.append(timed("q=found-nowhere"))  # So every letter is read.

    searcher = threading.Thread(target=search)
    searcher.start()
    try:
        delays = rig.delays(source, output, map(str, range(100)), stamped=True)
    finally:
        done.set()
        searcher.join()
    figures |= {"search_ms": spread(searches), "to_its_flow_meanwhile_ms": spread(delays)}
    return figures | {"mb_with_1m": fill(1_000_000)}
