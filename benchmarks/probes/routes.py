"""How long each reading route takes, with few and many letters, runs and parked messages."""

import statistics
import time
from typing import Any

from probes.rig import Rig, wait_for
from workloads import value_of

SIZES = (10, 20_000)
TIMES = 7
#: For the routes that need one.
QUERIES = {"/api/find": "?key=key-7", "/api/flows/{name}/record": "?partition=0&offset=0"}


def measure(rig: Rig) -> dict[str, Any]:
    """By route, the median milliseconds at each size."""
    park = {"put-metro": {"line": "parked", "correlation": "{{ key }}"}}
    flows: dict[str, dict[str, Any]] = {
        "rejecting": {"steps": [{"reject": "it is not wanted"}]},
        "parking": {"steps": [park]},
        "waiting": {"durable": True, "steps": [{"name": "rest", "sleep": "1d"}]},
    }
    for name, flow in flows.items():
        flow["topic"] = rig.topic(name, partitions=1)
    rig.launch(metro={"lines": {"parked": {}}}, consumers=flows)
    rig.await_ready()
    paths = rig.call("/api/openapi.json").json()["paths"]
    reading = (path for path, its in paths.items() if "get" in its)
    # Only an operator's action gives an id to ask for there.
    figures = {path: list[float]() for path in reading if not path.startswith("/api/actions")}
    for start, size in zip((0, *SIZES), SIZES, strict=False):
        for flow in flows.values():
            numbers = range(start, size)
            rig.send(flow["topic"], ({"key": f"key-{n}", "value": value_of(n)} for n in numbers))
        wait_for(lambda size=size: _has_stored(rig, size), pause=1)
        for path, times in figures.items():
            times.append(_milliseconds(rig, _filled(rig, path) + QUERIES.get(path, "")))
    return {"sizes": SIZES} | figures


def _has_stored(rig: Rig, size: int) -> bool:
    lists = map(rig.call, ("/api/dead-letters/causes", "/api/metro", "/api/runs/counts"))
    return all(sum(one["count"] for one in its.json().get("items", ())) == size for its in lists)


def _filled(rig: Rig, path: str) -> str:
    path = path.replace("{name}", "rejecting").replace("{line}", "parked")
    listing, has_id, _ = path.partition("/{id}")
    return path.replace("{id}", rig.call(listing).json()["items"][0]["id"]) if has_id else path


def _milliseconds(rig: Rig, path: str) -> float:
    def once() -> float:
        began = time.monotonic()
        rig.call(path).raise_for_status()
        return time.monotonic() - began

    return round(1000 * statistics.median(once() for _ in range(TIMES)), 1)
