"""A span for each attempt of a flow, and inside it one for each step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, Self

from opentelemetry.trace import Span, SpanKind, get_current_span

from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.flow.batch import Remainder
from metroline.flow.flow import Flow, RunWatcher
from metroline.flow.outcome import Failed, Handled, Outcome, Rejected
from metroline.flow.stages import Stage
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin
from metroline.message import Message, with_headers
from metroline.tracing.spans import NAMES, Spans, current_headers, mark_failed, running

#: Steps that write the message's headers to Kafka, and leave the message as it is.
_PRODUCING = ("publish", "put-metro", "get-metro", "merge-metro")
_CALLING = ("http", "sql", "write-file", "email", "mqtt", "opcua")
#: A note on a message that an operator has had run again.
_AGAIN = "traced as"


class TracedStep:
    def __init__(self, stage: Stage, spans: Spans) -> None:
        self.__wrapped__ = stage.step
        self._label, self._step_kind, self._spans = stage.label, stage.kind, spans
        self._produces = stage.kind in _PRODUCING
        other = SpanKind.CLIENT if stage.kind in _CALLING else SpanKind.INTERNAL
        self._kind = SpanKind.PRODUCER if self._produces else other

    async def run(self, message: Message, context: Any) -> Message:
        if not get_current_span().is_recording():
            return await self._run(message, context)
        attributes: dict[str, Any] = {"metroline.step.kind": self._step_kind}
        if message.part:
            attributes["metroline.part"] = message.part.index
        with running(self._spans.tracer.start_span(self._label, None, self._kind, attributes)):
            return await self._run(message, context)

    async def _run(self, message: Message, context: Any) -> Message:
        if not self._produces:
            return await self.__wrapped__.run(message, context)
        kept = [header for header in message.headers if header[0].lower() not in NAMES]
        kept += [(name, text.encode()) for name, text in current_headers().items()]
        await self.__wrapped__.run(with_headers(message, kept), context)
        return message


class TracedFlow(Flow):
    _spans: Spans

    @classmethod
    def of(cls, flow: Flow, spans: Spans) -> Self:
        traced = cls(**{one.name: getattr(flow, one.name) for one in fields(flow) if one.init})
        traced._spans = spans
        traced.map_stages(lambda stage: replace(stage, step=TracedStep(stage, spans)))
        return traced

    def later_delivery(self, origin: Origin, record: Record, attempt: int) -> Message:
        message = super().later_delivery(origin, record, attempt)
        if attempt == 1:
            message.__dict__[_AGAIN] = "replay" if origin.replays else "reprocess"
        return message

    async def attempt(
        self,
        message: Message,
        context: RunContext | None = None,
        most_attempts: float = math.inf,
        rest: Remainder | None = None,
        progress: bytes | None = None,
    ) -> Outcome:
        occasion = message.__dict__.get(_AGAIN) or ("retry" if message.attempt > 1 else "")
        with running(self._begin(occasion, message)) as span:
            outcome = await super().attempt(message, context, most_attempts, rest, progress)
            if isinstance(outcome, Handled):
                span.set_attribute("metroline.outcome", "handled")
            else:
                is_final = isinstance(outcome, Rejected)
                span.set_attribute("metroline.outcome", "rejected" if is_final else "failed")
                mark_failed(span, outcome.cause)
            return outcome

    async def give_up(self, message: Message, ending: Failed, context: RunContext) -> str:
        if not self.on_failure:
            return ""
        with running(self._begin("on-failure", message)):
            return await super().give_up(message, ending, context)

    @contextmanager
    def watching(self, message: Message, occasion: str, run: bytes) -> Iterator[RunWatcher]:
        with running(self._begin(occasion, message, run)) as span:

            def stopped(state: str, error: str | None) -> None:
                span.set_attribute("metroline.outcome", state)
                if error:
                    mark_failed(span, Failure("", type=error))

            yield stopped

    def _begin(self, occasion: str, message: Message, run: bytes = b"") -> Span:
        attributes: dict[str, Any] = {
            "messaging.system": "kafka",
            "messaging.operation.type": "process",
            "messaging.destination.name": message.topic,
            "messaging.destination.partition.id": str(message.partition),
            "messaging.kafka.offset": message.offset,
            "messaging.message.id": message.id,
            "metroline.flow": self.name,
        }
        # A run counts the attempts of each step.
        attributes |= (
            {"metroline.run": run.hex()} if run else {"metroline.attempt": message.attempt}
        )
        return self._spans.for_message(f"{self.name} {occasion}".rstrip(), message, attributes)
