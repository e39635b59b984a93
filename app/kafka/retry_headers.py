"""The headers of a retry or a dead letter. They are Spring Kafka's, byte for byte."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from metroline.core.errors import Failure
from metroline.kafka import message_ids
from metroline.kafka.records import Record, TopicPartition
from metroline.message import Headers

ATTEMPTS = "retry_topic-attempts"
DUE = "retry_topic-backoff-timestamp"
FIRST_TIMESTAMP = "retry_topic-original-timestamp"
TOPIC = "kafka_original-topic"
PARTITION = "kafka_original-partition"
OFFSET = "kafka_original-offset"
TIMESTAMP = "kafka_original-timestamp"
TIMESTAMP_TYPE = "kafka_original-timestamp-type"
GROUP = "kafka_dlt-original-consumer-group"
ERROR_TYPE = "kafka_exception-fqcn"
ERROR_CAUSE = "kafka_exception-cause-fqcn"
ERROR_MESSAGE = "kafka_exception-message"
ERROR_TRACE = "kafka_exception-stacktrace"
#: Ours, and only on what follows from a replay.
REPLAYS = "metroline_replays"
#: Ours, on a dead letter whose content is too large and stays at its origin: its size, as int64.
LEFT_OUT = "kafka_dlt-metroline-left-out"
#: Ours: how far the message has come in its flow. See `flow/stored_progress.py`.
PROGRESS = "kafka_dlt-metroline-progress"
#: Ours, on a dead letter: how its `on-failure` steps have ended.
ON_FAILURE = "kafka_dlt-metroline-on-failure"
#: Ours, on a dead letter that an operator has made: her note.
NOTE = "kafka_dlt-metroline-note"
#: Ours, on a message that runs again as new: what its id ends in. It stays with a letter's content.
AS_NEW = "metroline_as-new"

MAX_MESSAGE_BYTES = 2000
MAX_TRACE_BYTES = 8000
_PREFIXES = ("retry_topic-", "kafka_original-", "kafka_exception-", "kafka_dlt-", REPLAYS)
_HIDDEN = (*_PREFIXES, message_ids.HEADER)
_TIMESTAMP_TYPES = (b"CreateTime", b"LogAppendTime")


class Origin(NamedTuple):
    """Where a message was first delivered from."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    timestamp_type: int = 0
    #: How often an operator has replayed it since.
    replays: int = 0

    @property
    def message_id(self) -> str:
        return f"{self.topic}/{self.partition}/{self.offset}/{self.timestamp}"


class Retry(NamedTuple):
    """What a record's headers say. A malformed header counts as absent."""

    origin: Origin
    #: The number of the attempt to come.
    attempt: int | None
    #: Milliseconds since 1970.
    due: int | None
    #: None means that it is anyone's.
    group: str | None


def users_own(headers: Headers) -> Headers:
    return [header for header in headers if not header[0].startswith(_PREFIXES)]


def seen_by_steps(headers: Headers) -> Headers:
    """Also without the record's id, which stays with a held message and a letter's content."""
    return [header for header in headers if not header[0].startswith(_HIDDEN)]


def renewal_of(headers: Headers) -> str:
    mark = next((value for name, value in headers if name == AS_NEW), None)
    return f"/{mark[:32].decode(errors='replace')}" if mark else ""


def without_renewal(headers: Headers) -> Headers:
    return [header for header in headers if header[0] != AS_NEW]


def as_new(record: Record, mark: str) -> Record:
    """With no mark, the record as it is."""
    headers = [*without_renewal(record.headers), (AS_NEW, mark.encode())]
    return record._replace(headers=headers) if mark else record


def read(topic_partition: TopicPartition, record: Record) -> Retry:
    """A record that does not say where it came from is its own origin."""
    return _read(topic_partition, record, dict(record.headers))


def is_ours(record: Record) -> bool:
    """Whether Metroline wrote it. Spring names its own wrapper, with the error as the cause."""
    last = dict(record.headers)
    kind = last.get(ERROR_TYPE)
    if not kind or kind.startswith(b"org.springframework."):
        return False
    return last.get(ERROR_CAUSE, kind) == kind


def came_from(record: Record, source: str) -> bool:
    """Spring can be set to name each topic that a record passed, so any of the headers counts."""
    names, wanted = (TOPIC, "kafka_dlt-original-topic"), source.encode()
    return any(name in names and value == wanted for name, value in record.headers)


def read_dead(topic_partition: TopicPartition, record: Record) -> tuple[Retry, Failure | None]:
    """Without retry topics, Spring writes the same headers with `dlt-` in their names."""
    last = {name.replace("kafka_dlt-", "kafka_"): value for name, value in record.headers}
    last |= record.headers
    kind, message = text(last, ERROR_CAUSE) or text(last, ERROR_TYPE), text(last, ERROR_MESSAGE)
    failure = Failure(message or "", type=kind or "Unknown", trace=text(last, ERROR_TRACE) or "")
    return _read(topic_partition, record, last), failure if kind or message else None


