"""Reprocessing, the jobs that are under way, and the audit log."""

import asyncio
import os
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated

import msgspec
from aiohttp import web

from metroline.agents.flow_agent import FlowAgent
from metroline.agents.reprocessing import chooser, records_of
from metroline.config.services import per_second
from metroline.delivery.failure_record import now
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.records import HeldUp, Outgoing
from metroline.operations.paging import Asked, Note, Page, Paged, Words, page_of, wholeness
from metroline.runtime import Agents
from metroline.tables.browse import Rows, Shown, Window, as_time
from metroline.tables.dead_letters.commands import Cancel, Reprocess
from metroline.tables.format import moment
from metroline.tables.jobs import view as jobs
from metroline.tables.jobs.view import Entry, ShownJob
from metroline.web.access import operator
from metroline.web.actions import deliver, patience
from metroline.operations.flows.lookup import flow_in
from metroline.operations.flows.pauses import Order
from metroline.operations.flows.unfinished import UnfinishedRecords
from metroline.web.peers import Peers
from metroline.web.problems import Problem
from metroline.web.routes import Route

COUNT_SECONDS = 30.0
#: For the table to apply a command.
APPLY_SECONDS = 10.0


class Reprocessing(Asked):
    """From `since`, up to but not including `until`. `rate` is a second's, or such as 100/m."""

    since: datetime
    until: datetime | None = None
    key: Words | None = None
    as_new: bool = False
    rate: Annotated[float, msgspec.Meta(ge=0.001, le=1e6)] | Words | None = None
    dry_run: bool = False
    note: Note = ""


class Started(Shown):
    """`count` is null if the records take too long to count. Without any, there is no `job`.

    `left-out` counts the records of that time that the flow has not finished: those that are
    unread, held, or waiting for a retry. They run by themselves. It is null when `count` is.
    """

    count: int | None
    left_out: int | None
    job: str | None
    #: Give this back after a dry run, and no later record runs.
    until: datetime


