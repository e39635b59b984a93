"""A trigger has no DLT: its dead letters are only commands for their table."""

from metroline.kafka import retry_headers
from metroline.kafka.records import Record
from metroline.tables.dead_letters.commands import Add, read_command
from metroline.tables.format import load_headers


def letter_in(command: Record) -> tuple[str, Record] | None:
    """Its flow, and the record that a DLT would have. None if it only resolves a letter."""
    if not isinstance(add := read_command(command.value), Add):
        return None
    error = [
        (retry_headers.ERROR_TYPE, add.error_type.encode()),
        (retry_headers.ERROR_MESSAGE, add.error_message.encode()),
    ]
    if not (content := add.content):
        return add.consumer, Record(None, None, error)
    headers = [*load_headers(content.headers), *error]
    return add.consumer, Record(content.key, content.value, headers)
