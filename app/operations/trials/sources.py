"""From a dead letter, a record or a run, as the API shows them, to the message of a trial."""

from metroline.operations.errors import InvalidInput
from metroline.operations.flows.records import SourceRecord
from metroline.operations.trials.model import Given, Position
from metroline.tables.browse import Bytes
from metroline.tables.dead_letters.view import Letter
from metroline.tables.runs.view import RunMessage, WholeRun


def of_letter(letter: Letter, run: WholeRun | None) -> Given:
    """With the run that has failed, if it is one of a durable flow."""
    origin = letter.origin
    if letter.too_large or letter.cut:
        raise InvalidInput(
            "The letter is too large to hold its message. Try its record, "
            f"{origin.partition}/{origin.offset}, instead."
        )
    given = _given(letter, Position(origin.partition, origin.offset, origin.timestamp))
    given.history = run.steps if run else ()
    return given


def of_record(record: SourceRecord) -> Given:
    if record.cut:
        raise InvalidInput("The record is too large to be tried. Try a part of it as a value.")
    timestamp = round(record.timestamp.timestamp() * 1000)
    return _given(record, Position(record.partition, record.offset, timestamp))


def of_run(run: WholeRun) -> Given:
    if not run.message:
        raise InvalidInput(
            "The run has ended, and its message is gone. To keep those of later runs, set "
            "`history: {values: true}` on its flow."
        )
    partition, offset, timestamp = map(int, run.message_id.split("/")[1:4])
    given = _given(run.message, Position(partition, offset, timestamp))
    given.history = run.steps
    return given


def _given(message: Letter | SourceRecord | RunMessage, position: Position) -> Given:
    if any(part and part.masked for part in (message.key, message.value)):
        raise InvalidInput(
            "Parts of the message are masked, so it would not run as it did. Add --reveal, or "
            "try it in the console, where the worker has all of it."
        )
    headers = [(header.name, _raw(header.value)) for header in message.headers]
    return Given(_raw(message.key), _raw(message.value), headers, position)


def _raw(shown: Bytes | None) -> bytes | None:
    return None if shown is None else bytes(shown)
