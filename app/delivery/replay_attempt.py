"""Runs a message once more because an operator has asked for it, with a full set of attempts."""

import logging

from metroline.agents.consumer import Consumer
from metroline.agents.dead_letters import DeadLetters, letter_of, now
from metroline.agents.trigger import Trigger
from metroline.core import logs
from metroline.flow.outcome import Handled
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin, Retry
from metroline.tables.dead_letters.commands import Event, Location

log = logging.getLogger(__name__)


async def run_again(
    agent: Consumer | Trigger,
    letters: DeadLetters,
    lane: Lane,
    record: Record,
    origin: Origin,
    location: Location,
) -> None:
    """A trigger has no retry topics, so its failure is a new letter at once. Raises NotWritten."""
    if isinstance(agent, Consumer):
        await agent.attempts.again(lane, record, origin, 1)
        return
    flow = agent.flow
    message = flow.later_delivery(origin, record, 1)
    if not isinstance(outcome := await flow.attempt(message, is_last=True), Handled):
        failure = outcome.cause
        log.error("The replay failed: %s", flow.cause(failure), extra=logs.about(message))
        retry = Retry(origin, 2, None, flow.config.group_of(flow.settings))
        event = Event(now(), "failed")
        await letters.add(letter_of(flow.name, record, retry, failure, location, event))
        flow.stats.outcomes["dead"] += 1
