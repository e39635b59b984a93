"""Checks that a contender's speed did not come from skipping or reordering work."""

import time
from collections import Counter

from workloads import KEYS, Forward, Workload

ABORT_SECONDS = 90


def audit(workload: Workload) -> dict[str, int]:
    """Compares what came out with what went in, and with what the group's offsets claim."""
    claimed = list(workload.committed())
    done = bytearray(workload.size)
    latest = [-1] * KEYS
    found = Counter(processed=0, corrupt=0, duplicates=0, out_of_order=0)
    for n in workload.seen():
        if not 0 <= n < workload.size:
            found["corrupt"] += 1
        elif done[n]:
            found["duplicates"] += 1
        else:
            done[n] = 1
            if workload.ordered and n < latest[n % KEYS]:
                found["out_of_order"] += 1
            else:
                latest[n % KEYS] = n
    found["processed"] = done.count(1)
    found["out_of_order"] += workload.overlaps
    skipped = {n for n in claimed if not done[n]}
    if workload.ordered:  # also the records that a later one of the same key has passed
        for instance, last in enumerate(latest):
            if 0 in done[instance : last + 1 : KEYS]:
                skipped.update(n for n in range(instance, last, KEYS) if not done[n])
    return {**found, "skipped": len(skipped), "committed": len(claimed)}


def audit_settled(workload: Workload) -> dict[str, int]:
    """The killed peer's open transaction can hide committed records until the broker aborts it."""
    found = audit(workload)
    if found["skipped"] and isinstance(workload, Forward) and workload.has_open_transaction():
        deadline = time.monotonic() + ABORT_SECONDS
        while workload.has_open_transaction() and time.monotonic() < deadline:
            time.sleep(1)
        return audit(workload)
    return found
