"""How the sources are doing, put together from all workers."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.operations.flows.state import Fact, LastError, Notice, PausedBy, SourceState
from metroline.sources.owned import OwnedSource
from metroline.sources.running import Sources
from metroline.tables.browse import as_time

#: For so long after a file was refused or something was lost, its source has a notice.
ERROR_NOTICE = timedelta(hours=24)


class SourceReport(NamedTuple):
    is_here: bool
    is_open: bool
    trouble: str | None
    last_error: tuple[str, float] | None
    written: int
    refused: int
    rate: float


REPORTS = Question[None, dict[str, SourceReport]]("sources.reports")


class SourceStatus:
    def __init__(self, sources: Sources, peers: Peers) -> None:
        self.by_name, self.pauses = sources.by_name, sources.pauses
        self._peers = peers
        peers.answer(REPORTS, self._local_reports)

    async def states(self, asker: Asker) -> list[SourceState]:
        if not self.by_name:
            return []
        answers, silent = await self._peers.ask_all(asker, REPORTS, None)
        return [
            self._state_of(
                name, {at: its[name] for at, its in answers.items() if name in its}, not silent
            )
            for name in self.by_name
        ]

    def _state_of(
        self, name: str, reports: Mapping[str, SourceReport], is_whole: bool
    ) -> SourceState:
        source, paused, parts = self.by_name[name], self.pauses[name].paused, reports.values()
        workers = sorted(at for at, one in reports.items() if one.is_here)
        trouble = next(filter(None, (one.trouble for one in parts)), None)
        reason = source.pause.reason or trouble
        if is_whole and not (reason or any(one.is_open for one in parts)):
            is_played = isinstance(source, OwnedSource) and source.server.is_played
            reason = "Its server is left out." if is_played else "No worker has opened it yet."
        error = max(
            filter(None, (one.last_error for one in parts)), key=lambda e: e[1], default=None
        )
        return SourceState(
            name=name,
            kind=source.settings.kind,
            description=source.settings.description,
            owner=source.settings.owner,
            state="paused"
            if paused
            else "failing"
            if trouble
            else "waiting"
            if reason
            else "running"
            if is_whole
            else "unknown",
            reason=reason,
            place=source.place,
            topic=source.settings.to,
            workers=workers,
            written=sum(one.written for one in parts) if is_whole else None,
            refused=sum(one.refused for one in parts) if is_whole else None,
            rate=sum(one.rate for one in parts) if is_whole else None,
            last_error=LastError("", error[0], as_time(int(error[1] * 1000))) if error else None,
            paused=PausedBy.of(paused),
        )

    async def _local_reports(self, _: Asker, asked: None) -> dict[str, SourceReport]:
        return {
            name: SourceReport(
                one.is_here,
                one.is_open,
                one.trouble,
                one.last_error,
                one.written,
                one.refused,
                one.rate,
            )
            for name, one in self.by_name.items()
        }


def source_notices(sources: list[SourceState], now: datetime) -> Iterator[Notice]:
    for one in sources:
        why, error = [Fact("Why", one.reason)] if one.reason else [], one.last_error
        if one.state != "running" and one.state != "unknown":
            text = f"The source {one.name} is {one.state}"
            yield Notice(
                "error" if one.state == "failing" else "warning", "source", text, facts=why
            )
        elif error and error.message and one.kind != "http" and now - error.at < ERROR_NOTICE:
            facts = [Fact("Error", error.message), Fact("When", time=error.at)]
            yield Notice(
                "warning", "source", f"The source {one.name} has had an error", facts=facts
            )
