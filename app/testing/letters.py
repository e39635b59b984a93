"""A trigger has no DLT: its dead letters are only commands for their table."""

from metroline.kafka import retry_headers
from metroline.kafka.records import Record
from metroline.tables.dead_letters.commands import read_add
from metroline.tables.format import load_headers


def letter_in(command: Record) -> tuple[str, Record]:
    """Its flow, and the record that a DLT would have."""
    add = read_add(command.value)
    error = [
        (retry_headers.ERROR_TYPE, add.error_type.encode()),
        (retry_headers.ERROR_MESSAGE, add.error_message.encode()),
    ]
    if not (content := add.content):
        return add.consumer, Record(None, None, error)
    headers = [*load_headers(content.headers), *error]
    return add.consumer, Record(content.key, content.value, headers)
