"""A failed message as a record for a retry topic or the DLT, or as a letter for their table."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from metroline.config.brokers import MOST_COPIED_BYTES
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.flow.progress import START
from metroline.flow.replay_start import progress_or_none
from metroline.flow.stored_progress import StoredProgress
from metroline.kafka import message_ids, retry_headers
from metroline.kafka.records import Outgoing, Record, not_unpacked
from metroline.kafka.retry_headers import Retry, users_own
from metroline.message import Headers, Message
from metroline.tables.dead_letters.commands import Add, Event, LetterContent, Location
from metroline.tables.format import store_headers
from metroline.tables.topics import COMMAND_BYTES

#: Of a topic or a group, as a header gives it.
LONGEST_NAME = 1000
TOO_LARGE_FOR_A_LETTER = "it is too large for a dead letter"
#: Of the room that the changelog has beyond a command's size, what a progress may take.
_SPARE = 64 << 10

#: Writes a letter straight to the dead letters' table. Raises NotWritten.
AddLetter = Callable[[Add], Awaitable[None]]


def forms_of(message: Message, ours: Headers, failure: Failure, limit: int) -> list[Outgoing]:
    """The fullest first. Only a message that is past the limit may go without its content."""
    unpacked, errors = not_unpacked(message.headers), retry_headers.write_failure(failure)
    if message.carried_id:
        ours = [*ours, message_ids.header_for(message.topic, message.carried_id)]
    if message.renewal:
        ours = [*ours, (retry_headers.AS_NEW, message.renewal[1:].encode())]
    size = unpacked or message.size
    key, value = message.raw_key, message.raw_value
    whole = [Outgoing(key, value, [*message.headers, *ours, *error]) for error in errors]
    if size <= limit and not unpacked:
        return whole
    note = Outgoing(None, None, [*ours, *errors[1], (retry_headers.LEFT_OUT, size.to_bytes(8))])
    return [*whole, note] if size <= MOST_COPIED_BYTES and not unpacked else [note]


def now() -> int:
    return clock.time_ns() // 1_000_000


def letter_of(
    flow: str,
    record: Record,
    retry: Retry,
    failure: Failure | None,
    location: Location,
    event: Event,
    progress: bytes | None = None,
) -> Add:
    error = retry_headers.texts_of(failure) if failure else ("", "", "")
    content = LetterContent(record.key, record.value, store_headers(users_own(record.headers)))
    attempts = retry.attempt - 1 if retry.attempt else None
    origin = retry.origin._replace(topic=retry.origin.topic[:LONGEST_NAME])
    group = retry.group and retry.group[:LONGEST_NAME]
    unpacked = not_unpacked(record.headers)
    is_kept = content.size <= COMMAND_BYTES and not unpacked
    kept, left_out = (content, 0) if is_kept else (None, unpacked or content.size)
    letter = Add(flow, origin, group, attempts, event, *error, location, kept, left_out)
    if progress:
        _keep_progress(letter, progress)
    return letter


def _keep_progress(letter: Add, progress: bytes) -> None:
    """One that cannot be read is kept too, as a later release may have written it."""
    stored, letter.progress = progress_or_none(progress), progress
    letter.outline = replace(stored, messages=()).encode() if stored else progress[:_SPARE]
    letter.run = stored.run if stored else b""
    letter.is_under_way = not stored or stored.place != START or bool(stored.run or stored.lost)
    if len(progress) + (letter.content.size if letter.content else 0) > COMMAND_BYTES + _SPARE:
        _drop_messages(letter)


def _drop_messages(letter: Add) -> None:
    """A replay looks for them on the DLT. So the outline does not say that they are lost."""
    if letter.progress != letter.outline:
        outline = progress_or_none(letter.outline) or StoredProgress(())
        letter.progress = outline.without_messages(TOO_LARGE_FOR_A_LETTER).encode()


def lighten(letter: Add) -> bool:
    """Leave out the largest part of a letter that was refused. False if none is left."""
    progress = letter.progress
    if not letter.content or len(progress) > letter.content.size:
        _drop_messages(letter)
    if letter.progress != progress:
        return True
    had_content, letter.content = bool(letter.content), None
    return had_content
