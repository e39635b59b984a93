"""Metro with a million messages parked."""

from typing import Any

from probes.rig import Rig, spread, wait_for
from workloads import value_of

GETS = 100


def measure(rig: Rig) -> dict[str, Any]:
    puts, gets, taken, left = map(rig.topic, ("puts", "gets", "taken", "left"))
    line = {"line": "all", "correlation": "{{ key }}"}
    get = {"get-metro": {**line, "to": taken, "failure": taken}}
    config = {
        "metro": {"lines": {"all": {}}},
        "consumers": {
            "put": {"topic": puts, "concurrency": 2048, "steps": [{"put-metro": line}]},
            "get": {"topic": gets, "steps": [get]},
        },
    }

    def parked() -> int:
        return sum(line["count"] for line in rig.call("/api/metro").json()["items"])

    rig.launch(**config)
    rig.await_ready()
    figures: dict[str, Any] = {}
    sent = 0
    for name, size in (("1k", 1000), ("100k", 100_000), ("1m", 1_000_000)):
        numbers = range(sent, sent := sent + size - parked())
        rig.send(puts, ({"key": str(n), "value": value_of(n)} for n in numbers))
        wait_for(lambda: parked() == size, pause=1)  # noqa: B023
        keys = map(str, numbers[:: len(numbers) // GETS])
        figures[f"get_ms_with_{name}"] = spread(rig.delays(gets, taken, keys, stamped=False))
        figures[f"mb_with_{name}"] = rig.peak_mb()

    count = parked()
    rig.stop(forget=True)
    rig.launch(**config)
    figures["restored_per_s"] = round(
        count / (rig.await_ready() + wait_for(lambda: parked() == count))
    )

    rig.call("/api/metro/all/exit", {"to": left}).raise_for_status()
    during = rig.delays(gets, taken, ["absent"] * 10, stamped=False)
    figures |= {"get_ms_during_an_exit": spread(during), "still_parked_then": parked()}
    wait_for(lambda: not parked(), pause=1)
    return figures | {"mb_after_restore_and_exit": rig.peak_mb()}
