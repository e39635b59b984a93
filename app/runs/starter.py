"""A durable flow's rule on its source: a record is finished once its run's Start is confirmed."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from metroline.connectors.dependencies import Dependencies
from metroline.core.errors import Failure
from metroline.core.health import Health
from metroline.core.limits import LimitExceeded
from metroline.core.run_context import Hold, RunContext
from metroline.delivery.attempts import HOLD_SECONDS, Attempts, HoldKey
from metroline.flow.batch import Remainder, each
from metroline.flow.flow import BURST, Flow, ValueTooLarge
from metroline.flow.message_id import identified
from metroline.flow.outcome import Rejected
from metroline.gate.delivery_mode import Attempt
from metroline.gate.gate import Gate
from metroline.kafka import retry_headers
from metroline.kafka.lane import Lane
from metroline.kafka.producer import NotWritten, Producer, RecordTooLarge, Sender
from metroline.kafka.records import Outgoing, Record, not_unpacked
from metroline.kafka.retry_headers import Origin
from metroline.message import Message
from metroline.tables.format import store_headers
from metroline.tables.runs.commands import (
    Content,
    RunCommand,
    Start,
    run_id,
)
from metroline.tables.runs.keys import digest
from metroline.tables.topics import COMMAND_BYTES, RUNS, TableTopics

#: Of large records, which wait only for Kafka.
CONCURRENCY = 64
#: Of a key or a business key. A longer one is shown and searched by its start.
LONGEST_KEY = 1000
#: Left of a command for what it has besides the record.
_HEADROOM = 64 << 10


def business_key_of(flow: Flow, message: Message) -> str | None:
    try:
        return flow.business_key.render(message)[:LONGEST_KEY] if flow.business_key else None
    except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
        failure = Failure.of(error)
        failure.add_context("its business-key failed")
        raise failure from None


class RunStarter(Attempts):
    def __init__(
        self,
        flow: Flow,
        sender: Sender,
        tables_sender: Sender,
        health: Health,
        clock: Callable[[], float],
        chance: Callable[[], float] = random.random,
    ) -> None:
        super().__init__(flow, sender, health, clock, chance)
        self._tables_sender = tables_sender
        #: Shuts the intake while the runs' owners are too far behind.
        self.backlog = Hold()
        self._commands = TableTopics.of(flow.config, RUNS).commands.name
        self._partitions = flow.config.tables.partitions
        self._most_bytes = min(self.settings.limits.record, COMMAND_BYTES - _HEADROOM)

    def intake(self, gate: Gate) -> Gate:
        """A pause stops it too. An outage does not, or there might be no run to probe with."""
        decoding = Dependencies()
        if self.flow.decoder and self.flow.decoder.registry:
            decoding.update(filter(None, [self.flow.decoder.registry.service]))
        holds = [gate.pause, decoding.hold, self.backlog]
        intake = Gate(CONCURRENCY, self.settings.limits.waiting, BURST, holds)
        decoding.probe = intake.probe
        return intake

    @property
    def can_batch(self) -> bool:
        return self.settings.ordering != "partition" and isinstance(self._tables_sender, Producer)

    @property
    def pipelines(self) -> bool:
        return False

    async def first_of_all(
        self, lane: Lane, records: list[Record], go_on: Callable[..., Any] | None = None
    ) -> dict[int, Attempt | None]:
        """Only what goes well is done here. Any other record goes on alone."""
        assert isinstance(self._tables_sender, Producer)
        starts: dict[int, tuple[str, Outgoing]] = {}
        with suppress(LimitExceeded):  # Others may be as slow. Alone, they let other work between.
            starts = each(partial(self._start_at_hand, lane), dict(enumerate(records)))
        unconfirmed = await self._tables_sender.send_all(starts) if starts else {}
        left: dict[int, Attempt | None] = dict.fromkeys(range(len(records)) - starts.keys())
        return left | {at: partial(self._confirm, written) for at, written in unconfirmed.items()}

    def _start_at_hand(self, lane: Lane, record: Record) -> tuple[str, Outgoing]:
        flow, origin = self.flow, self.origin(lane, record)
        message = flow.later_delivery(origin, record, 1)
        self._check_size(record, message, None)
        message = flow.decoder.decode_at_hand(message) if flow.decoder else message
        message = identified(flow.message_id, message)
        start = self._start_of(record, origin, message, business_key_of(flow, message))
        return self._commands, start.record(self._partitions)

    async def _confirm(
        self, written: asyncio.Future[None], lane: Lane, record: Record, context: RunContext
    ) -> None:
        try:
            await written
        except NotWritten:  # If it was written all the same, the second Start is ignored.
            await self.first(lane, record, context)

    async def first(
        self,
        lane: Lane,
        record: Record,
        context: RunContext,
        hold: HoldKey | None = None,
        attempt: int = 1,
        rest: Remainder | None = None,
        progress: bytes | None = None,
    ) -> bool:
        await self._start(lane, record, context, self.origin(lane, record), attempt > 1, progress)
        return False

    async def again(
        self, lane: Lane, record: Record, context: RunContext, origin: Origin, attempt: int
    ) -> None:
        """A retry or a letter from before its flow was durable gets a run of its own."""
        has_run_before, progress = (
            attempt > 1 or bool(origin.replays),
            retry_headers.progress_in(record),
        )
        await self._start(lane, record, context, origin, has_run_before, progress)

    async def _start(
        self,
        lane: Lane,
        record: Record,
        context: RunContext,
        origin: Origin,
        has_run_before: bool,
        progress: bytes | None,
    ) -> None:
        flow, business_key = self.flow, None
        progress = context.bookmark.progress if context.bookmark else progress
        message = original = flow.later_delivery(origin, record, 1)
        with suppress(Failure):  # The run meets the same failure, where it can be retried.
            message = await flow.prepare(message, context)
            business_key = business_key_of(flow, message)
        start = self._start_of(record, origin, message, business_key)
        start.progress, start.has_positional_keys = progress, has_run_before and not progress
        try:
            self._check_size(record, original, progress)
            await self._send_command(start, lane)
        except (ValueTooLarge, RecordTooLarge) as failure:
            flow.note_failure(failure)
            await self.give_up(original, origin, Rejected(failure, progress), context, lane.sleep)

    def _start_of(
        self, record: Record, origin: Origin, message: Message, business_key: str | None
    ) -> Start:
        flow, order_key = self.flow, record.key
        if self.settings.ordering == "partition":
            order_key = f"{origin.topic}/{origin.partition}".encode()
        return Start(
            run_id(flow.name, order_key, message.id),
            flow.name,
            origin,
            _content_of(record),
            None if order_key is None else digest(flow.name.encode() + b"\0" + order_key),
            self.policy.keep_order,
            message.key and message.key[:LONGEST_KEY],
            business_key,
            claim=run_id(flow.name, None, message.id) if flow.message_id else None,
        )

    def _check_size(self, record: Record, original: Message, progress: bytes | None) -> None:
        size = not_unpacked(record.headers) or original.size + len(progress or b"")
        if size > self._most_bytes:
            raise ValueTooLarge(
                f"the key, value and headers have {size:,} bytes, and a run of {self.flow.name} "
                f"takes {self._most_bytes:,}"
            )

    async def _send_command(self, command: RunCommand, lane: Lane) -> None:
        """Hold the record, and so its partition's offset, for as long as it cannot be written."""
        record = command.record(self._partitions)
        with self._health.condition() as condition:
            while True:
                try:
                    await self._tables_sender.send(self._commands, record)
                except RecordTooLarge:
                    raise
                except NotWritten as refusal:
                    condition.report(f"{self.flow.name} cannot start its runs: {refusal}.")
                    await lane.sleep(HOLD_SECONDS)
                else:
                    condition.resolve()
                    return


def _content_of(record: Record) -> Content:
    headers = [one for one in record.headers if one[0] != retry_headers.PROGRESS]
    return Content(record.key, record.value, store_headers(headers))
