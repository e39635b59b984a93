"""A failed message as a record for a retry topic or the DLT, and smaller forms of it."""

from metroline.config.brokers import MOST_COPIED_BYTES
from metroline.core.errors import Failure
from metroline.kafka import retry_headers
from metroline.kafka.records import Outgoing, not_unpacked
from metroline.message import Headers, Message


def forms_of(message: Message, ours: Headers, failure: Failure, limit: int) -> list[Outgoing]:
    """The fullest first. Only a message that is past the limit may go without its content."""
    unpacked, errors = not_unpacked(message.headers), retry_headers.write_failure(failure)
    if message.renewal:
        ours = [*ours, (retry_headers.AS_NEW, message.renewal[1:].encode())]
    size = unpacked or message.size
    key, value = message.raw_key, message.raw_value
    whole = [Outgoing(key, value, [*message.headers, *ours, *error]) for error in errors]
    if size <= limit and not unpacked:
        return whole
    note = Outgoing(None, None, [*ours, *errors[1], (retry_headers.LEFT_OUT, size.to_bytes(8))])
    return [*whole, note] if size <= MOST_COPIED_BYTES and not unpacked else [note]
