"""First deliveries of a flow that is only one write. A task for each would cost more than it."""

import asyncio
from time import perf_counter
from typing import Self

from metroline.agents.attempts import Attempts
from metroline.failure import Failure
from metroline.flow.step import Write
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record


class LoneWrite:
    def __init__(self, attempts: Attempts, lane: Lane, step: Write) -> None:
        self._attempts = attempts
        self._lane = lane
        self._write = step.write
        self._flow = attempts.flow
        self._most_bytes = attempts.settings.limits.record

    @classmethod
    def of(cls, attempts: Attempts, lane: Lane) -> Self | None:
        first, *others = attempts.flow.stages
        if others or first.when or not isinstance(first.step, Write):
            return None
        return cls(attempts, lane, first.step)

    def begin(self, record: Record) -> asyncio.Future[None] | None:
        """None if nothing was begun, and the record has to take the usual way."""
        if len(record.value or b"") > self._most_bytes:
            return None
        try:
            return self._write(self._flow.first_delivery(self._lane.partition, record))
        except Exception:  # noqa: BLE001 - The usual way meets it again, and deals with it.
            return None

    def confirmed(self, began: float) -> None:
        stats = self._flow.stats
        stats.outcomes["handled"] += 1
        stats.durations.observe(perf_counter() - began)

    async def refused(self, record: Record, began: float, error: Exception) -> None:
        """Return once the record is safe on another topic."""
        self._flow.stats.durations.observe(perf_counter() - began)
        failure = Failure.of(error)
        failure.step = self._flow.stages[0].label
        message = self._flow.first_delivery(self._lane.partition, record)
        await self._attempts.first_failed(record, message, failure, self._lane.sleep)
