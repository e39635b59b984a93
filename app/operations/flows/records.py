"""All of one record of a flow's topic."""

import asyncio
from datetime import datetime

from metroline.agents.flow_agent import FlowAgent
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.reader import read_one
from metroline.kafka.records import Record, TopicPartition
from metroline.kafka.retry_headers import with_progress
from metroline.operations.decoding import Showing
from metroline.operations.errors import NotFound, Unavailable
from metroline.operations.flows.lookup import FlowAgents, flow_named
from metroline.operations.paging import (
    Asked,
    OneMessage,
    Partition,
    Position,
)
from metroline.tables.browse import Bytes, Header, Shown, as_time, cut
from metroline.tables.format import store_headers
from metroline.tables.topics import COMMAND_BYTES

READ_SECONDS = 10.0


class RecordPlace(Asked):
    partition: Partition
    offset: Position


class RecordQuery(OneMessage):
    partition: Partition
    offset: Position


class SourceRecord(Shown):
    """It is `cut` only past 8 MB."""

    message_id: str
    partition: int
    offset: int
    timestamp: datetime
    key: Bytes | None
    value: Bytes | None
    headers: list[Header]
    cut: bool


CURRENT = Question[tuple[str, RecordQuery], SourceRecord | None]("flows.current-record")


class SourceRecords:
    def __init__(self, flows: FlowAgents, peers: Peers) -> None:
        self._flows = flows
        self._peers = peers
        peers.answer(CURRENT, self._local_current)

    async def show_record(self, asker: Asker, name: str, query: RecordQuery) -> SourceRecord:
        """All of a record of the flow's topic, such as one that blocks it."""
        agent, shown = flow_named(self._flows, name), None
        if not agent.dlt:  # It retries in place, and may hold a record that retention has deleted.
            answers, _ = await self._peers.ask_all(asker, CURRENT, (name, query), until=bool)
            shown = next(filter(None, answers.values()), None)
        shown = shown or _show(agent, query.partition, await _read(agent, query))
        await Showing().of_flow(agent.flow.decoder, shown)
        return shown

    async def _local_current(self, _: Asker, asked: tuple[str, RecordQuery]) -> SourceRecord | None:
        agent, query = self._flows.get(asked[0]), asked[1]
        current = agent.current.get(query.partition) if agent else None
        if agent and current and current.record.offset == query.offset:
            return _show(agent, query.partition, current.record)
        return None


async def _read(agent: FlowAgent, query: RecordQuery) -> Record:
    tp = TopicPartition(agent.settings.topic, query.partition)
    try:
        async with asyncio.timeout(READ_SECONDS):
            record = await read_one(agent.connection.topics.reachable_admin(), tp, query.offset)
    except BROKER_ERRORS as error:
        raise Unavailable(f"{tp} cannot be read: {describe(error)}.") from None
    if not record or record.offset != query.offset:
        raise NotFound(f"{tp} has no record at the offset {query.offset}, or no longer.")
    return record


def _show(agent: FlowAgent, partition: int, record: Record) -> SourceRecord:
    whole = (record.key, record.value, store_headers(with_progress(record, b"").headers))
    key, value, headers, is_cut = cut(*whole, COMMAND_BYTES, len(record.headers))
    position = (agent.flow.first_delivery(partition, record).id, partition, record.offset)
    content = (Bytes.of(key), Bytes.of(value), Header.list_of(headers))
    return SourceRecord(*position, as_time(record.timestamp), *content, is_cut)
