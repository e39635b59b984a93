"""The jobs that are under way, and the audit log."""

import asyncio
from itertools import chain

import msgspec

from metroline.agents.dead_letters import DeadLetters
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.kafka.records import Outgoing
from metroline.operations.access.masks import Masks
from metroline.operations.acting import deliver, operator
from metroline.operations.errors import NotFound, Unavailable
from metroline.operations.flows.pauses import Noted
from metroline.operations.letters import SEARCH_SECONDS
from metroline.operations.paging import (
    Page,
    Paged,
    Words,
    page_of,
    wholeness,
)
from metroline.tables.browse import Rows, Window
from metroline.tables.dead_letters.commands import About, Cancel
from metroline.tables.jobs import view as jobs
from metroline.tables.jobs.audit import AuditEntry, AuditSearch, entries
from metroline.tables.jobs.view import ShownJob
from metroline.tables.matching import as_sought

#: For the table to apply a command.
APPLY_SECONDS = 10.0

JOBS = Question[None, list[ShownJob]]("jobs.under-way")
PROGRESS = Question[list[str], list[tuple[int, int]]]("jobs.progress")
AUDIT = Question[tuple[Window, AuditSearch], Rows[AuditEntry]]("jobs.audit")


class AuditQuery(Paged):
    """`q` is text in who acted, what was done, the note, the cause, the correlation or an id."""

    q: Words | None = None
    subject: Words | None = None


class Jobs:
    def __init__(self, letters: DeadLetters, masks: Masks, peers: Peers) -> None:
        self._masks = masks
        self._letters = letters
        self._table = letters.table
        self._peers = peers
        peers.answer_for(self._table, JOBS, self._local_jobs)
        peers.answer_for(self._table, PROGRESS, self._local_progress)
        peers.answer_for(self._table, AUDIT, self._local_audit)

    async def list_jobs(self, asker: Asker, query: Paged) -> Page[ShownJob]:
        """Replays with a queue, and reprocessing, that are under way. Oldest first."""
        found, missing = await self._jobs()
        if replays := [id for id, job in found.items() if job.kind == "replay"]:
            parts, lacking = await self._peers.gather(self._table, PROGRESS, replays)
            missing = sorted({*missing, *lacking})
            for id, *counts in zip(replays, *parts, strict=True):
                job, done = found[id], sum(done for done, _ in counts)
                if not lacking and done >= job.done:  # A job of 0.2.0 has no count of its own.
                    job.done, job.left = done, sum(left for _, left in counts)
        return Page(*wholeness(self._table, missing), *query.slice(list(found.values())))

    async def _local_progress(self, partitions: list[int], ids: list[str]) -> list[tuple[int, int]]:
        stores = self._table.stores
        return [await jobs.progress_of(stores, partitions, bytes.fromhex(id)) for id in ids]

    async def _jobs(self) -> tuple[dict[str, ShownJob], list[int]]:
        parts, missing = await self._peers.gather(self._table, JOBS, None)
        found: dict[str, ShownJob] = {}
        for part in sorted(chain(*parts), key=lambda one: one.id):
            if (whole := found.setdefault(part.id, part)) is not part:
                whole.flow = whole.flow if whole.flow == part.flow else None
                whole.done += part.done
                whole.left = (whole.left or 0) + (part.left or 0)
                whole.rate = whole.rate and round(whole.rate + (part.rate or 0), 3)
        return found, missing

    async def _local_jobs(self, partitions: list[int], asked: None) -> list[ShownJob]:
        return await jobs.under_way(self._table.stores, partitions)

    async def cancel(self, asker: Asker, id: str, body: Noted) -> ShownJob:
        """Stop a job. Running messages finish, and a replay's other letters stay open."""
        by = operator(asker)
        found, missing = await self._jobs()
        if not (job := found.get(id)):
            if missing:
                raise Unavailable(str(wholeness(self._table, missing)[2]))
            raise NotFound(f"No job {id} is under way.")
        command, numbers = Cancel(bytes.fromhex(id), by).encode(), range(self._table.partitions)
        await deliver(asker, self._letters.send, [Outgoing(None, command, (), n) for n in numbers])
        what = f"cancelled the job {id}" + f" of {job.flow}" * bool(job.flow)
        await self._letters.audit(by, "cancel", what, body.note, About([job.flow or ""]))
        if not await self.wait_for(id, is_listed=False, seconds=asker.timeout(APPLY_SECONDS)):
            raise Unavailable("The order is stored, but the job has not ended yet.")
        return msgspec.structs.replace(job, cancelled=True)

    async def wait_for(self, id: str, is_listed: bool, seconds: float) -> bool:
        deadline = asyncio.get_running_loop().time() + seconds
        while asyncio.get_running_loop().time() < deadline:
            found, missing = await self._jobs()
            if not missing and (id in found) == is_listed:
                return True
            await asyncio.sleep(0.05)
        return False

    async def audit(self, asker: Asker, query: AuditQuery) -> Page[AuditEntry]:
        """What operators have done, newest first."""
        text = as_sought(query.q) if query.q else None
        asked = (query.window, AuditSearch(text, query.subject, asker.flows, asker.lines))
        found = await self._peers.gather(self._table, AUDIT, asked, seconds=SEARCH_SECONDS)
        return page_of(self._table, found, query.window)

    async def _local_audit(
        self, partitions: list[int], asked: tuple[Window, AuditSearch]
    ) -> Rows[AuditEntry]:
        return await entries(self._table.stores, partitions, *asked, self._masks.of_flow)
