"""Measurements of Metroline alone: times and memory, where the workloads measure rates."""

from probes import dead_letters, engine, idle, parked, retries

PROBES = {
    "retries": retries.measure,
    "idle": idle.measure,
    "engine": engine.measure,
    "parked": parked.measure,
    "dead-letters": dead_letters.measure,
}
