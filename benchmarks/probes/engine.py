"""What `delivery: once` costs beside `direct`, on the real engine."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from metroline.local.engine import LocalEngine
from metroline.local.new_project import EXAMPLE
from probes.rig import Rig, wait_for

INSTANCES = 2000


def measure(rig: Rig) -> dict[str, Any]:
    engine = LocalEngine(rig.folder / "engine")
    engine.start()
    try:
        engine.wait()
        engine.deploy(EXAMPLE / "processes/mortgage.bpmn")
        rounds = enumerate(["once", "direct"] * 2)  # The first two only warm the engine up.
        return {f"{way}_per_s": wake_all(rig, engine, way, number) for number, way in rounds}
    finally:
        engine.child.kill()


def wake_all(rig: Rig, engine: LocalEngine, delivery: str, number: int) -> int:
    def begin(_: int) -> dict[str, str]:
        instance = engine.call("POST", "process-definition/key/mortgage/start", json={})["id"]
        return {"key": instance, "value": json.dumps({"application": instance, "decision": "yes"})}

    source, output = rig.topic(f"in-{number}"), rig.topic(f"out-{number}")
    with ThreadPoolExecutor(4) as pool:
        rig.send(source, pool.map(begin, range(INSTANCES)))
    steps = [{"script": str(EXAMPLE / "scripts/bank-reply.js")}, {"publish": {"topic": output}}]
    rig.launch(
        bpms={"url": engine.url, "delivery": delivery},
        consumers={"flow": {"topic": source, "concurrency": 8, "steps": steps}},
        log={"level": "warning"},
    )
    wait_for(lambda: rig.count(output) == INSTANCES, pause=0.5)
    rig.stop()
    times = [record.timestamp()[1] for record in rig.read(output)]
    return round(1000 * INSTANCES / (max(times) - min(times)))
