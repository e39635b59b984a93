"""A flow as it is built, and one attempt of it, for consumers and triggers alike."""

import asyncio
import logging
import math
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import msgspec

from metroline.config.document import Document
from metroline.config.flows import FlowSettings
from metroline.config.model import Config
from metroline.connectors.dependencies import Dependencies
from metroline.core import clock, logs
from metroline.core.errors import Failure, Interrupted
from metroline.core.limits import LimitExceeded, Limits
from metroline.core.run_context import Bookmark, RunContext
from metroline.core.secret_references import NO_SECRETS, SecretReferences
from metroline.flow.batch import GROUP_MESSAGES, Batch, Messages, Order, Remainder, each
from metroline.flow.batch_plan import Planned, can_batch, plan_of
from metroline.flow.bookmarks import bookmark_of
from metroline.flow.decoding import Decoder
from metroline.flow.masked_errors import hide_quoted_vars
from metroline.flow.message_id import identified
from metroline.flow.needed_vars import has_gaps, refuse_gaps, unknown_vars, with_needed_vars
from metroline.flow.outcome import HANDLED, Failed, Outcome, Rejected, TryLater
from metroline.flow.progress import Progress, StepRef, known_to
from metroline.flow.resumption import Resumption, progress_at, resume
from metroline.flow.runner import Runner
from metroline.flow.stages import Stage, lists_of
from metroline.flow.stats import LastFailure, Stats
from metroline.flow.step import Target
from metroline.flow.stored_progress import CannotGoOn, StoredProgress, read_progress
from metroline.flow.templates import Template
from metroline.formats.masks.masker import Mask
from metroline.kafka.message_ids import carried_by
from metroline.kafka.records import Record, not_unpacked
from metroline.kafka.retry_headers import (
    Origin,
    renewal_of,
    seen_by_steps,
    texts_of,
    without_renewal,
)
from metroline.message import Error, Message

log = logging.getLogger(__name__)

BURST = 4096
#: The seconds that a flow leaves to the rest of the worker after a template has passed a limit.
#: Without them, a run of such messages would hold the event loop for the sum of their limits.
PAUSE_AFTER_LIMIT = 0.02

