"""What `delivery: once` costs beside `direct`, on the real engine."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from metroline.local.engine import LocalEngine
from peers import HERE
from probes.rig import Rig, wait_for

INSTANCES = 2000


def measure(rig: Rig) -> dict[str, Any]:
    engine = LocalEngine(rig.folder / "engine")
    engine.start()
    try:
        engine.wait()
        engine.deploy(HERE / "flows/reply.bpmn")
        rounds = enumerate(["once", "direct"] * 2)  # The first two only warm the engine up.
        return {f"{way}_per_s": wake_all(rig, engine, way, number) for number, way in rounds}
    finally:
        engine.child.kill()


def wake_all(rig: Rig, engine: LocalEngine, delivery: str, number: int) -> int:
    def begin(_: int) -> dict[str, str]:
        instance = engine.call("POST", "process-definition/key/reply/start", json={})["id"]
        event = {"processInstanceId": instance, "messageName": "reply"}
        return {"key": instance, "value": json.dumps(event)}

    source, output = rig.topic(f"in-{number}"), rig.topic(f"out-{number}")
    with ThreadPoolExecutor(4) as pool:
        rig.send(source, pool.map(begin, range(INSTANCES)))
    steps = [{"script": str(HERE / "flows/correlate.js")}, {"publish": {"topic": output}}]
    rig.launch(
        bpms={"url": engine.url, "delivery": delivery},
        consumers={"flow": {"topic": source, "concurrency": 8, "steps": steps}},
    )
    wait_for(lambda: rig.count(output) == INSTANCES, pause=0.5)
    rig.stop()
    times = [record.timestamp()[1] for record in rig.read(output)]
    return round(1000 * INSTANCES / (max(times) - min(times)))
