"""Measurements of Metroline alone: times and memory, where the workloads measure rates."""

from probes import (
    dead_letters,
    durable,
    engine,
    find,
    held,
    idle,
    joining,
    libraries,
    parked,
    retries,
    scale,
    services,
    splits,
    sql,
    tracing,
)

PROBES = {
    "retries": retries.measure,
    "find": find.measure,
    "held": held.measure,
    "services": services.measure,
    "sql": sql.measure,
    "tracing": tracing.measure,
    "idle": idle.measure,
    "joining": joining.measure,
    "scale": scale.measure,
    "engine": engine.measure,
    "libraries": libraries.measure,
    "parked": parked.measure,
    "stored-step": durable.measure_a_step,
    "waiting-runs": durable.measure_waiting,
    "splits": splits.measure,
    "dead-letters": dead_letters.measure,
}
