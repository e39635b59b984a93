"""Durable flows: how long it takes to store a step, and a million runs that wait for an answer."""

import json
import time
from typing import Any

from probes.rig import Rig, spread, wait_for
from workloads import value_of

WAITING = 1_000_000
SAMPLES = 100
#: Each step adds to the value when it began and ended. What lies between two steps is the storing.
_STEPS = """import asyncio, json, time
async def lap(message, seconds):
    times = [*json.loads(message.value).get("times", ()), time.monotonic()]
    await asyncio.sleep(seconds)
    return message.replace(value=json.dumps({"times": [*times, time.monotonic()]}))
async def call(message): return await lap(message, 0.01)
async def instant(message): return await lap(message, 0)"""


def measure_a_step(rig: Rig) -> dict[str, Any]:
    """One run at a time. After an instant step, the broker is still ending the last transaction."""
    (rig.folder / "laps.py").write_text(_STEPS)
    source, output = rig.topic("in"), rig.topic("out")
    names = {"first": "call", "second": "call", "third": "instant", "fourth": "instant"}
    steps: list[Any] = [{"name": name, "python": f"laps:{its}"} for name, its in names.items()]
    steps.append({"name": "tell", "publish": {"topic": output}})
    rig.launch(consumers={"flow": {"topic": source, "durable": True, "steps": steps}})
    rig.await_ready()
    rig.delays(source, output, map(str, range(2 * SAMPLES)), stamped=False)
    runs = sorted(json.loads(record.value())["times"] for record in rig.read(output))[SAMPLES:]
    return {
        "after_a_call_ms": spread([its[at + 1] - its[at] for its in runs for at in (1, 3)]),
        "after_an_instant_step_ms": spread([its[6] - its[5] for its in runs]),
    }


def measure_waiting(rig: Rig) -> dict[str, Any]:
    source, answers, output = map(rig.topic, ("in", "answers", "out"))
    line = {"line": "answers", "correlation": "{{ key }}"}
    steps = [
        {"name": "answer", "wait-for": {**line, "timeout": "1d"}},
        {"name": "tell", "publish": {"topic": output}},
    ]
    config = {
        "metro": {"lines": {"answers": {}}},
        "consumers": {
            "flow": {"topic": source, "durable": True, "steps": steps},
            "answer": {"topic": answers, "steps": [{"put-metro": line}]},
        },
    }

    def waiting() -> int:
        counts = rig.call("/api/runs/counts").json()["items"]
        return sum(one["count"] for one in counts if one["state"] == "waiting")

    def look_up(key: str) -> float:
        began = time.monotonic()
        (run,) = rig.call(f"/api/runs?key={key}").json()["items"]
        assert run["key"] == key
        return time.monotonic() - began

    rig.launch(**config)
    rig.await_ready()
    figures: dict[str, Any] = {"idle_mb": rig.peak_mb()}
    rig.send(source, ({"key": str(n), "value": value_of(n)} for n in range(WAITING)))
    began = time.monotonic()
    for tenth in range(1, 11):  # So that only a lack of progress ends the wait.
        wait_for(lambda: waiting() >= WAITING * tenth // 10, pause=1)  # noqa: B023
    figures |= {"begun_per_s": round(WAITING / (time.monotonic() - began)), "mb": rig.peak_mb()}
    rig.stop(forget=True)
    rig.launch(**config)
    seconds = rig.await_ready() + wait_for(lambda: waiting() == WAITING)
    figures["serving_with_no_disk_s"] = round(seconds, 1)
    figures["cpu_s_until_then"] = round(sum(rig.process.cpu_times()[:2]), 1)
    keys = [str(n) for n in range(0, WAITING, WAITING // SAMPLES)]
    figures["look_up_ms"] = spread(list(map(look_up, keys)))
    figures["answer_to_result_ms"] = spread(rig.delays(answers, output, keys, stamped=False))
    return figures | {"mb_after_restore": rig.peak_mb()}
