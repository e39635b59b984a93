"""All of one record of a flow's topic."""

import asyncio
from datetime import datetime

from aiohttp import web

from metroline.agents.flow_agent import FlowAgent
from metroline.agents.trigger import Trigger
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.reader import read_one
from metroline.kafka.records import Record, TopicPartition
from metroline.operations.decoding import Showing
from metroline.operations.paging import Asked, Partition, Position
from metroline.runtime import Agents
from metroline.tables.browse import Bytes, Header, Shown, as_time, cut
from metroline.tables.format import store_headers
from metroline.tables.topics import COMMAND_BYTES
from metroline.operations.flows.lookup import flow_in
from metroline.web.peers import Peers
from metroline.web.problems import Problem
from metroline.web.routes import Route

READ_SECONDS = 10.0


class RecordQuery(Asked):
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


class RecordsApi:
    def __init__(self, agents: Agents, peers: Peers) -> None:
        self._agents = agents
        self._peers = peers
        peers.offer(self.blocking_here)
        self.routes = [Route("GET", "/api/flows/{name}/record", self.show_record)]

    async def show_record(self, request: web.Request, query: RecordQuery) -> SourceRecord:
        """All of a record of the flow's topic, such as one that blocks it."""
        agent, shown = flow_in(request, self._agents), None
        if isinstance(agent, Trigger):  # Its topic's retention may have passed it.
            asked = (agent.flow.name, query)
            answers, _ = await self._peers.ask_all(request, self.blocking_here, asked, until=bool)
            shown = next(filter(None, answers.values()), None)
        shown = shown or _show(agent, query.partition, await _read(agent, query))
        await Showing().of_flow(agent.flow.decoder, shown)
        return shown

    async def blocking_here(
        self, _: web.Request, asked: tuple[str, RecordQuery]
    ) -> SourceRecord | None:
        trigger, query = self._agents.triggers.get(asked[0]), asked[1]
        current = trigger.current.get(query.partition) if trigger else None
        if trigger and current and current.record.offset == query.offset:
            return _show(trigger, query.partition, current.record)
        return None


async def _read(agent: FlowAgent, query: RecordQuery) -> Record:
    place = TopicPartition(agent.settings.topic, query.partition)
    try:
        async with asyncio.timeout(READ_SECONDS):
            record = await read_one(agent.connection.topics.reachable_admin(), place, query.offset)
    except BROKER_ERRORS as error:
        raise Problem(503, f"{place} cannot be read: {describe(error)}.") from None
    if not record or record.offset != query.offset:
        raise Problem(404, f"{place} has no record at the offset {query.offset}, or no longer.")
    return record


def _show(agent: FlowAgent, partition: int, record: Record) -> SourceRecord:
    whole = (record.key, record.value, store_headers(record.headers))
    key, value, headers, is_cut = cut(*whole, COMMAND_BYTES, len(record.headers))
    place = (agent.flow.first_delivery(partition, record).id, partition, record.offset)
    content = (Bytes.of(key), Bytes.of(value), Header.list_of(headers))
    return SourceRecord(*place, as_time(record.timestamp), *content, is_cut)
