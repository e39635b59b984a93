"""`wait-for`: a run takes a message from Metro, whether that has come before or comes later."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator

from metroline.config.values import MILLISECOND, Duration, Text, in_words
from metroline.core.errors import Failure, MessageRejectedException
from metroline.core.run_context import RunContext
from metroline.flow.run_signals import Waiting
from metroline.flow.step import StepContext
from metroline.flow.steps.merge import Expect, expected_count
from metroline.flow.steps.metro import CorrelatedOptions, Correlation, Station
from metroline.flow.steps.sleep import within_a_year
from metroline.message import Message
from metroline.saved_answer import SavedAnswer
from metroline.tables.format import load_headers
from metroline.tables.metro import results
from metroline.tables.metro.answers import MOST_ANSWER_BYTES, Answer
from metroline.tables.metro.commands import read_put

MOST_EXPECTED = 1000
#: It is stored with the run and in Metro.
LONGEST_CORRELATION = 10_000


class WaitOptions(CorrelatedOptions):
    timeout: Annotated[Duration, AfterValidator(within_a_year)]
    """After this long the step is rejected, as TimedOut. At most a year."""
    expect: Expect | None = None
    """Take a list of so many messages, at most 1,000."""
    save_as: Text | None = None
    """What it takes becomes vars.NAME."""


class TimedOut(Failure):
    retryable = False
    expected = True


class WaitFor:
    """In a durable flow: stops the run until it can take its correlation's oldest message."""

    has_effect = is_immediate = True

    def __init__(self, options: WaitOptions, context: StepContext) -> None:
        Station(options, context)  # It checks the line, and has Metro's topic checked.
        if isinstance(options.expect, int) and options.expect > MOST_EXPECTED:
            raise ValueError(f"can expect at most {MOST_EXPECTED:,} messages.")
        self._options = options
        self._correlation = Correlation(options)

    async def run(self, message: Message, context: RunContext) -> Message:
        options, answer = self._options, context.answer
        if not isinstance(answer, Answer):
            raise self._waiting(message)
        if answer.reason:
            raise _failure(answer.reason, options.line, options.timeout)
        if not options.save_as:
            return message
        puts = map(read_put, answer.parts)
        taken = [SavedAnswer(p.key, p.value, load_headers(p.headers), message) for p in puts]
        is_single = options.expect is None and len(taken) == 1
        return message.replace(vars={options.save_as: taken[0] if is_single else taken})

    def _waiting(self, message: Message) -> Waiting:
        options, correlation = self._options, self._correlation.of(message) or ""
        if len(correlation) > LONGEST_CORRELATION:
            text = f"the correlation has more than {LONGEST_CORRELATION:,} characters"
            raise MessageRejectedException(text, type="ValueTooLarge")
        expect = 1 if options.expect is None else options.expect
        count = expected_count(expect, message, MOST_EXPECTED)
        return Waiting(options.line, correlation, options.timeout // MILLISECOND, count)


def _failure(reason: str, line: str, timeout: timedelta) -> Failure:
    if reason == results.NOT_FOUND:
        return TimedOut(f"no answer has come on the line {line} within {in_words(timeout)}")
    if reason == results.TOO_LARGE:
        return MessageRejectedException(
            f"its answer on the line {line} has more than the {MOST_ANSWER_BYTES >> 20}MB that a "
            "run takes. It stays parked",
            type="ValueTooLarge",
        )
    return Failure(f"Metro could not deliver its answer on the line {line}. It stays parked")
