"""Which records of its source a flow has not finished, so that reprocessing can leave them out."""

import asyncio
from contextlib import aclosing

from metroline.agents.flow_agent import FlowAgent
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.kafka import retry_headers
from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.reader import read_range
from metroline.kafka.records import TopicPartition
from metroline.operations.errors import Conflict, Unavailable
from metroline.operations.find.progress import GroupProgress
from metroline.operations.flows.lookup import FlowAgents, unserved
from metroline.tables.dead_letters.commands import Reprocess, Unfinished

#: Of held keys, and of waiting retries. A job stores them each time that it saves its progress.
MOST_LEFT_OUT = 10_000
#: A little longer than it takes until a record that has just been handled is committed.
COMMIT_SECONDS = 1.2

Heads = dict[int, list[tuple[int, bytes]]]
HEADS = Question[str, Heads]("flows.held-heads")


class UnfinishedRecords:
    def __init__(self, flows: FlowAgents, peers: Peers) -> None:
        self._flows = flows
        self._peers = peers
        peers.answer(HEADS, self._local_heads)

    async def of(self, asker: Asker, agent: FlowAgent, job: Reprocess) -> dict[int, Unfinished]:
        """For each of the job's partitions. Raises an OperationError, or one of BROKER_ERRORS.

        A record is held, or written to a retry topic, before its offset is committed. So the
        commits are noted first, and then no record slips between the places.
        """
        await asyncio.sleep(COMMIT_SECONDS)
        progress = GroupProgress([agent])
        await progress.note_commits()
        if progress.problems:
            raise Unavailable(f"What {job.flow} has handled is not known. {progress.problems[0]}")
        [route], found = progress.routes, {}
        for number in job.ranges:
            at = progress.commits[route.group].get(TopicPartition(job.topic, number), Position(0))
            ahead = at.note.ahead
            found[number] = Unfinished(at.offset, ahead.stop, ahead.bounds, dict(ahead.keys))
        if agent.keep_order and agent.keep_order.may_hold:
            await self._add_held(asker, agent, found)
        if route.retries:
            await _add_retries(agent, progress, job, found)
        return found

    async def _add_held(self, asker: Asker, agent: FlowAgent, found: dict[int, Unfinished]) -> None:
        answers, _ = await self._peers.ask_all(asker, HEADS, name := agent.flow.name)
        parts = [pair for answer in answers.values() for pair in answer.items()]
        if missing := unserved(agent, {number for number, _ in parts}):
            numbers = ", ".join(map(str, missing))
            text = f"The held keys of {name} are unknown on partitions {numbers}"
            raise Unavailable(f"{text}, which are restoring or moving. Try again.")
        if sum(len(heads) for _, heads in parts) > MOST_LEFT_OUT:
            text = f"{name} holds over {MOST_LEFT_OUT:,} keys, which are too many to leave out."
            raise Conflict(f"{text} Reprocess once they have run.")
        for number, heads in parts:
            if number in found:
                found[number].held |= {key: offset for offset, key in heads}

    async def _local_heads(self, _: Asker, flow: str) -> Heads:
        """By partition of this worker, the offset and the name of each held key's first record."""
        agent = self._flows.get(flow)
        return {
            number: lane.keys.by_offset(0, MOST_LEFT_OUT + 1) if lane else []
            for number, lane in (agent.held_lanes.items() if agent else ())
            if not (lane and lane.own.closing)
        }


async def _add_retries(
    agent: FlowAgent, progress: GroupProgress, job: Reprocess, found: dict[int, Unfinished]
) -> None:
    admin, [route], count = agent.connection.topics.reachable_admin(), progress.routes, 0
    for tp, log in (await admin.progress(None, route.retries)).items():
        at = progress.commits[route.retries[tp.topic]].get(tp, Position(0))
        async with aclosing(read_range(admin, tp, max(at.offset, log.start), log.end)) as chunks:
            async for chunk in chunks:
                for record in chunk:
                    origin, _, _, group = retry_headers.read(tp, record)
                    if (
                        origin.topic == job.topic
                        and origin.partition in found
                        and job.since <= origin.timestamp < job.until
                        and group in (None, route.group)
                        and not at.note.ahead.has(record.offset, record.key)
                    ):
                        found[origin.partition].retrying.add(origin.offset)
                        count += 1
                if count > MOST_LEFT_OUT:
                    text = f"Over {MOST_LEFT_OUT:,} messages of that time wait for a retry."
                    raise Conflict(f"{text} Choose a shorter time, or let them run first.")
