"""Gives a message the id that its steps go by: the flow's `message-id`, or its record's own."""

from msgspec.structs import replace

from metroline.core.errors import Failure
from metroline.flow.templates import Template
from metroline.kafka.message_ids import id_from
from metroline.message import Message


class EmptyMessageId(Failure):
    retryable = False


def identified(template: Template | None, message: Message) -> Message:
    """Raises a Failure."""
    if not template or message.on_start:
        return replace(message, given_id=message.carried_id) if message.carried_id else message
    try:
        text = template.render(message)
    except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
        failure = Failure.of(error)
        failure.add_context("its message-id failed")
        raise failure from None
    if not text.strip():
        raise EmptyMessageId("its message-id is empty, which would make it a repeat of others")
    copy = replace(message, given_id=id_from(text))
    copy.__dict__.update(message.__dict__)  # What has been read of the value.
    return copy
