"""Measures one contender on one workload."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from audit import audit_settled
from launch import PATIENCE, BacklogTooSmall, PeerFailed, Run, Sample
from peers import Peer
from workloads import Workload

MAX_BACKLOG = 40_000_000  # about 10 GB


def drain(workload: Workload, peer: Peer, values: dict[str, str], log: Path) -> None:
    """Restarts the peer on empty inputs, so that it finishes only what it had taken on."""
    idle = {name: f"{workload.group}-no-{name.lower()}" for name in workload.topics}
    cluster, group = workload.cluster, workload.group
    commands = f"{group}-metro-commands"
    run = Run(workload, peer.command(values | idle), values | idle, log)
    try:
        deadline, partitions = time.monotonic() + PATIENCE, cluster.partitions(commands)
        ends = cluster.ends(commands, partitions)
        while cluster.committed(f"{group}-metro-table", commands, partitions) != ends:
            if time.monotonic() > deadline:
                raise PeerFailed("its commands were not drained")
            time.sleep(0.2)
    finally:
        run.kill()


def measure(
    workload: Workload, peer: Peer, group: str, log: Path, seconds: float
) -> dict[str, Any]:
    with contextlib.ExitStack() as cleanup:
        values = workload.start(group)
        cleanup.callback(workload.stop)
        values |= {
            "WORKLOAD": type(workload).__name__.lower(),
            "BOOTSTRAP": workload.cluster.bootstrap,
            "GROUP": group,
            "PARTITIONS": str(workload.partitions),
            "STATE_DIR": cleanup.enter_context(tempfile.TemporaryDirectory(dir=log.parent)),
        }
        run = Run(workload, peer.command(values), values, log)
        try:
            first_record = run.await_progress(0)
            run.wait_until(first_record + peer.warmup)
            start = run.sample()
            run.wait_until(start.time + seconds / 2)
            middle = run.sample()
            run.wait_until(start.time + seconds)
            end = run.sample()
            peak_rss_mb, overall = run.peak_rss_mb(), {}
            if workload.is_worked_off:
                first_to_last = run.await_the_end() - first_record
                overall["overall_msg_per_s"] = round(workload.size / first_to_last)
        finally:
            run.kill()
        if peer.relays:
            drain(workload, peer, values, log.with_suffix(".drain.log"))
        found = audit_settled(workload)

    def rate(a: Sample, b: Sample) -> float:
        return (workload.count(b.mark) - workload.count(a.mark)) / (b.time - a.time)

    seconds = end.time - start.time
    cores = (end.cpu - start.cpu) / seconds
    faults = found["skipped"] + found["corrupt"] + found["out_of_order"]
    if peer.exactly_once:
        faults += found["duplicates"]
    return {
        "ok": not faults and found["committed"] > 0,
        "msg_per_s": round(rate(start, end)),
        "halves": [round(rate(start, middle)), round(rate(middle, end))],
        **overall,
        "cpu_us_per_msg": round(1e6 * cores / (rate(start, end) or 1), 1),
        "peak_rss_mb": peak_rss_mb,
        "first_record_s": round(first_record - run.launched, 2),
        "window_s": round(seconds, 1),
        "peer_cores": round(cores, 2),
        "jit_cores": round(max(end.jit - start.jit, 0) / seconds, 2),
        "other_cores": round((end.busy - start.busy) / seconds - cores, 2),
        **found,
    }


def contend(
    workload: Workload, peer: Peer, name: str, logs: Path, seconds: float
) -> dict[str, Any]:
    """Measures a peer, again with a larger backlog each time that it runs out of records."""
    size = int((peer.pace or workload.pace) * (peer.warmup + seconds + 2))
    log = logs / f"{name}.log"
    while True:
        workload.preload(min(size, MAX_BACKLOG))
        print(f"running {peer.name}", file=sys.stderr)
        try:
            result = measure(workload, peer, f"{name}-{workload.size}", log, seconds)
        except BacklogTooSmall:
            size = workload.size * 3
            if workload.size < MAX_BACKLOG:
                continue
            result = {"ok": False, "error": "out of records: lower --warmup or --seconds"}
        except (PeerFailed, OSError, psutil.Error, subprocess.CalledProcessError) as error:
            result = {"ok": False, "error": str(error)}
        return result if result["ok"] or not log.exists() else {**result, "log": str(log)}