def _read(
    topic_partition: TopicPartition, record: Record, last: Mapping[str, bytes | None]
) -> Retry:
    topic = text(last, TOPIC)
    partition, offset = _number(last, PARTITION, 4, 4), _number(last, OFFSET, 8, 8)
    if topic is None or partition is None or offset is None:
        origin = Origin(*topic_partition, record.offset, record.timestamp, record.timestamp_type)
    else:
        timestamps = (_number(last, TIMESTAMP, 8, 8), _number(last, FIRST_TIMESTAMP, 1, 8))
        timestamp = next((at for at in timestamps if at is not None), record.timestamp)
        appended = last.get(TIMESTAMP_TYPE) == _TIMESTAMP_TYPES[1]
        replays = max(_number(last, REPLAYS, 4, 4) or 0, 0)
        origin = Origin(topic, partition, offset, timestamp, int(appended), replays)
    attempt = _number(last, ATTEMPTS, 1, 1) or _number(last, ATTEMPTS, 4, 4)
    attempt = attempt if attempt and attempt > 0 else None
    return Retry(origin, attempt, _number(last, DUE, 1, 8), text(last, GROUP))


def progress_in(record: Record) -> bytes | None:
    return dict(record.headers).get(PROGRESS)


def with_progress(record: Record, progress: bytes) -> Record:
    """In the place of any that it has, which may be another flow's."""
    headers = [header for header in record.headers if header[0] != PROGRESS]
    return record._replace(headers=[*headers, (PROGRESS, progress)] if progress else headers)


def note_in(record: Record) -> str:
    """For the history of its letter."""
    headers = dict(record.headers)
    return _clip(text(headers, NOTE) or text(headers, ON_FAILURE) or "", MAX_MESSAGE_BYTES)


def left_out(record: Record) -> int:
    return max(_number(dict(record.headers), LEFT_OUT, 8, 8) or 0, 0)


def write(origin: Origin, attempt: int, due: int, group: str) -> Headers:
    return [
        (TOPIC, origin.topic.encode()),
        (PARTITION, origin.partition.to_bytes(4, signed=True)),
        (OFFSET, origin.offset.to_bytes(8, signed=True)),
        (TIMESTAMP, origin.timestamp.to_bytes(8, signed=True)),
        (TIMESTAMP_TYPE, _TIMESTAMP_TYPES[origin.timestamp_type]),
        (GROUP, group.encode()),
        (FIRST_TIMESTAMP, _shortest(origin.timestamp)),
        (ATTEMPTS, min(attempt, 2**31 - 1).to_bytes(4)),
        (DUE, _shortest(due)),
        *([(REPLAYS, origin.replays.to_bytes(4))] if origin.replays else []),
    ]


def texts_of(failure: Failure) -> tuple[str, str, str]:
    """Its type, message and trace, at the lengths that are kept."""
    message = _clip(failure.describe(), MAX_MESSAGE_BYTES)
    return _clip(failure.type, 200), message, _clip(failure.trace, MAX_TRACE_BYTES)


def write_failure(failure: Failure) -> list[Headers]:
    """The headers that describe a failure, and shorter forms for a record that is too large."""
    kind, message, trace = texts_of(failure)
    whole = [
        (ERROR_TYPE, kind.encode()),
        (ERROR_CAUSE, kind.encode()),
        (ERROR_MESSAGE, message.encode()),
        (ERROR_TRACE, _clip(f"{message}\n{trace}".strip(), MAX_TRACE_BYTES).encode()),
    ]
    return [whole, whole[:3], whole[:1]]


def readable(name: str, value: bytes | None) -> int | datetime | None:
    """What one of Spring's binary headers holds."""
    name = name.replace("kafka_dlt-", "kafka_")
    number = _number({name: value}, name, 1, 8)
    if number is not None and name in (DUE, FIRST_TIMESTAMP, TIMESTAMP) and 0 <= number < 2**47:
        return datetime.fromtimestamp(number / 1000, UTC)
    return number if name in (ATTEMPTS, PARTITION, OFFSET, REPLAYS) else None


def text(headers: Mapping[str, bytes | None], name: str) -> str | None:
    value = headers.get(name)
    return value.decode(errors="replace") if value else None


def _number(headers: Mapping[str, bytes | None], name: str, least: int, most: int) -> int | None:
    value = headers.get(name)
    return int.from_bytes(value, signed=True) if value and least <= len(value) <= most else None


def _shortest(number: int) -> bytes:
    """Java's BigInteger.toByteArray."""
    return number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, signed=True)


def _clip(words: str, size: int) -> str:
    return words.encode(errors="backslashreplace")[:size].decode(errors="ignore")