class JobsApi:
    def __init__(self, agents: Agents, peers: Peers) -> None:
        self._agents = agents
        self._letters = agents.letters
        self._table = agents.letters.table
        self._peers = peers
        self._unfinished = UnfinishedRecords(agents, peers)
        for question in (self.jobs_here, self.audit_here):
            peers.offer_for(self._table, question)
        self.routes = [
            Route("POST", "/api/flows/{name}/reprocess", self.reprocess),
            Route("GET", "/api/jobs", self.list_jobs),
            Route("POST", "/api/jobs/{id}/cancel", self.cancel),
            Route("GET", "/api/audit", self.audit),
        ]

    async def reprocess(self, request: web.Request, body: Reprocessing) -> Started:
        """Give a flow the records of a time that it has finished again, beside its live traffic."""
        by, agent = operator(request), flow_in(request, self._agents)
        since, until = _millis(body.since), _millis(body.until) if body.until else now() + 1
        if body.dry_run:  # What is written from now on is not in its count.
            until = min(until, now() + 1)
        if since >= until:
            raise Problem(400, "since: It must be in the past, and before `until`.")
        try:
            rate = per_second(body.rate) if isinstance(body.rate, str) else body.rate
        except ValueError as error:
            raise Problem(400, f"rate: It {error}") from None
        name, topic, key = agent.flow.name, agent.settings.topic, body.key and body.key.encode()
        id = moment(now()) + os.urandom(8)
        job = Reprocess(id, by, name, topic, since, until, key or None, body.as_new, rate, {})
        try:
            left_out = await self._measure(request, agent, job)
        except (HeldUp, *BROKER_ERRORS) as error:
            raise Problem(503, f"{topic} cannot be read: {describe(error)}.") from None
        if body.dry_run or job.count == 0:
            return Started(job.count, left_out, None, as_time(until))
        await self._letters.send(job.record(self._table.partitions))
        count = "the" if job.count is None else f"{job.count:,}"
        what = f"reprocessed {count} records from {_iso(since)} to {_iso(until)}"
        what += " of one key" * bool(key) + " as new" * body.as_new + f", in the job {id.hex()}"
        what += f", leaving out {left_out:,} unfinished" if left_out else ""
        await self._letters.audit(by, "reprocess", name, what, body.note)
        await self._await(request, id.hex(), is_listed=True, seconds=1)  # Or it has ended already.
        return Started(job.count, left_out, id.hex(), as_time(until))

    async def _measure(self, request: web.Request, agent: FlowAgent, job: Reprocess) -> int | None:
        """Fill in what the job is to run, and return how many records it leaves out."""
        admin = agent.connection.topics.reachable_admin()
        progress = await admin.progress(None, [job.topic])
        starts = await admin.offsets(progress, job.since)
        job.ranges = {p.partition: (at, progress[p].end) for p, at in starts.items() if at >= 0}
        if not job.ranges:
            job.count = 0
            return 0
        try:
            async with asyncio.timeout(COUNT_SECONDS) as patience:
                job.unfinished = await self._unfinished.of(request, agent, job)
        except TimeoutError:
            if not patience.expired():
                raise
            text = f"The waiting retries of {job.flow} take too long to read. Let them run first."
            raise Problem(503, text) from None
        return await _count(admin, agent, job, patience.when())

    async def list_jobs(self, request: web.Request, query: Paged) -> Page[ShownJob]:
        """Replays with a queue, and reprocessing, that are under way. Oldest first."""
        found, missing = await self._jobs(request)
        return Page(*wholeness(self._table, missing), *query.slice(list(found.values())))

    async def _jobs(self, request: web.Request) -> tuple[dict[str, ShownJob], list[int]]:
        parts, missing = await self._peers.gather(request, self._table, self.jobs_here, None)
        found: dict[str, ShownJob] = {}
        for part in sorted(chain(*parts), key=lambda one: one.id):
            if (whole := found.setdefault(part.id, part)) is not part:
                whole.flow = whole.flow if whole.flow == part.flow else None
                whole.done += part.done
                whole.left = (whole.left or 0) + (part.left or 0)
                whole.rate = whole.rate and round(whole.rate + (part.rate or 0), 3)
        return found, missing

    async def jobs_here(self, partitions: list[int], asked: None) -> list[ShownJob]:
        return await jobs.under_way(self._table.stores, partitions)

    async def cancel(self, request: web.Request, body: Order) -> ShownJob:
        """Stop a job. Running messages finish, and a replay's other letters stay open."""
        by, id = operator(request), request.match_info["id"]
        found, missing = await self._jobs(request)
        if not (job := found.get(id)):
            if missing:
                raise Problem(503, str(wholeness(self._table, missing)[2]))
            raise Problem(404, f"No job {id} is under way.")
        command, numbers = Cancel(bytes.fromhex(id), by).encode(), range(self._table.partitions)
        await deliver(
            request, self._letters.send, [Outgoing(None, command, (), n) for n in numbers]
        )
        what = f"cancelled the job {id}"
        await self._letters.audit(by, "cancel", job.flow or "", what, body.note)
        if not await self._await(
            request, id, is_listed=False, seconds=patience(request, APPLY_SECONDS)
        ):
            raise Problem(503, "The order is stored, but the job has not ended yet.")
        return msgspec.structs.replace(job, cancelled=True)

    async def _await(self, request: web.Request, id: str, is_listed: bool, seconds: float) -> bool:
        deadline = asyncio.get_running_loop().time() + seconds
        while asyncio.get_running_loop().time() < deadline:
            found, missing = await self._jobs(request)
            if not missing and (id in found) == is_listed:
                return True
            await asyncio.sleep(0.05)
        return False

    async def audit(self, request: web.Request, query: Paged) -> Page[Entry]:
        """What operators have done, newest first."""
        found = await self._peers.gather(request, self._table, self.audit_here, query.window)
        return page_of(self._table, found, query.window)

    async def audit_here(self, partitions: list[int], window: Window) -> Rows[Entry]:
        return await jobs.entries(self._table.stores, partitions, window)


async def _count(
    admin: Admin, agent: FlowAgent, job: Reprocess, deadline: float | None
) -> int | None:
    """Timestamps need not be in order, so each partition is read to its present end."""
    asked, count, lasts = 0, 0, {}
    try:
        async with asyncio.timeout_at(deadline) as patience:
            for number in job.ranges:
                choose = chooser(job, agent)
                async for chunk in records_of(admin, job, number):
                    asked += len(timely := await choose(chunk))
                    if wanted := job.finished_of(number, timely):
                        count, lasts[number] = count + len(wanted), wanted[-1].offset
    except TimeoutError:
        if not patience.expired():
            raise
        return None
    job.count, job.ranges = count, {n: (job.ranges[n][0], at + 1) for n, at in lasts.items()}
    return asked - count


def _millis(time: datetime) -> int:
    """A time without a zone is UTC."""
    return max(int(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000), 0)


def _iso(millis: int) -> str:
    return f"{datetime.fromtimestamp(min(millis // 1000, 2 * 10**11), UTC):%Y-%m-%dT%H:%M:%SZ}"
