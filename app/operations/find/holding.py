"""A key's messages that this worker holds back: as a held key, or as a trigger's blocked record."""

from contextlib import suppress

import msgspec
from msgspec import UNSET

from metroline.agents.flow_agent import FlowAgent
from metroline.connectors.registry.registry import Registry
from metroline.delivery.held_lane import HeldLane
from metroline.kafka.lane import LaneClosed
from metroline.kafka.records import HeldUp
from metroline.operations.find.cpu_budget import CpuBudget, OutOfTime
from metroline.operations.find.items import MOST_ITEMS, Sighting
from metroline.operations.find.wanted import Wanted
from metroline.tables.browse import as_time
from metroline.tables.held_keys.queues import HeldKeys, Queue, name_of

HELD_SECONDS = 3.0
_AT_ONCE = 50


class Holding(msgspec.Struct):
    """What one flow holds back on one worker."""

    items: list[Sighting] = []
    is_truncated: bool = False
    #: The partitions whose held keys were all looked at.
    served: list[int] = []
    #: A held key's partition and bytes, and the offset from which on its records are held.
    heads: list[tuple[int, bytes | None, int]] = []
    #: Why the flow starts nothing, and by partition the offset that blocks it.
    shut: str | None = None
    blocked: dict[int, int] = {}


def key_registries(agent: FlowAgent) -> list[Registry]:
    decoder = agent.flow.decoder
    return [decoder.keys] if decoder and decoder.keys else []


async def holding_in(agent: FlowAgent, wanted: Wanted, budget: CpuBudget) -> Holding:
    blocked = {number: one.record.offset for number, one in agent.blockages.items()}
    holding = Holding(shut=agent.gate.reason or agent.needs.reason, blocked=blocked)
    for blockage in list(agent.blockages.values()):
        message, failure = blockage.message, blockage.failure
        if failure and await wanted.is_key(message.raw_key, key_registries(agent)):
            place = (message.topic, message.partition, message.offset)
            head = (agent.flow.name, None, message.id)
            when, how = as_time(message.timestamp), (message.attempt + 1, failure.describe())
            holding.items.append(Sighting(*head, "waiting", when, *place, *how))
    for number, lane in sorted(agent.held_lanes.items()):
        with suppress(HeldUp, LaneClosed, OutOfTime):  # Then it is not among those served.
            for name in await _names(agent, lane, wanted, budget) if lane else ():
                assert lane
                await _add_queue(holding, agent, lane, name, budget)
            if not (lane and wanted.trouble.keys() & key_registries(agent)):
                holding.served.append(number)
    return holding


async def _names(agent: FlowAgent, lane: HeldLane, wanted: Wanted, budget: CpuBudget) -> set[bytes]:
    """A key with a schema has other bytes for each version, so all heads are read."""
    names, start, registries = set(map(name_of, wanted.keys)), 0, key_registries(agent)
    while registries and (heads := _keys(lane).by_offset(start, _AT_ONCE)):
        for _, name in heads:
            if queue := _keys(lane).queue(name):
                key = next(lane.keys.records(name, queue)).key
                names.update([name] if await wanted.is_key(key, registries) else [])
        start = heads[-1][0] + 1
        await budget.rest_if_due()
    return names


def _keys(lane: HeldLane) -> HeldKeys:
    """Call it again after each wait, in which the lane's store may have been closed."""
    if lane.own.closing:
        raise LaneClosed
    return lane.keys


async def _add_queue(
    holding: Holding, agent: FlowAgent, lane: HeldLane, name: bytes, budget: CpuBudget
) -> None:
    serial = None
    while queue := _keys(lane).queue(name):
        if serial is None:
            head = next(lane.keys.records(name, queue))
            holding.heads.append((lane.own.partition, head.key, queue.offset))
        if (serial := max(serial or 0, queue.first)) >= queue.next:
            return
        if len(holding.items) >= MOST_ITEMS:
            holding.is_truncated = True
            return
        holding.items.append(_shown(agent, lane, name, queue, serial))
        serial += 1
        await budget.rest_if_due()


def _shown(agent: FlowAgent, lane: HeldLane, name: bytes, queue: Queue, serial: int) -> Sighting:
    record = next(lane.keys.records(name, msgspec.structs.replace(queue, first=serial)))
    origin = lane.origin(record)
    when = as_time(record.timestamp)
    item = Sighting(agent.flow.name, None, origin.message_id, "held", when, *origin[:3])
    if serial == queue.first:
        item.attempt, item.due = queue.attempt, as_time(queue.due)
        item.error = (queue.error[1] or queue.error[0]) if queue.error else UNSET
    return item
