"""How long a topic must keep its records, and whether its settings let it."""

import math
from collections.abc import Iterator, Mapping

BY_TIME, BY_SIZE, TOMBSTONES = "retention.ms", "retention.bytes", "delete.retention.ms"
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
#: What is asked for beyond a record's planned wait, for pauses and outages.
MARGIN_MS = 30 * DAY_MS
#: With less than this, an outage over a long weekend loses records.
LEAST_MARGIN_MS = 3 * DAY_MS


def limit(value: str | None) -> float:
    """A topic setting as a number. Kafka writes "no limit" as -1."""
    return int(value) if value and value.isdecimal() else math.inf


def outlasting(wait_ms: int = 0) -> dict[str, str]:
    """The settings of a topic on which records are planned to wait that long."""
    return {BY_TIME: str(wait_ms + MARGIN_MS), BY_SIZE: "-1"}


def shortfalls(
    wait_ms: int, wanted: Mapping[str, str], actual: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Each setting by which Kafka would delete records that are still needed, and its effect."""
    if (kept := limit(actual.get(BY_TIME))) < (least := wait_ms + LEAST_MARGIN_MS):
        need = f"its records wait up to {span(wait_ms)}, and longer" if wait_ms else "records wait"
        text = f"{need} during a pause or an outage, so it needs at least {span(least)}"
        yield BY_TIME, f"{BY_TIME} is {kept} ({span(kept)}), but {text}"
    if BY_SIZE in wanted and (size := limit(actual.get(BY_SIZE))) < limit(wanted[BY_SIZE]):
        yield BY_SIZE, f"{BY_SIZE} is {size}, so Kafka deletes unread records once it is full"


def span(millis: float) -> str:
    """Rounded, for messages."""
    units = {"d": DAY_MS, "h": HOUR_MS, "m": 60_000, "s": 1000}
    unit = next((unit for unit, size in units.items() if millis >= size), "s")
    return f"{round(millis / units[unit], 1):g}{unit}"
