"""What waits in a consumer. Held keys come from their owners, and retries from their topics."""

from contextlib import aclosing, suppress
from datetime import datetime
from typing import Literal

from metroline.agents.flow_agent import FlowAgent
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.delivery.held_lane import HeldLane
from metroline.formats.number_keys import as_numbers
from metroline.kafka import retry_headers
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.lane import LaneClosed
from metroline.kafka.reader import read_range
from metroline.kafka.records import HeldUp, Record, TopicPartition
from metroline.operations.decoding import Showing
from metroline.operations.errors import Unavailable
from metroline.operations.flows.lookup import FlowAgents, flow_named, unserved
from metroline.operations.paging import (
    Page,
    Paged,
    Words,
    cursor_of,
)
from metroline.tables.browse import ITEMS_PER_TURN, Bytes, Shown, as_time, cut
from metroline.tables.dead_letters.view import Error
from metroline.tables.held_keys.queues import name_of

#: A search ends its page after this, with a `next`.
PAGE_SECONDS = 5.0
#: Of one partition's held keys, for one with other spaces around it than were typed.
MOST_SEARCHED_KEYS = 10_000
SHOWN_BYTES = 16 << 10


class Waiting(Shown):
    """`attempt` is the one to come, and `partition` and `offset` are the first delivery's.

    `behind` messages wait for this one. If `cut`, only the start of its key and value is shown.
    """

    state: Literal["waiting", "held"]
    key: Bytes | None
    message_id: str
    partition: int
    offset: int
    attempt: int | None
    error: Error | None
    due: datetime | None
    behind: int
    value: Bytes | None
    cut: bool


class WaitingQuery(Paged):
    key: Words | None = None


#: The flow, any key, the partition and the offset to start at, and how many are wanted.
_Wanted = tuple[str, str | None, int, int, int]
HELD = Question[_Wanted, dict[int, list[Waiting]]]("flows.held")


class WaitingMessages:
    def __init__(self, flows: FlowAgents, peers: Peers) -> None:
        self._flows = flows
        self._peers = peers
        peers.answer(HELD, self._local_held)

    async def list_waiting(self, asker: Asker, name: str, query: WaitingQuery) -> Page[Waiting]:
        """A consumer's held keys, and then its retries that wait, topic by topic."""
        agent, items, missing = flow_named(self._flows, name), list[Waiting](), list[int]()
        if not agent.dlt:
            return Page(True, [], None, [], None)
        after, end = query.position(tuple[str, int, int], ("", 0, 0)), None
        if not after[0]:
            asked = (name, query.key, after[1], after[2], query.limit + 1)
            answers, _ = await self._peers.ask_all(asker, HELD, asked)
            parts = {number: part for one in answers.values() for number, part in one.items()}
            missing = unserved(agent, parts.keys())
            items = [one for _, part in sorted(parts.items()) for one in part]
            for one in items[query.limit :][:1]:
                end, items = ("", one.partition, one.offset), items[: query.limit]
        try:
            end = end or await _retries(agent, query, after, items)
        except BROKER_ERRORS as error:
            raise Unavailable(f"The retry topics cannot be read: {describe(error)}.") from None
        except Failure as failure:
            raise Unavailable(f"The keys cannot be read: {failure.message}.") from None
        showing = Showing()
        for one in items:
            await showing.of_flow(agent.flow.decoder, one)
        numbers = ", ".join(map(str, missing))
        reason = f"The held keys of the partitions {numbers} are restoring, or have no worker."
        cursor = cursor_of(end) if end else None
        return Page(not missing, missing, reason if missing else None, items, cursor)

    async def _local_held(self, _: Asker, asked: _Wanted) -> dict[int, list[Waiting]]:
        """For each partition that this worker serves, its share of the wanted held keys."""
        name, key, partition, offset, most = asked
        parts: dict[int, list[Waiting]] = {}
        if agent := self._flows.get(name):
            for number, held in sorted(agent.held_lanes.items()):
                with suppress(HeldUp, LaneClosed):  # Then the partition counts as missing.
                    start = offset if number == partition else 0
                    wanted = most if number >= partition else 0
                    parts[number] = await _held_as(agent, held, key, start, wanted) if held else []
                    most -= len(parts[number])
        return parts


