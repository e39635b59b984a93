"""The agent that gives a time of a flow's source to that flow again, beside its live records.

A job is kept in the dead letters' table, and is run by the worker that has its partition. Its
progress is saved each second, so a crash repeats about that much, and what ran ahead of a slow one.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress

from msgspec.structs import replace

from metroline.agents.dead_letters import DeadLetters
from metroline.agents.flow_agent import FlowAgent
from metroline.connectors.rate_limiter import RateLimiter
from metroline.core.errors import Failure
from metroline.core.health import Health, HealthCondition
from metroline.core.run_context import RunContext
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.inlet import Chunk, Inlet
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.lane import Lane
from metroline.kafka.lone_lane import LoneLane
from metroline.kafka.producer import NotWritten
from metroline.kafka.reader import read_range
from metroline.kafka.records import HeldUp, Record, TopicPartition
from metroline.kafka.retry_headers import Origin, as_new, with_progress
from metroline.tables.dead_letters.commands import Location, Reprocess
from metroline.tables.jobs import view as jobs

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
SAVE_SECONDS = 1.0
#: Of the records from the first unfinished one on.
MOST_AHEAD = 2000


async def records_of(admin: Admin, job: Reprocess, number: int) -> AsyncIterator[list[Record]]:
    """What is left of one partition, in chunks as they were read. See `chooser`."""
    tp, (start, stop) = TopicPartition(job.topic, number), job.ranges[number]
    first = await admin.offset(tp, "earliest")
    if start < min(first, stop):
        log.error("%s: offsets %d to %d were deleted before their turn", tp, start, first - 1)
    async with aclosing(read_range(admin, tp, max(start, first), stop)) as chunks:
        async for chunk in chunks:
            yield chunk


def chooser(job: Reprocess, agent: FlowAgent) -> Callable[[list[Record]], Awaitable[list[Record]]]:
    """Which records of each chunk were asked for. It is given one partition's chunks in order."""
    passed = agent.source_filter()

    async def choose(chunk: list[Record]) -> list[Record]:
        """Raises HeldUp."""
        records = filter(None, map(passed, chunk))
        timely = [record for record in records if job.since <= record.timestamp < job.until]
        try:
            return [
                r for r in timely if not job.key or await agent.flow.typed_key(r.key) == job.key
            ]
        except Failure as failure:
            raise HeldUp(failure.message) from None

    return choose


class Reprocessing:
    def __init__(
        self, flows: Mapping[str, FlowAgent], letters: DeadLetters, health: Health
    ) -> None:
        self.inlet = Inlet("metroline.reprocessing", "*", self.reprocess)
        self._flows = flows
        self._letters = letters
        self._health = health
        self._runs: dict[bytes, _ReprocessJob] = {}

    async def reprocess(self, chunks: AsyncIterator[Chunk]) -> None:
        """Gives old records that an operator has asked for to the gate of their flow."""
        async for chunk in chunks:
            run = next(run for run in self._runs.values() if run.lane is chunk.feed.lane)
            run.agent.gate.admit(chunk, DeliveryMode(run.attempt, run.agent.order, is_replay=True))

    async def run(self) -> None:
        with self._health.condition() as condition:
            while True:
                await asyncio.sleep(LOOK_SECONDS)
                with suppress(HeldUp):  # The table reports its disk.
                    self._look(condition)

    def _look(self, condition: HealthCondition) -> None:
        here = {job.id: job for job in jobs.reprocessings(self._letters.table.stores.values())}
        for id, run in list(self._runs.items()):
            is_replaced = self._flows.get(run.job.flow) is not run.agent
            if id not in here or is_replaced:
                run.stop()
            if run.task.done() and (id not in here or not run.job.is_done):
                self._runs.pop(id).task.result()
                if is_replaced and id in here:  # The table may not have its last progress yet.
                    here[id] = run.job
        strays = []
        for job in (job for id, job in here.items() if id not in self._runs):
            if (agent := self._flows.get(job.flow)) and agent.settings.topic == job.topic:
                self._runs[job.id] = _ReprocessJob(
                    job, agent, self._letters, self.inlet, self._health
                )
            else:
                strays.append(f"The job {job.id.hex()} waits for a flow {job.flow} on {job.topic}.")
        condition.report(strays[0]) if strays else condition.resolve()

    async def stop(self) -> None:
        for run in self._runs.values():
            run.stop()
        await asyncio.gather(*(run.task for run in self._runs.values()))


