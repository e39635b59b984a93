"""Slows a durable flow's source while its runs start more slowly than they come.

Starts are applied at once, so that none stands in front of an answer, and wait on the disk. An
owner that has too many says so on the control topic, and all workers then stop that flow's intake.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping

from metroline.cluster.control import Control
from metroline.core.run_context import Hold
from metroline.kafka.producer import NotWritten
from metroline.runs.partition import RunPartition
from metroline.tables.runs import keys
from metroline.tables.storage.state_store import StateStore

#: Of one flow on one partition. The source goes on once half of them are left.
MOST_RUNNING = 5000
LOOK_SECONDS = 0.2
_KIND = "backlog "


class Backlog:
    def __init__(self, control: Control, partitions: Mapping[int, RunPartition]) -> None:
        """`partitions` are those that this worker owns."""
        self._control = control
        self._partitions = partitions
        #: They shut the flows' intakes.
        self.holds: dict[str, Hold] = {}
        #: Each is a flow's name and a partition.
        self._full: set[tuple[str, str]] = set()
        control.listeners.append(self._on_key)

    def _on_key(self, key: str, value: bytes | None) -> None:
        if key.startswith(_KIND):
            flow, _, partition = key.removeprefix(_KIND).rpartition(" ")
            (self._full.add if value else self._full.discard)((flow, partition))
            if hold := self.holds.get(flow):
                self.pace(flow, hold)

    def pace(self, flow: str, hold: Hold) -> None:
        self.holds[flow] = hold
        is_full = any(name == flow for name, _ in self._full)
        hold.set("Its runs start more slowly than they come." if is_full else None)

    async def run(self) -> None:
        await self._control.is_read.wait()
        with self._control.connection.health.optional().condition() as condition:
            while True:
                await asyncio.sleep(LOOK_SECONDS)
                try:
                    for key, value in self._changes().items():
                        await self._control.put(key, value)
                except NotWritten as refusal:
                    condition.report(f"The runs' owner cannot pace their sources: {refusal}.")
                else:
                    condition.resolve()

    def _changes(self) -> dict[str, bytes | None]:
        """Also to what an earlier owner has written."""
        changes: dict[str, bytes | None] = {}
        for number, partition in self._partitions.items():
            running = _running(partition.store)
            told = {flow for flow, its in self._full if its == str(number)}
            for flow in told | running.keys():
                is_full = running[flow] > (MOST_RUNNING // 2 if flow in told else MOST_RUNNING)
                if is_full != (flow in told):
                    changes[f"{_KIND}{flow} {number}"] = b"full" if is_full else None
        return changes


def _running(store: StateStore) -> Counter[str]:
    counts: Counter[str] = Counter()
    for key, count in store.under(keys.TALLY):
        flow, state, _ = key[len(keys.TALLY) :].decode().split("\0", 2)
        if state == "running":
            counts[flow] += int.from_bytes(count)
    return counts