async def _held_as(
    agent: FlowAgent, held: HeldLane, key: str | None, start: int, most: int
) -> list[Waiting]:
    """All heads are read for a key that has a schema, or may be padded with spaces."""
    if not key:
        return _held(held, None, start, most)
    found: list[Waiting] = []
    if not ((decoder := agent.flow.decoder) and decoder.keys):
        meant = as_numbers(key, [agent.settings.key_format]) or {key.encode(), key.strip().encode()}
        found = [one for spelling in meant for one in _held(held, spelling, start, most)]
        if found or held.keys.tally.keys > MOST_SEARCHED_KEYS:
            return found[:most]
    while len(found) < most and (heads := _held(held, None, start, ITEMS_PER_TURN)):
        for one in heads:
            if one.key and await _is_key(agent, bytes(one.key), key):
                found.append(one)
        start = heads[-1].offset + 1
        await held.own.sleep(0)
    return found[:most]


async def _is_key(agent: FlowAgent, key: bytes | None, typed: str) -> bool:
    return (await agent.flow.typed_key(key) or b"").strip() == typed.encode().strip()


def _held(held: HeldLane, key: bytes | None, start: int, most: int) -> list[Waiting]:
    keys, items = held.keys, list[Waiting]()
    while len(items) < most:
        heads = [(0, name_of(key))] if key else keys.by_offset(start, most - len(items))
        for _, name in heads:
            if (queue := keys.queue(name)) and queue.offset >= start:
                head = next(keys.records(name, queue))
                origin, error = held.origin(head), queue.error
                its_key, value, is_cut = _content_of(head)
                where = (its_key, origin.message_id, origin.partition, origin.offset)
                how = (queue.attempt, error and Error(*error), as_time(queue.due), len(queue) - 1)
                items.append(Waiting("held", *where, *how, value, is_cut))
        if key or not heads:
            break
        start = heads[-1][0] + 1
    return items


async def _retries(
    agent: FlowAgent, query: WaitingQuery, after: tuple[str, int, int], items: list[Waiting]
) -> tuple[str, int, int] | None:
    """Adds to the items, and returns where the next page starts."""
    admin, deadline = agent.connection.topics.reachable_admin(), clock.monotonic() + PAGE_SECONDS
    for topic, group in sorted(agent.retry_groups.items()):
        for tp, at in sorted((await admin.progress(group, [topic])).items()):
            if tp < after[:2]:
                continue
            start = max(at.position, after[2] if tp == after[:2] else 0)
            async with aclosing(read_range(admin, tp, start, at.end)) as chunks:
                async for chunk in chunks:
                    for record in chunk:
                        if len(items) == query.limit or clock.monotonic() > deadline:
                            return (*tp, record.offset)
                        if not query.key or await _is_key(agent, record.key, query.key):
                            items += _shown(tp, record, agent.flow.config.group_of(agent.settings))
    return None


def _shown(topic_partition: TopicPartition, record: Record, group: str) -> list[Waiting]:
    (origin, attempt, due, its_group), failure = retry_headers.read_dead(topic_partition, record)
    if its_group not in (None, group):
        return []
    id = origin.message_id + retry_headers.renewal_of(record.headers)
    error = Error(failure.type, failure.message) if failure else None
    when = None if due is None else as_time(due)
    key, value, is_cut = _content_of(record)
    return [Waiting("waiting", key, id, *origin[1:3], attempt, error, when, 0, value, is_cut)]


def _content_of(record: Record) -> tuple[Bytes | None, Bytes | None, bool]:
    key, value, _, is_cut = cut(record.key, record.value, [], SHOWN_BYTES)
    return Bytes.of(key), Bytes.of(value), is_cut
