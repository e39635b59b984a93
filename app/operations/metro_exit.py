"""Releasing parked messages to a topic, and telling what has become of them."""

import asyncio
import os
from collections.abc import Collection
from functools import partial
from typing import Annotated

import msgspec

from metroline.agents.dead_letters import DeadLetters
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.config.model import Config
from metroline.config.values import topic_name
from metroline.core import clock
from metroline.delivery.failure_record import now
from metroline.kafka.admin.topics import Topics
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.producer import Sender
from metroline.kafka.records import Outgoing
from metroline.operations.acting import deliver, operator
from metroline.operations.errors import InvalidInput, Unavailable
from metroline.operations.metro import Correlation, EntryId, MetroBrowser
from metroline.operations.paging import (
    Asked,
    Count,
    Note,
    cursor_of,
    position_in,
    wholeness,
)
from metroline.tables.dead_letters.commands import About
from metroline.tables.format import moment
from metroline.tables.metro import exits
from metroline.tables.metro.commands import OPERATION_BYTES, SLOT_BYTES, Exit, partition_of
from metroline.tables.metro.departures import LONGEST
from metroline.tables.metro.exits import Outcome, Survey
from metroline.tables.topics import control_topic
from metroline.topology.roles import Role
from metroline.topology.tables import TABLES, table_topics

#: For how long the table takes a repeated exit as the same one. `deliver` gives up sooner.
_WINDOW_MS = 3_600_000
END_SECONDS = 10.0
#: By partition, the number of the first message that is to stay.
Marks = dict[int, Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]]


class ExitOrder(Asked):
    """The whole line, one `correlation`, or the message with that `id`. A dry run needs no `to`.

    With the `as-of` of a dry run, what was parked after that stays.
    """

    to: str = ""
    correlation: Correlation | None = None
    dry_run: bool = False
    id: EntryId | None = None
    as_of: str | None = None
    note: Note = ""

    def __post_init__(self) -> None:
        if self.id and self.correlation:
            raise ValueError("Expected either `id` or `correlation`")


class Exited(Count):
    """`sent` have reached the topic, `stayed` are still parked, and `refusal` says why.

    `count` is both together. In a dry run, and while it is `under-way`, it is what was parked.
    `waiting` merges and runs have counted on some of those.
    """

    as_of: str | None
    under_way: bool = False
    stayed: int = 0
    refusal: str | None = None
    sent: int | None = None
    waiting: int = 0


SURVEY = Question[tuple[Exit, Marks], dict[int, Survey]]("metro.survey")
OUTCOMES = Question[dict[int, tuple[Exit, int]], dict[int, Outcome]]("metro.outcomes")


