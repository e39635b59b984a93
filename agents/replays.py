"""The replay agent: gives a dead letter to the flow of its topic and group, and to no other."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping

import msgspec

from metroline.agents.dead_letters import DeadLetters
from metroline.agents.flow_agent import FlowAgent
from metroline.config.model import Config
from metroline.core.health import Health
from metroline.core.run_context import RunContext
from metroline.delivery.failure_record import TOO_LARGE_FOR_A_LETTER
from metroline.flow.replay_start import progress_for_replay, progress_or_none
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.gate import Gate
from metroline.gate.inlet import Chunk, Inlet
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten, RecordTooLarge
from metroline.kafka.reader import read_one
from metroline.kafka.records import HeldUp, Record, TopicPartition, not_unpacked, require_unpacked
from metroline.kafka.retry_headers import Origin, as_new, progress_in, read_dead, with_progress
from metroline.tables.dead_letters.commands import QueuedReplay, Reopen, read_replay
from metroline.tables.dead_letters.owners import Owner
from metroline.tables.format import Unreadable, load_headers
from metroline.tables.topics import replays_topic

log = logging.getLogger(__name__)

CONCURRENCY = 64
WAITING_BYTES = 1 << 20


class Replays:
    def __init__(
        self,
        config: Config,
        agents: Mapping[str, FlowAgent],
        letters: DeadLetters,
        connections: Mapping[str, Connection],
    ) -> None:
        self._config = config
        self._agents = agents
        self._letters = letters
        self._connections = connections
        self.inlet = Inlet("metroline.replays", replays_topic(config).name, self.replay)
        #: For those that no flow here can take.
        self._gate = Gate(CONCURRENCY, WAITING_BYTES)

    async def run(self, health: Health) -> None:
        await self._letters.table.need.met.wait()
        name = replays_topic(self._config).name
        group = await self._connections[self._config.tables_broker].group(name, health)
        await group.read(name, self.inlet.serve)

    async def start_again(self) -> None:
        """Those that wait at the gate of a flow that was replaced then go to its new one."""
        name = replays_topic(self._config).name
        if group := self._connections[self._config.tables_broker].cluster.groups.get(name):
            await group.restart_lanes([name])

    async def replay(self, chunks: AsyncIterator[Chunk]) -> None:
        """Gives each dead letter that an operator has replayed to the gate of its flow."""
        async for feed, records in chunks:
            by_flow: dict[str, list[Record]] = defaultdict(list)
            for record in records:
                if not_unpacked(record.headers):  # Its attempt holds up the partition.
                    by_flow[""].append(record)
                    continue
                try:
                    name, reason, _ = self._flow_for(read_replay(record.value))
                    by_flow["" if reason else name].append(record)
                except Unreadable as error:
                    tp = feed.lane.topic_partition
                    log.error("%s: offset %d is no replay, as %s", tp, record.offset, error)
                    feed.lane.finish(record.offset)
            for name, its in by_flow.items():
                gate = self._agents[name].gate if name else self._gate
                gate.admit(Chunk(feed, its), DeliveryMode(self._attempt, is_replay=True))

    async def _attempt(self, lane: Lane, record: Record, context: RunContext) -> None:
        require_unpacked(record)
        try:
            await self._replay(lane, read_replay(record.value), context)
        except NotWritten as refusal:
            raise HeldUp(str(refusal)) from None

    async def _replay(self, lane: Lane, replay: QueuedReplay, context: RunContext) -> None:
        name, reason, _ = self._flow_for(replay)
        if reason:
            return await self._reopen(replay, f"on the worker that got its replay, {reason}")
        if not (record := await self._record_of(replay, self._agents[name].connection)):
            return await self._reopen(replay, f"it is no longer on {replay.location.topic}")
        agent = self._agents[name]
        if name not in self._letters.owners.readers(replay.source):
            # Or a failure would make a letter that this flow does not have.
            replay.origin = replay.origin._replace(topic=agent.settings.topic)
        # A letter's connection says whose it is, so it must be the flow's.
        location = msgspec.structs.replace(replay.location, connection=agent.connection.name)
        kept = await self._progress_of(replay, agent.connection)
        progress = progress_for_replay(agent.flow, kept, replay.restart)
        try:
            record = with_progress(as_new(record, replay.renewal), progress)
            return await agent.replay(lane, record, context, replay.origin, location)
        except RecordTooLarge as refusal:
            return await self._reopen(replay, f"its replay failed, and {refusal}")

    def _flow_for(self, replay: QueuedReplay) -> Owner:
        owners = self._letters.owners
        if replay.target:
            return owners.of(replay.target)
        # A replay that release 0.1.0 has stored has a name, and no group.
        if replay.consumer in owners.readers(replay.source):
            return Owner(replay.consumer)
        return owners.of(replay.source)

    async def _record_of(self, replay: QueuedReplay, its_flows: Connection) -> Record | None:
        if content := replay.content:
            return Record(content.key, content.value, load_headers(content.headers))
        return await self._read_back(replay, its_flows)

    async def _progress_of(self, replay: QueuedReplay, its_flows: Connection) -> bytes:
        """What was too large for the letter can still be on the DLT."""
        kept = progress_or_none(replay.progress)
        is_cut = kept and kept.lost == TOO_LARGE_FOR_A_LETTER
        is_on_a_dlt = replay.location.topic != replay.origin.topic
        record = await self._read_back(replay, its_flows) if is_cut and is_on_a_dlt else None
        return (record and progress_in(record)) or replay.progress

    async def _read_back(self, replay: QueuedReplay, its_flows: Connection) -> Record | None:
        location = replay.location
        connection = self._connections.get(location.connection, its_flows)
        if not (admin := connection.topics.admin):
            raise HeldUp(f"{connection.name} cannot be reached")
        tp = TopicPartition(location.topic, location.partition)
        record = await read_one(admin, tp, location.offset)
        return record if record and _is_of(replay.origin, tp, record) else None

    async def _reopen(self, replay: QueuedReplay, why: str) -> None:
        await self._letters.send(Reopen(replay.letter, why).record(self._letters.partitions))


def _is_of(origin: Origin, topic_partition: TopicPartition, record: Record) -> bool:
    """A topic that was created anew has other records at the same offsets."""
    own = (topic_partition.partition, record.offset, record.timestamp)
    is_untimed = not origin.timestamp  # Its letter was made of a batch that was not unpacked.
    return is_untimed or origin[1:4] in (own, read_dead(topic_partition, record)[0].origin[1:4])
