"""Every run of a case as an operator would see it, also once its history has gone."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from metroline.core.errors import Failure
from metroline.flow.flow import Flow
from metroline.flow.templates.times import format_time
from metroline.kafka.records import Record
from metroline.message import Message
from metroline.runs.run_state import with_stored
from metroline.tables.runs import keys
from metroline.tables.runs.records import FINAL_STATES, Journal, Run, read_journal
from metroline.tables.storage.state_store import StateStore

log = logging.getLogger(__name__)


class SeenRun(NamedTuple):
    id: bytes
    run: Run
    journal: Journal

    @property
    def key(self) -> str | None:
        return self.run.business_key or self.run.key

    @property
    def step(self) -> str:
        return "" if self.run.state in FINAL_STATES else self.run.step or self.journal.step

    def fields(self) -> dict[str, Any]:
        run, failure = self.run, self.journal.failure
        return {
            "flow": run.flow,
            "key": self.key,
            "state": run.state,
            "step": self.step,
            "reason": self.journal.reason or "",
            "error": f"{failure.message} ({failure.type})" if failure else "",
        }

    def with_vars(self, flow: Flow | None) -> Message:
        """An empty message with the `vars` that the run has stored."""
        journal = self.journal
        message = flow.first_delivery(0, Record(None, None)) if flow else Message()
        latest = journal.begun or journal.progress
        try:
            return with_stored(with_stored(message, journal.last_vars), latest)
        except Failure:  # The run has lost them, and its error says why.
            return message


class SeenRuns:
    def __init__(self, store: StateStore) -> None:
        self._store = store
        #: By their numbers.
        self._runs: dict[int, SeenRun] = {}

    def __iter__(self) -> Iterator[SeenRun]:
        """In the order of their starts."""
        for seen in self._runs.values():
            yield seen if seen.run.state in FINAL_STATES else self._read(seen.id, seen.run)

    def note(self, changed: Mapping[bytes, Run], now: int) -> None:
        for id, run in changed.items():
            before, seen = self._runs.get(run.number), self._read(id, run)
            self._runs[run.number] = seen
            if run.state != "running" and (not before or before.run.state != run.state):
                where = f" at {run.step}" if run.step else ""
                words = (format_time(now), seen.key or f"#{run.number}", run.state, where)
                log.info("%s: the run %s is %s%s", *words, extra={"flow": run.flow})

    def _read(self, id: bytes, run: Run) -> SeenRun:
        journal = self._store.get(keys.JOURNAL + id)
        return SeenRun(id, run, read_journal(journal) if journal else Journal())