class MetroExits:
    def __init__(
        self,
        config: Config,
        metro: MetroBrowser,
        peers: Peers,
        letters: DeadLetters,
        sender: Sender,
        topics: Topics,
        own_topics: Collection[str],
    ) -> None:
        """`sender` and `topics` are those of the tables' cluster. `letters` has the audit log."""
        self._config = config
        self._metro = metro
        self._peers = peers
        self._audit = letters.audit
        self._sender = sender
        self._topics = topics
        self._own_topics = own_topics
        self._partitions = config.tables.partitions
        if config.metro.lines:
            peers.answer_for(metro.table, SURVEY, self._local_survey)
            peers.answer_for(metro.table, OUTCOMES, self._local_outcomes)

    async def exit_line(self, asker: Asker, line: str, body: ExitOrder) -> Exited:
        """Send what is parked on a line to a topic, and say what has stayed."""
        by, table = operator(asker), self._metro.table
        await self._metro.check_line(line)
        if body.to or not body.dry_run:
            await self._check_topic(body.to)
        operation = (moment(now()) + os.urandom(OPERATION_BYTES))[:OPERATION_BYTES]
        exit = Exit(operation, _WINDOW_MS, line, body.correlation, body.to or "-", is_counted=True)
        if body.id:
            exit.correlation, exit.only = f"\0{body.id}", bytes.fromhex(body.id)
        given = position_in(body.as_of, Marks, "as-of", "a dry run") if body.as_of else None
        surveys, missing = await self._survey(exit, given)
        count, marks = (
            sum(one.parked for one in surveys.values()),
            {n: one.mark for n, one in surveys.items()},
        )
        reply = Exited(*wholeness(table, missing), count, cursor_of(marks) if marks else None)
        reply.waiting = sum(one.waiting for one in surveys.values())
        if body.dry_run:
            return reply
        if is_exact := bool(given is not None or body.id):
            if missing:
                raise Unavailable(f"Nothing was changed. {reply.reason}")
            orders = {n: msgspec.structs.replace(exit, before=mark) for n, mark in marks.items()}
        else:
            orders = dict.fromkeys(self._homes(exit), exit)
        commands = [Outgoing(None, order.encode(), (), n) for n, order in orders.items()]
        await deliver(asker, partial(self._sender.send, table.commands), commands)
        try:
            outcomes = await self._await_the_end(asker, orders, marks)
            reply.under_way = len(outcomes) < len(orders)
            if stayed := sum(one.stayed for one in outcomes):
                causes = sorted({one.cause for one in outcomes if one.cause})
                reply.stayed, reply.refusal = stayed, _refusal(stayed, body.to, causes, is_exact)
            if not reply.under_way:
                reply.sent = sum(one.sent for one in outcomes)
                reply.count = reply.sent + stayed
        finally:  # Also if the worker stops meanwhile.
            about = About(line=line, correlation=body.correlation and body.correlation[:LONGEST])
            await self._audit(by, "exit", _in_words(reply, line, body.to), body.note, about)
        return reply

    def _homes(self, exit: Exit) -> list[int]:
        if exit.correlation is None:
            return list(range(self._partitions))
        return [partition_of(exit.only[:SLOT_BYTES] or exit.slot, self._partitions)]

    async def _survey(self, exit: Exit, given: Marks | None) -> tuple[dict[int, Survey], list[int]]:
        homes = [number for number in self._homes(exit) if given is None or number in given]
        parts, missing = await self._peers.gather(
            self._metro.table, SURVEY, (exit, given or {}), homes
        )
        return {number: one for part in parts for number, one in part.items()}, missing

    async def _local_survey(
        self, partitions: list[int], asked: tuple[Exit, Marks]
    ) -> dict[int, Survey]:
        stores, (exit, marks) = self._metro.table.stores, asked
        return {n: await exits.survey(stores, n, exit, marks.get(n)) for n in partitions}

    async def _await_the_end(
        self, asker: Asker, orders: dict[int, Exit], marks: Marks
    ) -> list[Outcome]:
        deadline, pause = clock.monotonic() + asker.timeout(END_SECONDS), 0.05
        ended: dict[int, Outcome] = {}
        while (left := marks.keys() - ended.keys()) and clock.monotonic() < deadline:
            await asyncio.sleep(pause := min(pause * 1.2, 1))
            asked = {number: (orders[number], marks[number]) for number in left}
            for part in (await self._peers.gather(self._metro.table, OUTCOMES, asked, left)).parts:
                ended |= {number: one for number, one in part.items() if one.has_ended}
        return list(ended.values())

    async def _local_outcomes(
        self, partitions: list[int], asked: dict[int, tuple[Exit, int]]
    ) -> dict[int, Outcome]:
        stores, refusals = self._metro.table.stores, self._metro.table.refusals
        return {n: await exits.outcome(stores, n, *asked[n], refusals) for n in partitions}

    async def _check_topic(self, topic: str) -> None:
        config, name = self._config, self._config.tables_broker
        uses = (use for table in TABLES for use in table_topics(config, table))
        own = [control_topic(config), *(use.spec for use in uses if use.role is Role.TABLE)]
        try:
            topic_name(topic)
            if topic.startswith("__"):
                raise ValueError("must not be one of Kafka's own topics.")
            if topic in (*self._own_topics, *(spec.name for spec in own)):
                raise ValueError("must not be one of Metroline's own topics.")
            admin = self._topics.reachable_admin()
            if topic not in (await admin.list([topic])).partitions:
                raise ValueError(f"must be a topic on {name}, and {topic} is not.")
        except ValueError as error:
            raise InvalidInput(f"to: It {error}") from None
        except BROKER_ERRORS as error:
            text = f"Nothing was changed, as {name} does not answer: {describe(error)}."
            raise Unavailable(text) from None


def _in_words(reply: Exited, line: str, to: str) -> str:
    verb, count = (
        ("sent", reply.sent) if reply.sent is not None else ("began to send up to", reply.count)
    )
    what = f"{verb} {count:,} message{'s' * (count != 1)} of the line {line} to {to}"
    return f"{what}. {reply.refusal}" if reply.refusal else what


def _refusal(count: int, to: str, causes: list[str], is_exact: bool) -> str:
    text, them = (f"{count:,} messages stay", "them") if count > 1 else ("1 message stays", "it")
    if not causes:
        return f"{text} parked, as a get or another exit has claimed {them}."
    later = "" if is_exact else " If the topic refuses everything, they leave once that is mended."
    return f"{text} parked, as {to} refuses {them}: {'; '.join(causes)}.{later}"