#: Is told the state in which a durable run has stopped, and the type of its error if it has one.
RunWatcher = Callable[[str, str | None], None]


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
    #: Of all its steps, by their number.
    steps: tuple[StepRef, ...] = ()
    #: For a retry or a letter without a Progress: the keys that its first attempt gave its steps.
    positional_keys: Mapping[str, str] = field(default_factory=dict)
    business_key: Template | None = None
    secrets: SecretReferences = NO_SECRETS
    message_id: Template | None = None
    #: A digest of its definition and of the files that it uses.
    version: str = ""
    #: What it was built from, so that a trial can build it again.
    document: Document | None = None
    #: By line of Metro, the kinds of step that use it.
    lines: Mapping[str, set[str]] = field(default_factory=dict)
    #: For operators who wait to see how a record's next attempt ends, by partition and offset.
    awaited: dict[tuple[int, int], asyncio.Future[Outcome]] = field(default_factory=dict)
    #: False if every attempt starts at the first step.
    remembers: bool = field(init=False)
    #: The topic, and a message's fields from `flow` on.
    _constants: tuple[str, tuple[Any, ...]] = field(init=False)
    _resumes_at: float = field(init=False, default=0.0)
    _plan: list[Planned] = field(init=False)

    def __post_init__(self) -> None:
        self.remembers = not self.settings.starts_again(self.config)
        self._plan = plan_of(self.stages)
        model = Message(
            flow=self.name,
            encoding=self.settings.encoding,
            xml_namespaces=self.config.xml_namespaces,
            encoding_is_set="encoding" in self.settings.model_fields_set,
            clock=self.clock,
            limits=Limits(self.settings.limits.cpu.total_seconds(), self.settings.limits.memory),
            secrets=self.secrets,
        )
        start = Message.__struct_fields__.index("flow")
        self._constants = (self.settings.topic, msgspec.structs.astuple(model)[start:])

    def all_stages(self) -> list[Stage]:
        """With those of `on-failure`, and those inside other steps."""
        return [stage for its in lists_of(self.stages + self.on_failure) for stage in its]

    def figures(self, on_failure: bool = False) -> list[dict[str, Any]]:
        """What each step has done on this worker."""
        return [stage.figures() for stage in (self.on_failure if on_failure else self.stages)]

    def map_stages(self, change: Callable[[Stage], Stage]) -> None:
        """Replace each of all its stages."""
        for stages in (*lists_of(self.stages), *lists_of(self.on_failure)):
            stages[:] = map(change, stages)
        self._plan = plan_of(self.stages)

    def first_delivery(self, partition: int, record: Record, attempt: int = 1) -> Message:
        key, value, headers, offset, timestamp, _, _ = record
        seen = headers and seen_by_steps(headers)
        topic, same = self._constants
        message = Message(key, value, seen, topic, partition, offset, timestamp, *same)
        if headers and len(seen) < len(headers):
            message = msgspec.structs.replace(message, carried_id=carried_by(headers, topic))
        return message if attempt == 1 else msgspec.structs.replace(message, attempt=attempt)

    def later_delivery(self, origin: Origin, record: Record, attempt: int) -> Message:
        """For a record that has been moved since it first came."""
        return msgspec.structs.replace(
            self.first_delivery(origin.partition, record, attempt),
            headers=without_renewal(seen_by_steps(record.headers)),
            carried_id=carried_by(record.headers, origin.topic),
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
        return can_batch(self.stages)

    async def attempt_all(
        self, partition: int, records: list[Record], order: Order | None = None
    ) -> dict[int, Remainder | None]:
        """Begin first attempts together. Give those that `attempt` must end, or else begin."""
        began, limit = perf_counter(), self.settings.limits.record
        batch, prepared = Batch(self._plan, bool(self.on_failure), order), Messages()

        def group(start: int) -> Messages:
            deliver, its = self.first_delivery, records[start : start + GROUP_MESSAGES]
            messages = {
                index: deliver(partition, record)
                for index, record in enumerate(its, start)
                if 0 < record.size <= limit
                and not (record.headers and not_unpacked(record.headers))
            }
            if self.decoder:
                prepared.update(messages := each(self.decoder.decode_at_hand, messages))
            if self.message_id or any(one.carried_id for one in messages.values()):
                prepared.update(messages := self._identified(messages))
            if len(messages) < len(its):
                for index in range(start, start + len(its)) - messages.keys():
                    batch.leave_out(index)
            return messages

        await batch.run(map(group, range(0, len(records), GROUP_MESSAGES)))
        left = {
            n: rest and rest._replace(original=prepared.get(n)) for n, rest in batch.left.items()
        }
        self.stats.durations.observe(perf_counter() - began, len(records) - len(left))
        self.stats.outcomes["handled"] += len(records) - len(left)
        return left

    def _identified(self, messages: Messages) -> Messages:
        """After one has passed a limit, all go on alone, and so let the event loop run between."""
        if perf_counter() >= self._resumes_at:
            try:
                return each(partial(identified, self.message_id), messages)
            except LimitExceeded:
                self._resumes_at = perf_counter() + PAUSE_AFTER_LIMIT
        return {}

    async def attempt(
        self,
        message: Message,
        context: RunContext | None = None,
        most_attempts: float = math.inf,
        rest: Remainder | None = None,
        progress: bytes | None = None,
    ) -> Outcome:
        """Every message of this flow that can fail is run by this, however it has come.

        It goes on from `progress`, which an earlier attempt's outcome has given.
        While a service is down, it waits. It raises Interrupted if its lane closes meanwhile,
        and then the context's bookmark says how far it has come.
        """
        context = context or RunContext()
        if mark := context.bookmark:
            message = msgspec.structs.replace(message, attempt=mark.attempt)
            progress = mark.progress
        if self.services or self.services.possible:
            context.message_id = message.id
        while (began := perf_counter()) < self._resumes_at:
            await asyncio.sleep(PAUSE_AFTER_LIMIT)
        runner = Runner(context, message.attempt, most_attempts, self.remembers)
        start: Progress | None = None
        try:
            if rest:
                message = rest.original or message
                start, runner.checkpoint = Progress(message), rest.checkpoint
                await runner.run_steps(rest.stages(), rest.message)
            elif progress:
                message = await self.prepare(message, context)
                stages, resumed, start = self.resume(message, progress)
                runner.left_out = start.left_out
                await runner.run_steps(stages, resumed)
            else:
                self._check_size(message)
                if self.decoder:
                    message = await self.decoder.decode(message, context)
                if self.message_id or message.carried_id:
                    message = identified(self.message_id, message)
                await runner.run_steps(self.stages, message)
        except Failure as failure:
            self.note_failure(failure, runner)
            if start or not progress:
                progress = self._store(runner, message, start, failure)
            ending = TryLater if failure.retryable else Rejected
            saved = runner.failed[1] if runner.failed else self._vars_in(progress, message)
            return self._tell(message, ending(failure, progress, runner.attempt, saved))
        except (Interrupted, asyncio.CancelledError):
            self._keep_place(runner, message, start)
            raise
        finally:
            self.stats.durations.observe(perf_counter() - began)
        self.stats.outcomes["handled"] += 1
        return self._tell(message, HANDLED) if self.awaited else HANDLED

    def _tell(self, message: Message, outcome: Outcome) -> Outcome:
        if ending := self.awaited.pop((message.partition, message.offset), None):
            ending.set_result(outcome)
        return outcome

    async def prepare(self, message: Message, context: RunContext) -> Message:
        """The message as its first step gets it. Raises a Failure."""
        self._check_size(message)
        message = await self.decoder.decode(message, context) if self.decoder else message
        return identified(self.message_id, message)

    def resume(self, original: Message, progress: bytes) -> Resumption:
        """Raises CannotGoOn."""
        stored = read_progress(progress)
        if not (self.remembers or stored.go_on_at):  # `from: start` may be newer than its place.
            stored = StoredProgress(stored.steps, failed=stored.failed, left_out=stored.left_out)
        restored = stored.restored(original)
        if stored.go_on_at:
            restored = progress_at(self.stages, self.steps, restored, stored.go_on_at)
        left = resume(self.stages, self.steps, restored)
        if has_gaps(restored):
            refuse_gaps(left.stages, left.message, left.progress.left_out)
        return left

    def _vars_in(self, progress: bytes | None, original: Message) -> Mapping[str, Any]:
        """For `on-failure`, if the attempt has failed before any step could run."""
        try:
            return read_progress(progress).restored(original).message.vars if progress else {}
        except CannotGoOn:
            return unknown_vars(self.on_failure)

    def progress_of(self, runner: Runner, original: Message, start: Progress | None) -> Progress:
        """How far an attempt has come, which went on from `start` if that is given."""
        if runner.checkpoint and self.remembers:
            progress = runner.checkpoint.progress(self.steps)
        elif start and start.steps:
            progress = start
        else:
            progress = Progress(original, known_to(original, self.steps))
        failed = runner.failed[0].number if runner.failed else None
        left_out = runner.left_out if self.remembers else progress.left_out
        progress = progress._replace(failed=failed, left_out=left_out)
        if self.settings.is_durable or not (progress.message.vars or progress.parts):
            return progress
        left = resume(self.stages, self.steps, progress)
        return with_needed_vars(progress, left, self.on_failure)

    def _store(
        self, runner: Runner, original: Message, start: Progress | None, failure: Failure
    ) -> bytes:
        progress = self.progress_of(runner, original, start)
        try:
            return StoredProgress.of(progress, original).encode()
        except CannotGoOn as refusal:
            failure.add_advice(f". It cannot be tried again, as {refusal.message}")
            failure.retryable, failure.must_not_repeat = False, True
            bare = StoredProgress(progress.steps, progress.place, failed=progress.failed)
            return bare.without_messages(refusal.message).encode()

    def bookmark_for(self, partition: int, record: Record, rest: Remainder) -> Bookmark | None:
        """For a message that has left its batch, and is cut off before it can go on alone."""
        original = rest.original or self.first_delivery(partition, record)
        runner = Runner(RunContext(), 1, math.inf)
        runner.checkpoint = rest.latest_checkpoint(original)
        self._keep_place(runner, original, None)
        return runner.context.bookmark

    def _keep_place(self, runner: Runner, original: Message, start: Progress | None) -> None:
        if not (runner.checkpoint and self.remembers):
            return
        try:
            stored = StoredProgress.of(self.progress_of(runner, original, start), original)
            runner.context.bookmark = bookmark_of(stored.encode(), runner.attempt)
        except CannotGoOn as refusal:
            text = "Its place is not kept, so it will repeat steps: %s"
            log.warning(text, self.cause(refusal), extra=logs.about(original))

    def note_failure(self, failure: Failure, runner: Runner | None = None) -> None:
        # Its frames refer back to it, and would keep the payload until garbage is collected.
        failure.__traceback__ = failure.__context__ = failure.__cause__ = None
        if isinstance(failure, LimitExceeded):
            self._resumes_at = perf_counter() + PAUSE_AFTER_LIMIT
        if runner and runner.failed and runner.failed[1]:
            lines = (self.config.metro.lines[name].mask for name in self.lines)
            masks = (self.config.web.mask, self.settings.mask, *lines)
            if mask := Mask.of_all(one.names for one in masks):
                hide_quoted_vars(failure, mask, runner.failed[1])
        handled = self.stats.outcomes["handled"]
        self.stats.last_failure = LastFailure(clock.time(), *texts_of(failure)[:2], handled)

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

    async def give_up(self, message: Message, ending: Failed, context: RunContext) -> str:
        """Run the `on-failure` steps, and say how they have ended. Empty if there are none."""
        if not self.on_failure:
            return ""
        error = Error(ending.cause.type, ending.cause.message, ending.cause.step)
        with suppress(Failure):  # That is how it has failed, so these steps get its bytes.
            message = await self.decoder.decode(message, context) if self.decoder else message
        with suppress(Failure):  # Likewise, and then they go by its record's place.
            message = identified(self.message_id, message)
        message = msgspec.structs.replace(message, error=error, vars=ending.vars)
        context.message_id, context.awaited = message.id, self.services
        try:
            refuse_gaps(self.on_failure, message)
            await Runner(context, 1, 1).run_steps(self.on_failure, message)
        except Failure as second:
            log.error("on-failure failed too: %s", self.cause(second), extra=logs.about(message))
            return f"on-failure failed: {texts_of(second)[1]}"
        finally:
            context.awaited = None
        return "on-failure succeeded"

    @contextmanager
    def watching(self, message: Message, occasion: str, run: bytes) -> Iterator[RunWatcher]:
        """Around each stretch of a durable run, for tracing."""
        yield lambda state, error: None

    async def typed_key(self, key: bytes | None) -> bytes | None:
        """As an operator would type it. Raises a Failure while the schema registry is down."""
        return await self.decoder.typed_key(key) if self.decoder else key

    def cause(self, failure: Failure) -> str:
        """For the log."""
        return failure.describe(sensitive=self.config.log.sensitive)
