"""The rule for a trigger's messages that get one attempt, since a trigger has no retry topics."""

import logging

from metroline.core import logs
from metroline.core.run_context import RunContext
from metroline.delivery.failure_record import AddLetter, letter_of, now
from metroline.flow.bookmarks import bookmark_of
from metroline.flow.flow import Flow
from metroline.flow.outcome import Handled
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin, Retry, progress_in
from metroline.message import Message
from metroline.tables.dead_letters.commands import Event, Location

log = logging.getLogger(__name__)


async def run_once(flow: Flow, message: Message, context: RunContext) -> None:
    """For a trigger that does not wait, and for `trigger-on-start`. A failure is only logged."""
    if not isinstance(outcome := await flow.attempt(message, context, most_attempts=1), Handled):
        flow.stats.outcomes["failed"] += 1
        cause = flow.cause(outcome.cause)
        log.error("Failed, and is not delivered again: %s", cause, extra=logs.about(message))
        await flow.give_up(message, outcome, context)


async def replay_once(
    flow: Flow,
    record: Record,
    context: RunContext,
    origin: Origin,
    location: Location,
    add_letter: AddLetter,
) -> None:
    """A failure is a new dead letter at once. Raises NotWritten."""
    message = flow.later_delivery(origin, record, 1)
    outcome = await flow.attempt(message, context, most_attempts=1, progress=progress_in(record))
    if not isinstance(outcome, Handled):
        failure = outcome.cause
        context.bookmark = bookmark_of(outcome.progress, 1)  # Until its letter is written.
        log.error("The replay failed: %s", flow.cause(failure), extra=logs.about(message))
        retry = Retry(origin, 2, None, flow.config.group_of(flow.settings))
        event = Event(now(), "failed")
        letter = letter_of(flow.name, record, retry, failure, location, event, outcome.progress)
        await add_letter(letter)
        flow.stats.outcomes["dead"] += 1
