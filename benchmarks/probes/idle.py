"""A worker with 25 consumers and next to nothing to do."""

import time
from typing import Any

from probes.rig import STAMP, Rig, spread, wait_for

CONSUMERS = 25
WATCH_SECONDS = 20


def measure(rig: Rig) -> dict[str, Any]:
    output, consumers = rig.topic("out"), {}
    for number in range(CONSUMERS):
        script = rig.folder / f"{number}.js"
        script.write_text(
            "function callService(context) { JSON.parse(context.getMessage().value) }"
        )
        consumers[f"flow-{number}"] = {
            "topic": rig.topic(f"in-{number}", "-retry-0", "-retry-1", "-dlt", partitions=3),
            "steps": [STAMP, {"script": script.name}, {"publish": {"topic": output}}],
        }
    for consumer in consumers.values():
        source = str(consumer["topic"])
        rig.send(source, [{"value": "{}"}])
    launched = time.time()
    rig.launch(consumers=consumers)
    wait_for(lambda: rig.count(output) == CONSUMERS)
    first_record = min(record.timestamp()[1] for record in rig.read(output)) / 1000 - launched
    rig.await_ready()
    time.sleep(5)
    share = rig.process.cpu_percent(WATCH_SECONDS)
    return {
        "first_record_s": round(first_record, 1),
        "percent_of_a_core": share,
        "to_its_flow_ms": spread(rig.delays(source, output, map(str, range(200)), stamped=True)),
        "mb": rig.peak_mb(),
    }
