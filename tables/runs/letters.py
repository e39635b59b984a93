"""A failed run's dead letter."""

from metroline.kafka.retry_headers import Origin
from metroline.tables.dead_letters.commands import family_of
from metroline.tables.runs.records import Run


def letter_id(run: Run, origin: Origin) -> bytes:
    return family_of(run.flow, origin.message_id) + run.replays.to_bytes(4)