class _ReprocessJob:
    """One job on this worker. It takes the source's partitions one after another."""

    def __init__(
        self,
        job: Reprocess,
        agent: FlowAgent,
        letters: DeadLetters,
        inlet: Inlet,
        health: Health,
    ) -> None:
        self.job, self.agent = job, agent
        self.lane: LoneLane | None = None
        self._letters = letters
        self._inlet = inlet
        self._rate_limiter = RateLimiter(job.rate) if job.rate else None
        self._stopping = asyncio.Event()
        self._given = 0
        self._ahead: deque[int] = deque()
        self._saved = _copy(job)
        self.stop = self._stopping.set
        self.task = asyncio.create_task(self._run(health.condition()))

    async def attempt(self, lane: Lane, record: Record, context: RunContext) -> None:
        origin = Origin(
            *lane.topic_partition, record.offset, record.timestamp, record.timestamp_type
        )
        location = Location(self.agent.connection.name, *lane.topic_partition, record.offset)
        record = with_progress(record, b"")
        record = as_new(record, self.job.id.hex()[-8:] if self.job.as_new else "")
        try:
            await self.agent.replay(lane, record, context, origin, location)
        except NotWritten as refusal:
            raise HeldUp(str(refusal)) from None
        self._given -= 1

    async def _run(self, condition: HealthCondition) -> None:
        with condition:
            while not (self._stopping.is_set() or self._saved.is_done):
                try:
                    left = (n for n, (start, stop) in self.job.ranges.items() if start < stop)
                    if (number := next(left, None)) is not None:
                        await self._work_off(number)
                    await self._save()
                    condition.resolve()
                except (*BROKER_ERRORS, HeldUp, NotWritten) as error:
                    condition.report(f"Reprocessing {self.job.flow} is held up: {describe(error)}.")
                    await self._rest()

    async def _work_off(self, number: int) -> None:
        start, stop = self.job.ranges[number]
        self.lane = lane = LoneLane(TopicPartition(self.job.topic, number), start)
        self._given, self._ahead = 0, deque()
        lane.open(lambda _: self._inlet.serve(lane, self._chunks(lane, stop)))
        try:
            while not (lane.closing or self._stopping.is_set() or lane.offsets.safe >= stop):
                await self._rest(lambda: lane.offsets.safe >= stop)
                self._advance(lane)
                await self._save()
        finally:
            await lane.close(self.agent.flow.config.drain_timeout.total_seconds())
            self._advance(lane)
        if lane.error:
            raise lane.error

    def _advance(self, lane: Lane) -> None:
        """Only what will not run again counts as done."""
        safe, (_, stop) = lane.offsets.safe, self.job.ranges[lane.partition]
        self.job.ranges[lane.partition] = (safe, stop)
        while self._ahead and self._ahead[0] < safe:
            self._ahead.popleft()
            self.job.done += 1

    async def _chunks(self, lane: Lane, stop: int) -> AsyncIterator[list[Record]]:
        admin = self.agent.connection.topics.reachable_admin()
        chunks = records_of(admin, self.job, lane.partition)
        choose = chooser(self.job, self.agent)
        while chunk := await lane.unless_closed(_next(chunks)):
            wanted = self.job.finished_of(lane.partition, await choose(chunk))
            size = 1 if self._rate_limiter else 256
            for part in (wanted[at : at + size] for at in range(0, len(wanted), size)):
                await self._await_room(lane)
                self._given += len(part)
                self._ahead += (record.offset for record in part)
                yield lane.offsets.begin(part)
            lane.offsets.pass_up_to(chunk[-1].offset + 1)
        lane.offsets.pass_up_to(stop)
        while True:
            await lane.sleep(3600)

    async def _await_room(self, lane: Lane) -> None:
        """With a rate, nothing piles up at the gate to go through it at once later."""
        gate, flow = self.agent.gate, self.agent.flow
        most = flow.config.concurrency_of(flow.settings) if self._rate_limiter else MOST_AHEAD
        self._advance(lane)
        while self._given >= (1 if gate.reason else most) or len(self._ahead) >= MOST_AHEAD:
            await lane.sleep(0.02)
            self._advance(lane)
        if self._rate_limiter and not self._rate_limiter.take_at_once():
            await lane.unless_closed(self._rate_limiter.take())

    async def _rest(self, is_over: Callable[[], bool] = lambda: False) -> None:
        for _ in range(20):
            if not (self._stopping.is_set() or is_over()):
                await asyncio.sleep(SAVE_SECONDS / 20)

    async def _save(self) -> None:
        if (job := _copy(self.job)) != self._saved:
            await self._letters.send(job.progress().record(self._letters.partitions))
            self._saved = job


def _copy(job: Reprocess) -> Reprocess:
    return replace(job, ranges=dict(job.ranges))


async def _next(chunks: AsyncIterator[list[Record]]) -> list[Record] | None:
    return await anext(chunks, None)
