"""`sleep`: a run stops until a time. Meanwhile it is only on the disk."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import PlainValidator, TypeAdapter

from metroline.config.retry import LONGEST_DELAY
from metroline.config.values import MILLISECOND, Duration, Section
from metroline.core.errors import Failure, MessageRejectedException
from metroline.core.run_context import RunContext
from metroline.flow.run_signals import Sleeping
from metroline.flow.step import StepContext
from metroline.flow.templates import Template
from metroline.flow.templates.times import format_time, parse_time
from metroline.message import Message

#: As milliseconds since 1970 this is in 1973, so a smaller number counts something else.
_EARLIEST = 10**11


class Until(Section):
    until: Template
    """A time in ISO 8601 with its offset, or milliseconds since 1970."""


def _duration_or_until(block: Any) -> timedelta | Until:
    """A plain union would report the mistakes of both forms."""
    if isinstance(block, dict):
        return Until.model_validate(block)
    if isinstance(block, str) and "{{" in block:
        raise ValueError("cannot be a template. For a time that varies, write {until: TEMPLATE}.")
    return within_a_year(TypeAdapter(Duration).validate_python(block))


def within_a_year(duration: timedelta) -> timedelta:
    if duration > LONGEST_DELAY:
        raise ValueError(f"must be at most {LONGEST_DELAY.days}d.")
    return duration


SleepOptions = Annotated[
    timedelta | Until, PlainValidator(_duration_or_until, json_schema_input_type=Duration | Until)
]


class Sleep:
    """In a durable flow: stops the run for this long, or `until` a time. At most a year."""

    has_effect = is_immediate = True

    def __init__(self, options: SleepOptions, context: StepContext) -> None:
        self._options = options
        if isinstance(options, Until) and options.until.constant is not None:
            try:
                _time_in(options.until.constant.strip())
            except Failure:
                raise ValueError(
                    "`until` must be a time in ISO 8601 with its offset, such as "
                    "2030-01-15T08:00:00Z, or milliseconds since 1970."
                ) from None

    async def run(self, message: Message, context: RunContext) -> Message:
        if context.answer:
            return message
        now = message.now
        if isinstance(self._options, timedelta):
            # The clock's reading is rounded down, and a sleep is never too short.
            until = now + self._options // MILLISECOND + (0 if message.clock else 1)
        else:
            until = _time_in(self._options.until.render(message).strip())
        if until > now + LONGEST_DELAY // MILLISECOND + 1:
            raise MessageRejectedException(
                f"it would sleep until {format_time(until)}, which is more than a year away",
                type="SleepTooLong",
            )
        if until > now:
            raise Sleeping(until)
        return message


def _time_in(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        return parse_time(text)
    if int(text[:20]) < _EARLIEST:
        raise MessageRejectedException(
            "`until` is a number too small to be milliseconds since 1970. Multiply seconds by "
            "1000, and read a date such as 20300115 with parse_time",
            type="NotATime",
        )
    return int(text[:20])
