"""The one runner of flows, for consumers and triggers alike."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import msgspec

from metroline.config.flows import FlowSettings
from metroline.config.model import Config
from metroline.connectors.dependencies import Dependencies
from metroline.core import clock, logs
from metroline.core.errors import Failure
from metroline.core.limits import LimitExceeded, Limits
from metroline.core.run_context import RunContext
from metroline.flow.batch import Batch, Messages, Remainder, can_batch, each
from metroline.flow.decoding import Decoder
from metroline.flow.outcome import HANDLED, Outcome, Rejected, TryLater
from metroline.flow.progress import Progress
from metroline.flow.runner import Runner
from metroline.flow.stages import Stage, lists_of
from metroline.flow.stats import LastFailure, Stats
from metroline.flow.step import Target
from metroline.kafka.records import Record, not_unpacked
from metroline.kafka.retry_headers import Origin, renewal_of, texts_of, users_own, without_renewal
from metroline.message import Error, Message

log = logging.getLogger(__name__)

BURST = 4096
#: So many, with their parsed values, fit a processor's cache.
GROUP_MESSAGES = 32
#: The seconds that a flow leaves to the rest of the worker after a template has passed a limit.
#: Without them, a run of such messages would hold the event loop for the sum of their limits.
PAUSE_AFTER_LIMIT = 0.02


class ValueTooLarge(Failure):
    retryable = False


@dataclass(slots=True)
class Flow:
    name: str
    settings: FlowSettings
    config: Config
    stages: list[Stage]
    on_failure: list[Stage]
    targets: set[Target]
    services: Dependencies
    decoder: Decoder | None = None
    clock: Callable[[], int] | None = None
    stats: Stats = field(default_factory=Stats)
    #: The topic, and a message's fields from `flow` on.
    _constants: tuple[str, tuple[Any, ...]] = field(init=False)
    _resumes_at: float = field(init=False, default=0.0)

    def __post_init__(self) -> None:
        model = Message(
            flow=self.name,
            encoding=self.settings.encoding,
            xml_namespaces=self.config.xml_namespaces,
            encoding_is_set="encoding" in self.settings.model_fields_set,
            clock=self.clock,
            limits=Limits(self.settings.limits.cpu.total_seconds(), self.settings.limits.memory),
        )
        start = Message.__struct_fields__.index("flow")
        self._constants = (self.settings.topic, msgspec.structs.astuple(model)[start:])

    def all_stages(self) -> list[Stage]:
        """With those of `on-failure`, and those inside splits."""
        return [stage for its in lists_of(self.stages + self.on_failure) for stage in its]

    def figures(self, on_failure: bool = False) -> list[dict[str, Any]]:
        """What each step has done on this worker."""
        return [stage.figures() for stage in (self.on_failure if on_failure else self.stages)]

    def map_stages(self, change: Callable[[Stage], Stage]) -> None:
        """Replace each of all its stages."""
        for stages in (*lists_of(self.stages), *lists_of(self.on_failure)):
            stages[:] = map(change, stages)

    def first_delivery(self, partition: int, record: Record, attempt: int = 1) -> Message:
        key, value, headers, offset, timestamp, _, _ = record
        headers = headers and users_own(headers)
        topic, same = self._constants
        message = Message(key, value, headers, topic, partition, offset, timestamp, *same)
        return message if attempt == 1 else msgspec.structs.replace(message, attempt=attempt)

    def later_delivery(self, origin: Origin, record: Record, attempt: int) -> Message:
        """For a record that has been moved since it first came."""
        return msgspec.structs.replace(
            self.first_delivery(origin.partition, record, attempt),
            headers=without_renewal(users_own(record.headers)),
            renewal=renewal_of(record.headers),
            topic=origin.topic,
            offset=origin.offset,
            timestamp=origin.timestamp,
        )

    def start_message(self, now: int) -> Message:
        """For `trigger-on-start`."""
        offset = secrets.randbits(53)  # Makes the id fresh, and a script can still hold it.
        message = self.first_delivery(-1, Record(None, None, (), offset, now))
        return msgspec.structs.replace(message, on_start=True)

    @property
    def burst(self) -> int:
        """How many messages may run at once, if they are small."""
        is_free = "concurrency" not in self.settings.model_fields_set
        return BURST if is_free and not any(stage.calls_out for stage in self.all_stages()) else 0

    @property
    def can_batch(self) -> bool:
        return all(map(can_batch, self.stages))

    async def attempt_all(
        self, partition: int, records: list[Record]
    ) -> dict[int, Remainder | None]:
        """Begin first attempts together. Give those that `attempt` must end, or else begin."""
        began, limit = perf_counter(), self.settings.limits.record
        left: dict[int, Remainder | None] = {}

        def group(start: int) -> Messages:
            deliver, its = self.first_delivery, records[start : start + GROUP_MESSAGES]
            messages = {
                index: deliver(partition, record)
                for index, record in enumerate(its, start)
                if 0 < record.size <= limit
                and not (record.headers and not_unpacked(record.headers))
            }
            if self.decoder:
                messages = each(self.decoder.decode_at_hand, messages)
            if len(messages) < len(its):
                left.update(dict.fromkeys(range(start, start + len(its)) - messages.keys()))
            return messages

        batch = Batch(self.stages)
        await batch.run(map(group, range(0, len(records), GROUP_MESSAGES)))
        left.update(batch.left)
        self.stats.durations.observe(perf_counter() - began, len(records) - len(left))
        self.stats.outcomes["handled"] += len(records) - len(left)
        return left

    async def attempt(
        self,
        message: Message,
        context: RunContext | None = None,
        is_last: bool = False,
        rest: Remainder | None = None,
    ) -> Outcome:
        """Every message of this flow that can fail is run by this, however it has come.

        While a service is down, it waits. It raises Interrupted if its lane closes meanwhile.
        """
        context = context or RunContext()
        context.is_last_attempt = is_last
        if self.services or self.services.possible:
            context.message_id = message.id
        while (began := perf_counter()) < self._resumes_at:
            await asyncio.sleep(PAUSE_AFTER_LIMIT)
        runner = Runner(Progress(message), context)
        try:
            if not rest:
                self._check_size(message)
                if self.decoder:
                    message = await self.decoder.decode(message, context)
                await runner.run_steps(self.stages, message)
            else:
                await runner.run_steps(rest.stages(self.stages), rest.progress.message)
        except Failure as failure:
            # Its frames refer back to it, and would keep the payload until garbage is collected.
            failure.__traceback__ = failure.__context__ = failure.__cause__ = None
            if isinstance(failure, LimitExceeded):
                self._resumes_at = perf_counter() + PAUSE_AFTER_LIMIT
            self.stats.last_failure = LastFailure(clock.time(), *texts_of(failure)[:2])
            return (TryLater if failure.retryable else Rejected)(failure, runner.progress)
        finally:
            self.stats.durations.observe(perf_counter() - began)
        self.stats.outcomes["handled"] += 1
        return HANDLED

    def _check_size(self, message: Message) -> None:
        if message.headers and (most := not_unpacked(message.headers)):
            raise ValueTooLarge(
                f"its batch is damaged, or unpacks to more than the {most >> 20}MB of max-batch"
            )
        if message.size > self.settings.limits.record:
            raise ValueTooLarge(
                f"the key, value and headers have {message.size:,} bytes, and limits.record of "
                f"{self.name} allows {self.settings.limits.record:,}"
            )

    async def give_up(self, message: Message, failure: Failure, context: RunContext) -> None:
        """Run the `on-failure` steps. Their own failure is only logged."""
        if not self.on_failure:
            return
        error = Error(failure.type, failure.message, failure.step)
        with suppress(Failure):  # That is how it has failed, so these steps get its bytes.
            message = await self.decoder.decode(message, context) if self.decoder else message
        message = msgspec.structs.replace(message, error=error)
        try:
            await Runner(Progress(message), context).run_steps(self.on_failure, message)
        except Failure as second:
            log.error("on-failure failed too: %s", self.cause(second), extra=logs.about(message))

    async def typed_key(self, key: bytes | None) -> bytes | None:
        """As an operator would type it. Raises a Failure while the schema registry is down."""
        return await self.decoder.typed_key(key) if self.decoder else key

    def cause(self, failure: Failure) -> str:
        """For the log."""
        return failure.describe(sensitive=self.config.log.sensitive)
