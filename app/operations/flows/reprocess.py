"""Starting a job that gives a flow the records of a time again."""

import asyncio
import os
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from metroline.agents.dead_letters import DeadLetters
from metroline.agents.flow_agent import FlowAgent
from metroline.agents.reprocessing import chooser, records_of
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker
from metroline.config.services import per_second
from metroline.delivery.failure_record import now
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.records import HeldUp
from metroline.operations.acting import operator
from metroline.operations.errors import InvalidInput, Unavailable
from metroline.operations.flows.lookup import FlowAgents, flow_named
from metroline.operations.flows.unfinished import UnfinishedRecords
from metroline.operations.jobs import Jobs
from metroline.operations.paging import (
    Asked,
    Note,
    Words,
)
from metroline.tables.browse import Shown, as_time
from metroline.tables.dead_letters.commands import About, Reprocess
from metroline.tables.format import moment

COUNT_SECONDS = 30.0


class ReprocessOrder(Asked):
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


class ReprocessJobs:
    def __init__(self, flows: FlowAgents, letters: DeadLetters, jobs: Jobs, peers: Peers) -> None:
        self._flows = flows
        self._letters = letters
        self._jobs = jobs
        self._unfinished = UnfinishedRecords(flows, peers)

    async def reprocess(self, asker: Asker, name: str, body: ReprocessOrder) -> Started:
        """Give a flow the records of a time that it has finished again, beside its live traffic."""
        by, agent = operator(asker), flow_named(self._flows, name)
        if agent.settings.is_durable and not body.as_new:
            raise InvalidInput(
                f"as-new: {name} is durable, so a record that has had a run starts no other. "
                "Give this to start new runs, or resume the old ones."
            )
        since, until = _millis(body.since), _millis(body.until) if body.until else now() + 1
        if body.dry_run:  # What is written from now on is not in its count.
            until = min(until, now() + 1)
        if since >= until:
            raise InvalidInput("since: It must be in the past, and before `until`.")
        try:
            rate = per_second(body.rate) if isinstance(body.rate, str) else body.rate
        except ValueError as error:
            raise InvalidInput(f"rate: It {error}") from None
        topic, key = agent.settings.topic, body.key and body.key.encode()
        id = moment(now()) + os.urandom(8)
        job = Reprocess(id, by, name, topic, since, until, key or None, body.as_new, rate, {})
        try:
            left_out = await self._measure(asker, agent, job)
        except (HeldUp, *BROKER_ERRORS) as error:
            raise Unavailable(f"{topic} cannot be read: {describe(error)}.") from None
        if body.dry_run or job.count == 0:
            return Started(job.count, left_out, None, as_time(until))
        await self._letters.send(job.record(self._letters.table.partitions))
        count = "the" if job.count is None else f"{job.count:,}"
        what = f"began to reprocess {count} records of {name} from {_iso(since)} to {_iso(until)}"
        what += " of one key" * bool(key) + " as new" * body.as_new + f", in the job {id.hex()}"
        what += f", leaving out {left_out:,} unfinished" if left_out else ""
        await self._letters.audit(by, "reprocess", what, body.note, About([name], rate=rate))
        await self._jobs.wait_for(id.hex(), is_listed=True, seconds=1)  # It may have ended.
        return Started(job.count, left_out, id.hex(), as_time(until))

    async def _measure(self, asker: Asker, agent: FlowAgent, job: Reprocess) -> int | None:
        """Fill in what the job is to run, and return how many records it leaves out."""
        admin = agent.connection.topics.reachable_admin()
        progress = await admin.progress(None, [job.topic])
        starts = await admin.offsets(progress, job.since)
        job.ranges = {p.partition: (at, progress[p].end) for p, at in starts.items() if at >= 0}
        if not job.ranges:
            job.count = 0
            return 0
        try:
            async with asyncio.timeout(COUNT_SECONDS) as timeout:
                job.unfinished = await self._unfinished.of(asker, agent, job)
        except TimeoutError:
            if not timeout.expired():
                raise
            text = f"The waiting retries of {job.flow} take too long to read. Let them run first."
            raise Unavailable(text) from None
        return await _count(admin, agent, job, timeout.when())


async def _count(
    admin: Admin, agent: FlowAgent, job: Reprocess, deadline: float | None
) -> int | None:
    """Timestamps need not be in order, so each partition is read to its present end."""
    asked, count, lasts = 0, 0, {}
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            for number in job.ranges:
                choose = chooser(job, agent)
                async for chunk in records_of(admin, job, number):
                    asked += len(timely := await choose(chunk))
                    if wanted := job.finished_of(number, timely):
                        count, lasts[number] = count + len(wanted), wanted[-1].offset
    except TimeoutError:
        if not timeout.expired():
            raise
        return None
    job.count, job.ranges = count, {n: (job.ranges[n][0], at + 1) for n, at in lasts.items()}
    return asked - count


def _millis(time: datetime) -> int:
    """A time without a zone is UTC."""
    return max(int(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000), 0)


def _iso(millis: int) -> str:
    return f"{datetime.fromtimestamp(min(millis // 1000, 2 * 10**11), UTC):%Y-%m-%dT%H:%M:%SZ}"
